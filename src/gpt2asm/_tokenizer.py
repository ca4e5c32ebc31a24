"""Text to token ids and back: byte-level BPE, from llm.c's file or from Hugging Face's."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import tokenizers
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import ByteLevel

from . import _hub
from ._errors import FileError, FormatError, InputError
from ._files import file_errors, read_json, read_start, read_text, wrong_kind
from ._llmc_header import HEADER_BYTES, Kind, kind_of, pack_header, read_header

LLMC_FILENAME = "gpt2_tokenizer.bin"
GPT2_EOT = 50256
_EOT_TEXT = "<|endoftext|>"

# Byte-level BPE spells a visible Latin-1 byte as itself, and the other bytes, in order, from U+0100 on.
_INVISIBLE = (*range(0x21), *range(0x7F, 0xA1), 0xAD)
_LETTER_OF = {byte: byte for byte in range(256)} | {byte: 0x100 + i for i, byte in enumerate(_INVISIBLE)}
_BYTE_OF = {chr(letter): byte for byte, letter in _LETTER_OF.items()}


class Tokenizer(ABC):
    """A vocabulary with ids from 0 to `size` - 1, read from `path`."""

    path: Path
    size: int
    eot_token: int

    def encode(self, text: str) -> list[int]:
        """Return the ids of a text. No token is added, and a typed `<|endoftext|>` is ordinary text."""
        if not isinstance(text, str):
            raise InputError(f"expected a string to encode, got {type(text).__name__}")
        try:
            data = text.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"the text is not valid Unicode: it has a lone surrogate, {text[error.start]!r}, "
                f"at character {error.start}"
            ) from None
        for byte in self._missing_bytes:  # the library would drop these in silence
            if byte in data:
                raise InputError(f"{self.path} has no token for the byte {byte:#04x} in this text")
        ids: list[int] = self._encoder.encode(text, add_special_tokens=False).ids
        return ids

    def token_bytes(self, token: int) -> bytes:
        """Return a token's bytes, which may start or end inside a character."""
        if not 0 <= token < self.size:
            raise InputError(f"token id {token} is out of range: {self.path} has ids 0 to {self.size - 1}")
        return self._bytes(token)

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of some ids, with U+FFFD for bytes that are not UTF-8."""
        return b"".join(map(self.token_bytes, ids)).decode(errors="replace")

    def to_llmc(self, eot_token: int) -> bytes:
        """Return llm.c's tokenizer file for this vocabulary."""
        tokens = [self._bytes(token) for token in range(self.size)]
        if not all(0 < len(token) < 256 for token in tokens):
            raise FormatError(f"{self.path}: llm.c's format holds only tokens of 1 to 255 bytes")
        header = pack_header(Kind.TOKENIZER, 2, self.size, eot_token)
        return header + b"".join(bytes([len(token)]) + token for token in tokens)

    @property
    @abstractmethod
    def _encoder(self) -> tokenizers.Tokenizer: ...

    @abstractmethod
    def _bytes(self, token: int) -> bytes: ...

    @cached_property
    def _missing_bytes(self) -> list[int]:
        return [byte for letter, byte in _BYTE_OF.items() if self._encoder.token_to_id(letter) is None]


class _LlmcTokenizer(Tokenizer):
    """llm.c's file, which lists each token's bytes and has no merges."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size, self.eot_token = read_llmc_header(path)
        with file_errors(path):
            data = path.read_bytes()
        self._tokens: list[bytes] = []
        end = HEADER_BYTES
        while end < len(data):
            start, end = end + 1, end + 1 + data[end]
            self._tokens.append(data[start:end])
        if end != len(data) or len(self._tokens) != self.size:
            raise FormatError(f"{path}: truncated or damaged: its header describes {self.size:,} tokens")

    @cached_property
    def _encoder(self) -> tokenizers.Tokenizer:
        """Recover the merges, given that a token's id is its rank.

        Every way to cut a token in two is listed. That is harmless: BPE treats the bytes of two neighbours
        as it would treat them alone, so the only cut that it ever meets is the one that was learnt.
        """
        vocab = {
            data.decode("latin-1").translate(_LETTER_OF): token
            for token, data in enumerate(self._tokens)
            if token != self.eot_token or len(data) == 1
        }
        merges = [
            (word[:cut], word[cut:])
            for word in vocab
            for cut in range(1, len(word))
            if word[cut:] in vocab and word[:cut] in vocab
        ]
        return _gpt2_encoder(vocab, merges)

    def _bytes(self, token: int) -> bytes:
        return self._tokens[token]


class _HuggingFaceTokenizer(Tokenizer):
    """A tokenizer.json, or a vocab.json with its merges.txt."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            encoder = _read_vocab_and_merges(path) if path.name.endswith("vocab.json") else _read_json(path)
        except (FileError, FormatError):
            raise
        except Exception as error:  # the library raises plain Exceptions
            cause = str(error).partition("\n")[0]
            raise FormatError(f"{path}: truncated, or not a BPE tokenizer: {cause}") from error
        encoder.no_padding()
        encoder.no_truncation()
        encoder.model.dropout = None
        encoder.encode_special_tokens = True
        eot = encoder.token_to_id(_EOT_TEXT)
        if eot is not None:
            encoder.add_special_tokens([_EOT_TEXT])
        self._loaded = encoder
        self._added = {token: added.content for token, added in encoder.get_added_tokens_decoder().items()}
        self.size = max(encoder.get_vocab_size(with_added_tokens=False), max(self._added, default=-1) + 1)
        self.eot_token = self.size - 1 if eot is None else eot

    def to_llmc(self, eot_token: int) -> bytes:
        """Return llm.c's tokenizer file, unless it would encode some text differently."""
        settings = json.loads(self._loaded.to_str())
        splitter, model = settings["pre_tokenizer"], settings["model"]
        ranks = [model["vocab"][left + right] for left, right in model["merges"]]
        extras = {
            "a normalizer": settings["normalizer"],
            "add_prefix_space": splitter.get("add_prefix_space"),
            "its pre_tokenizer": splitter["type"] != "ByteLevel" or not splitter["use_regex"],
            "added tokens": any(not token["special"] for token in settings["added_tokens"]),
            "ids that are not in the order of the merges": ranks != sorted(ranks),
        }
        for extra, present in extras.items():
            if present:
                raise FormatError(f"{self.path}: llm.c's format cannot hold {extra}")
        return super().to_llmc(eot_token)

    @property
    def _encoder(self) -> tokenizers.Tokenizer:
        return self._loaded

    def _bytes(self, token: int) -> bytes:
        if token in self._added:
            return self._added[token].encode()
        word = self._loaded.id_to_token(token)
        if word is None:
            raise FormatError(f"{self.path}: its vocabulary skips the id {token}")
        try:
            return bytes(_BYTE_OF[letter] for letter in word)
        except KeyError:  # a special token, spelt as plain text
            return str(word).encode()


