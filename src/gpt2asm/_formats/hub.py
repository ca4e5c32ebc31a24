"""Tells hub names from paths, and finds a model's files in either place."""

from __future__ import annotations

import os
import re
from pathlib import Path

from gpt2asm._base.arguments import brief
from gpt2asm._base.errors import FileError, InputError
from gpt2asm._base.files import expand_home, file_errors, file_identity

Source = str | os.PathLike[str]

GPT2 = "openai-community/gpt2"

_SHORT_NAMES = {
    "distilgpt2": "distilbert/distilgpt2",
    **{name: f"openai-community/{name}" for name in ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl")},
}
_FILE_SUFFIXES = (".bin", ".safetensors", ".json", ".txt", ".pt", ".pth", ".ckpt", ".gguf")


def locate(source: Source) -> Path | str:
    """Return the Path of a file or folder that exists, or else a hub name as `owner/model`."""
    name = os.fspath(source) if isinstance(source, os.PathLike) else source
    if not isinstance(name, str) or not name or "\0" in name:
        raise InputError(f"expected a path or a hub name, got {brief(source)}")
    path = expand_home(name)
    with file_errors(path):
        if path.exists():
            return path
    if isinstance(source, str):
        if name in _SHORT_NAMES:
            return _SHORT_NAMES[name]
        match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", name, re.ASCII)
        # A file's suffix, or a local folder with the owner's name, shows that a path was meant.
        if match and not name.endswith(_FILE_SUFFIXES) and not Path(match[1]).is_dir():
            return name
    raise FileError(f"{name}: no such file or folder")


def find(place: Path | str, filename: str, *, beside: Path | None = None) -> Path | None:
    """Return a file of a folder or of a hub model, or None if it has no such file.

    A hub file is downloaded only if it is not in the cache, and comes from the same revision as `beside`.
    """
    if isinstance(place, Path):
        return place / filename if os.path.lexists(place / filename) else None

    # The hub's own look-up takes longer to import than NumPy does, so read its documented cache layout.
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = Path(HF_HUB_CACHE, "models--" + place.replace("/", "--"))
    with file_errors(cache):
        main = cache / "refs" / "main"
        commit = beside.parent.name if beside else main.read_text("ascii").strip() if main.exists() else ""
        if commit and (cache / "snapshots" / commit / filename).exists():
            return cache / "snapshots" / commit / filename
        if commit and (cache / ".no_exist" / commit / filename).exists():
            return None
    return _download(place, filename, commit if beside else "main")


def identity(place: Path | str, path: Path) -> str:
    """A string that changes whenever a file from `find` might. The hub's cache links to files by hash."""
    return path.readlink().name if isinstance(place, str) and path.is_symlink() else file_identity(path)


def _download(model: str, filename: str, revision: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, filename, revision=revision))
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, FileNotFoundError):
            return None
        if isinstance(error.__cause__, errors.HfHubHTTPError) and error.__cause__.response.status_code == 404:
            return None  # a mirror's 404 lacks the header by which the client knows a missing file
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if isinstance(error, errors.RepositoryNotFoundError):
            cause = "the hub has no such model, or it needs a login"
        raise FileError(
            f"{model}: no such file or folder, and cannot download its {filename}: {cause}"
        ) from error
