"""The real models of the families other than GPT-2."""

import pytest

REAL = ["EleutherAI/pythia-70m", "EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M"]


def downloaded(name):
    """A real model's name, or a skip if the hub will not give it."""
    from huggingface_hub import errors, hf_hub_download

    try:
        hf_hub_download(name, "config.json")
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        pytest.skip(f"the hub does not serve {name}: {error}")
    return name
