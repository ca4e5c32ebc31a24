"""nanoGPT's character-level vocabulary, in the `meta.pkl` of its prepare.py. It is read as plain data."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpt2asm._base.errors import FormatError, InputError
from gpt2asm._base.files import file_errors, not_a_stand_in
from gpt2asm._base.limits import small_file
from gpt2asm._base.weights import TokenIds
from gpt2asm._formats import inert_pickle
from gpt2asm._formats.tokenizer.base import Tokenizer


@dataclass(frozen=True, eq=False, kw_only=True)
class Characters(Tokenizer):
    """Each character is a token, and none of them starts or ends a text."""

    ids: Mapping[str, int]
    letters: Sequence[str]  # by id

    def fingerprint(self) -> bytes:
        return "".join(self.letters).encode()

    def _spell(self, token: int) -> bytes:
        return self.letters[token].encode()

    def _encode(self, text: str, name: str) -> TokenIds:
        try:
            return np.fromiter(map(self.ids.__getitem__, text), np.int32, len(text))
        except KeyError as error:
            raise InputError(
                f"{name} has the character {error.args[0]!r}, which is not in {self.path}"
            ) from None


def read_meta(path: Path) -> Characters:
    """Read the table `stoi`, from each character to its id."""
    with file_errors(path):
        data = not_a_stand_in(small_file(path), "nanoGPT's meta.pkl").read_bytes()
    try:
        ids = inert_pickle.load(io.BytesIO(data))["stoi"]
        letters = sorted(ids, key=ids.__getitem__)
        counts_up = [(type(ids[letter]), ids[letter]) for letter in letters] == [
            (int, n) for n in range(len(ids))
        ]
        if not (letters and counts_up and all(len(letter.encode().decode()) == 1 for letter in letters)):
            raise ValueError("its stoi does not number single characters from 0")
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, MemoryError) as error:
        raise FormatError(f"{path}: expected nanoGPT's meta.pkl, but met {error!r:.200}") from None
    return Characters(files=(path,), size=len(letters), ids=ids, letters=letters)
