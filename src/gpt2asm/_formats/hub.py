"""Tells hub names from paths, and finds a model's files in either place.

A place is a Path, or a hub name as `owner/model`. A name that stands for any revision but `main` ends in `@`
and that revision, so that messages and the packed-weight cache tell revisions apart.
"""

from __future__ import annotations

import json
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path

from gpt2asm._base.arguments import brief, unexpected
from gpt2asm._base.errors import FileError, InputError
from gpt2asm._base.files import expand_home, file_errors
from gpt2asm._host.changes import file_identity

Source = str | os.PathLike[str]

GPT2 = "openai-community/gpt2"

SHORT_NAMES = {
    "distilgpt2": "distilbert/distilgpt2",
    **{name: f"openai-community/{name}" for name in ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl")},
}
_FILE_SUFFIXES = (".bin", ".safetensors", ".json", ".txt", ".pt", ".pth", ".ckpt", ".gguf")
_REVISION = re.compile(r"(?!.*\.\.)\w[\w.+=,@-]*(/\w[\w.+=,@-]*)*")  # It becomes a path in the hub's cache.
_COMMIT = re.compile(r"[0-9a-f]{40}")
_LONGEST_REVISION = 200


class UnreachableError(FileError):
    """A file is not in the cache, and the hub cannot be asked for it."""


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
        if name in SHORT_NAMES:
            return SHORT_NAMES[name]
        match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", name, re.ASCII)
        # A file's suffix, or a local folder with the owner's name, shows that a path was meant.
        if match and not name.endswith(_FILE_SUFFIXES) and not Path(match[1]).is_dir():
            return name
    raise FileError(f"{name}: no such file or folder")


def is_revision(value: object) -> bool:
    """Whether a value could name a branch, a tag or a commit."""
    return isinstance(value, str) and len(value) <= _LONGEST_REVISION and bool(_REVISION.fullmatch(value))


def at_revision(place: Path | str, revision: object) -> Path | str:
    """The place of one revision of what `locate` has found. None is the same as "main"."""
    if revision is None:
        return place
    if not is_revision(revision):
        raise unexpected("revision", "the name of a branch, a tag or a commit", revision)
    if isinstance(place, Path):
        raise InputError(f"{place} is a file or folder, and only a hub name has a revision (--revision)")
    return place if revision == "main" else f"{place}@{revision}"


def find(place: Path | str, filename: str, *, beside: Path | None = None) -> Path | None:
    """Look for one file, as `Search.find` does."""
    return Search(place).find(filename, beside=beside)


class Search:
    """Looks for the files of one folder or hub model.

    A search that has once failed to reach the hub keeps to the cache, because the hub's client retries for
    many seconds each time that it is asked.
    """

    def __init__(self, place: Path | str) -> None:
        self.place = place
        self._outage: str | None = None  # why the hub could not be reached

    def find(self, filename: str, *, beside: Path | None = None) -> Path | None:
        """Return a file, or None if there is no such file. Raise UnreachableError if only the hub can tell.

        A hub file is downloaded only if it is not in the cache, and comes from the same revision as `beside`.
        """
        if isinstance(self.place, Path):
            return self.place / filename if os.path.lexists(self.place / filename) else None
        cache, revision = _cache_of(self.place), self.place.partition("@")[2] or "main"
        with file_errors(cache):
            commit = beside.parent.name if beside else _cached_commit(cache, revision)
            if commit and (cache / "snapshots" / commit / filename).exists():
                return cache / "snapshots" / commit / filename
            if commit and _hub_has(cache, commit, filename) is False:
                return None
        return self._download(self.place, filename, commit if beside else revision)

    def find_extra(self, filename: str, *, beside: Path) -> None:
        """Fetch an optional file. Offline, do without it, and warn if it is known to exist."""
        if self.place in SHORT_NAMES.values():
            return  # The optional files of these models only repeat the defaults.
        try:
            self.find(filename, beside=beside)
        except UnreachableError as error:
            if _hub_has(_cache_of(str(self.place)), beside.parent.name, filename):
                warn_of_absence(error, "it")

    def _download(self, model: str, filename: str, revision: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        failure = f"{model}: no such file or folder, and cannot download its {filename}"
        if self._outage:
            raise UnreachableError(f"{failure}: {self._outage}")
        try:
            return Path(hf_hub_download(model.partition("@")[0], filename, revision=revision))
        except Exception as error:  # The hub passes on the errors of whichever HTTP client it uses.
            if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, FileNotFoundError):
                return None
            reply = error.__cause__.response if isinstance(error.__cause__, errors.HfHubHTTPError) else None
            if reply is not None and reply.status_code == 404:
                return None  # A mirror's 404 lacks the header by which the client knows a missing file.
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            if isinstance(error, errors.RepositoryNotFoundError):
                cause = "the hub has no such model, or it needs a login"
            if isinstance(error, errors.RevisionNotFoundError):
                cause = "the hub has no such branch, tag or commit"
            if isinstance(error, errors.LocalEntryNotFoundError | errors.OfflineModeIsEnabled):
                self._outage = cause
                raise UnreachableError(f"{failure}: {cause}") from error
            raise FileError(f"{failure}: {cause}") from error


def warn_of_absence(error: UnreachableError, missing: str) -> None:
    """Say that a load carries on without a file that might have changed its results."""
    warnings.warn(f"{str(error).rstrip('.')}; carrying on without {missing}", RuntimeWarning, stacklevel=1)


def identity(place: Path | str, path: Path) -> str:
    """A string that changes whenever a file from `find` might. The hub's cache links to files by hash."""
    return path.readlink().name if isinstance(place, str) and path.is_symlink() else file_identity(path)


def _cache_of(model: str) -> Path:
    """A model's folder in the hub's cache. It is read directly, since the client is slow to import."""
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, "models--" + model.partition("@")[0].replace("/", "--"))


def _cached_commit(cache: Path, revision: str) -> str:
    """The commit that a revision stood for when it was last fetched, if it ever was."""
    if _COMMIT.fullmatch(revision):
        return revision
    note = cache / "refs" / revision
    return note.read_text("ascii").strip() if note.is_file() else ""


def _hub_has(cache: Path, commit: str, filename: str) -> bool | None:
    """Whether a revision has a file, or None if the cache does not say.

    The client marks each missing file that it was asked for. `snapshot_download` asks for none, but its newer
    versions save the list of the revision's files.
    """
    if (cache / ".no_exist" / commit / filename).exists():
        return False
    with suppress(OSError, ValueError, LookupError, TypeError):
        listing = json.loads((cache / "trees" / f"{commit}.json").read_bytes())
        if listing["format_version"] == 1:
            return filename in listing["files"]
    return None