def open_tokenizer(source: _hub.Source) -> Tokenizer:
    """Open a tokenizer's file, the folder that holds it, or a hub name."""
    place = _hub.locate(source)
    path = place if isinstance(place, Path) and not place.is_dir() else find_tokenizer(place)
    if path is None:
        raise FileError(f"{place} has no tokenizer.json, vocab.json with merges.txt, or {LLMC_FILENAME}")
    if path.name.endswith("merges.txt"):
        path = path.with_name(path.name.removesuffix("merges.txt") + "vocab.json")
    if path.suffix == ".json" and kind_of(path) is None:
        return _HuggingFaceTokenizer(path)
    return _LlmcTokenizer(path)


def find_tokenizer(place: Path | str) -> Path | None:
    """Return the main tokenizer file of a folder or a hub model, if it has one."""
    if path := _hub.find(place, "tokenizer.json"):
        return path
    if (path := _hub.find(place, "vocab.json")) and _hub.find(place, "merges.txt", beside=path):
        _hub.find(place, "added_tokens.json", beside=path)
        return path
    return _hub.find(place, LLMC_FILENAME)


def read_llmc_header(path: Path) -> tuple[int, int]:
    """Return the number of tokens and the end-of-text id of llm.c's tokenizer file."""
    version, size, eot_token, *_ = read_header(path, Kind.TOKENIZER, (1, 2))
    if version == 1:
        eot_token = GPT2_EOT
    if not 0 <= eot_token < size:
        raise FormatError(f"{path}: its end-of-text id, {eot_token}, is not among its {size} tokens")
    return size, eot_token


def _gpt2_encoder(vocab: dict[str, int], merges: list[tuple[str, str]]) -> tokenizers.Tokenizer:
    encoder = tokenizers.Tokenizer(BPE(vocab, merges))
    encoder.pre_tokenizer = ByteLevel(add_prefix_space=False)
    return encoder


def _read_json(path: Path) -> tokenizers.Tokenizer:
    if b"{" not in read_start(path, 64)[0]:
        raise wrong_kind(path, "a tokenizer in JSON")
    encoder = tokenizers.Tokenizer.from_str(read_text(path))
    splitter = encoder.pre_tokenizer
    if not isinstance(encoder.model, BPE) or splitter is None or b"ByteLevel" not in splitter.__getstate__():
        raise FormatError(f"{path}: expected byte-level BPE, found another kind of tokenizer")
    return encoder


def _read_vocab_and_merges(path: Path) -> tokenizers.Tokenizer:
    vocab = read_json(path)
    merges_path = path.with_name(path.name.removesuffix("vocab.json") + "merges.txt")
    merges = []
    for number, line in enumerate(read_text(merges_path).split("\n"), 1):
        pair = line.split()
        if len(pair) == 2 and pair[0] in vocab and pair[1] in vocab and "".join(pair) in vocab:
            merges.append((pair[0], pair[1]))
        elif pair and not line.startswith("#version"):
            raise FormatError(f"{merges_path}, line {number}: expected two tokens of {path.name} that merge")
    # The file has no count, so a cut shows only in the tokens that it no longer makes.
    unmade = vocab.keys() - {left + right for left, right in merges}
    for word in unmade:
        if any(word[:cut] in vocab and word[cut:] in vocab for cut in range(1, len(word))):
            raise FormatError(f"{merges_path}: truncated: no merge makes the token {word!r}")
    encoder = _gpt2_encoder(vocab, merges)
    if added_path := _hub.find(path.parent, "added_tokens.json"):
        added = read_json(added_path)
        encoder.add_tokens(sorted(added, key=added.__getitem__))
        if any(encoder.token_to_id(text) != token for text, token in added.items()):
            raise FormatError(f"{added_path}: its ids do not follow on from those of {path.name}")
    return encoder
