"""Pythia and SmolLM2 on their real weights. tests/families has the longer tests."""

import hashlib

import pytest

import gpt2asm
from support import families

pytestmark = [pytest.mark.real, pytest.mark.slow]

TEXT = "In 1999,  the cafe\u0301 sold\n\n12 pies."
# The ids of that text from each model's tokenizer.json, and hashes of its logits in fp32 and in int8.
KNOWN = {
    "EleutherAI/pythia-70m": (
        [688, 7544, 13, 50276, 783, 36241, 4211, 187, 187, 805, 268, 447, 15],
        "cb9627baa6f1b210",
        "bf5476863f2e4d29",
    ),
    "HuggingFaceTB/SmolLM2-135M": (
        [788, 216, 33, 41, 41, 41, 28, 216, 260, 1020, 4565, 151, 219, 3459, 1116, 33, 34, 42801, 30],
        "6481568248b75e66",
        "fc9f7ab86eab5d7b",
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_ids_and_bits(name, every_backend):
    ids, *hashes = KNOWN[families.downloaded(name)]
    for precision, wanted in zip(("fp32", "int8"), hashes, strict=True):
        with gpt2asm.load(name, precision=precision, backend=every_backend) as model:
            assert model.encode(TEXT) == ids
            assert (model.config.bos_token, model.config.eot_token) == (0, 0)
            assert hashlib.sha256(model.logits(ids).tobytes()).hexdigest()[:16] == wanted
