"""Text to token ids and back: byte-level BPE, from llm.c's file or from Hugging Face's.

tiktoken does the merging. It needs only each token's bytes in the order that they were learnt, which is all
that llm.c's file holds, so every kind of file takes the same way through.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpt2asm._base.errors import FileError, FormatError, InputError
from gpt2asm._base.files import file_errors, not_a_stand_in, read_json, read_text
from gpt2asm._base.limits import DIMENSIONS, small_file
from gpt2asm._base.weights import Integers, TokenIds
from gpt2asm._formats import hub
from gpt2asm._formats.llmc_header import HEADER_BYTES, Kind, kind_of, pack_header, read_header
from gpt2asm._formats.slicing import GPT2_CUT, check_text, slices

if TYPE_CHECKING:
    import tiktoken

LLMC_FILENAME = "gpt2_tokenizer.bin"
SETTINGS_FILENAME = "tokenizer_config.json"
GPT2_EOT = 50256
_EOT_TEXT = "<|endoftext|>"

# GPT-2's rule for cutting a text into the pieces that are merged separately.
_PIECE = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

# Hugging Face's files spell a visible Latin-1 byte as itself, and the other bytes, in order, from U+0100 on.
_INVISIBLE = bytes([*range(0x21), *range(0x7F, 0xA1), 0xAD])
_LETTERS = "".join(chr(0x100 + _INVISIBLE.index(b) if b in _INVISIBLE else b) for b in range(256))
_SPACE = _LETTERS[ord(" ")]


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """A byte-level BPE vocabulary, read from `path`."""

    path: Path
    eot_token: int
    tokens: Sequence[bytes] = field(repr=False)  # by id
    ranked: Sequence[int] = field(repr=False)  # the ids that BPE can produce, earliest merge first
    added: Mapping[str, int] = field(default_factory=dict)  # tokens that are matched whole, before BPE
    add_prefix_space: bool = False

    @property
    def size(self) -> int:
        """The number of ids."""
        return len(self.tokens)

    @property
    def files(self) -> tuple[Path, ...]:
        """Its main file, and those beside it that may have a part in it."""
        merges = self.path.name.replace("vocab.json", "merges.txt")
        beside = map(self.path.with_name, (merges, "added_tokens.json", SETTINGS_FILENAME))
        return tuple(dict.fromkeys([self.path, *filter(Path.is_file, beside)]))

    def encode(self, text: str, name: str = "the text") -> list[int]:
        """Return the ids of a text. No token is added, and a typed `<|endoftext|>` is ordinary text."""
        ids: list[int] = self.encode_array(text, name).tolist()
        return ids

    def encode_array(self, text: str, name: str = "the text") -> TokenIds:
        """As `encode`, in a fraction of the memory."""
        check_text(text, name)
        parts = self._added_pattern.split(text) if self.added else [text]
        runs = [self._merge(parts[0], name)]
        for token, part in zip(parts[1::2], parts[2::2], strict=True):
            runs += [np.array([self.added[token]], np.int32), self._merge(part, name)]
        return np.concatenate(runs)

    def token_bytes(self, token: int) -> bytes:
        """Return a token's bytes, which may start or end inside a character."""
        if not 0 <= token < self.size:
            raise InputError(f"token id {token} is out of range: {self.path} has ids 0 to {self.size - 1}")
        return self.tokens[token]

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of some ids, with U+FFFD for bytes that are not UTF-8."""
        return b"".join(map(self.token_bytes, ids)).decode(errors="replace")

    def spans(self, text: str, ids: Sequence[int]) -> Integers:
        """Return the start and end in `text` of each of its tokens. Tokens may share a character."""
        data, edges = text.encode(), [0]
        for spelling in map(self.tokens.__getitem__, ids):
            added_space = not data.startswith(spelling, edges[-1])  # It came from add_prefix_space.
            edges.append(edges[-1] + len(spelling) - added_space)
        inside_character = np.frombuffer(data + b" ", np.uint8) >> 6 == 2
        begun = np.cumsum(~inside_character)[edges]  # The characters that begin at or before each edge.
        return np.stack([begun[:-1] - 1, (begun - ~inside_character[edges])[1:]], axis=1)

    @cached_property
    def spaced(self) -> NDArray[np.bool_]:
        """Whether each token starts with a space."""
        return np.array([data[:1] == b" " for data in self.tokens])

    def to_llmc(self, eot_token: int) -> bytes:
        """Return llm.c's tokenizer file, unless that would encode some text differently."""
        merged = [token for token in self.ranked if len(self.tokens[token]) > 1]
        extras = {
            "add_prefix_space": self.add_prefix_space,
            "added tokens": self.added,
            "ids that are not in the order of the merges": merged != sorted(merged),
            "an empty token, or one over 255 bytes": not all(0 < len(data) < 256 for data in self.tokens),
        }
        for extra, present in extras.items():
            if present:
                raise FormatError(f"{self.path}: llm.c's format cannot hold {extra}")
        header = pack_header(Kind.TOKENIZER, 2, self.size, eot_token)
        return header + b"".join(bytes([len(data)]) + data for data in self.tokens)

    def _merge(self, text: str, name: str) -> TokenIds:
        if not text:
            return np.empty(0, np.int32)
        if self.add_prefix_space and not text.startswith(" "):
            text = " " + text
        if self._missing_bytes and (missing := self._missing_bytes.intersection(text.encode())):
            raise InputError(f"{self.path} has no token for the byte {min(missing):#04x} in this text")
        ranks = (self._encoding.encode_ordinary(text[each]) for each in slices(text, name, GPT2_CUT))
        return np.concatenate([self._ids_by_rank[each] for each in ranks])

    @cached_property
    def _ids_by_rank(self) -> TokenIds:
        return np.array(self.ranked, np.int32)

    @cached_property
    def _ranks(self) -> dict[bytes, int]:
        return {self.tokens[token]: rank for rank, token in enumerate(self.ranked)}

    @cached_property
    def _missing_bytes(self) -> set[int]:
        return {byte for byte in range(256) if bytes([byte]) not in self._ranks}

    @cached_property
    def _encoding(self) -> tiktoken.Encoding:
        import tiktoken

        return tiktoken.Encoding("gpt2asm", pat_str=_PIECE, mergeable_ranks=self._ranks, special_tokens={})

    @cached_property
    def _added_pattern(self) -> re.Pattern[str]:
        return re.compile(f"({'|'.join(map(re.escape, sorted(self.added, key=len, reverse=True)))})")


def open_tokenizer(source: hub.Source) -> Tokenizer:
    """Open a tokenizer's file, the folder that holds it, or a hub name."""
    place = hub.locate(source)
    path = place if isinstance(place, Path) and not place.is_dir() else find_tokenizer(place)
    if path is None:
        raise FileError(f"{place} has no tokenizer.json, vocab.json with merges.txt, or {LLMC_FILENAME}")
    if kind_of(path) or path.suffix.lower() not in (".json", ".txt"):
        return _read_llmc(path)
    try:
        if pair := re.fullmatch(r"(.*)(vocab\.json|merges\.txt)", path.name):
            return _read_pair(path.with_name(f"{pair[1]}vocab.json"), path.with_name(f"{pair[1]}merges.txt"))
        return _read_tokenizer_json(path)
    except FormatError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:  # valid JSON, in some other shape
        raise FormatError(f"{path}: expected a byte-level BPE tokenizer, but met {error!r:.200}") from error


def find_tokenizer(place: Path | str) -> Path | None:
    """Return the main tokenizer file of a folder or a hub model, if it has one."""
    return search_for_tokenizer(hub.Search(place))


def search_for_tokenizer(search: hub.Search) -> Path | None:
    """Return the main file of the first kind of tokenizer that is whole. Offline, any cached kind will do."""
    unreachable = None
    for filename in ("tokenizer.json", "vocab.json", LLMC_FILENAME):
        try:
            if not (path := search.find(filename)):
                continue
            if filename == "vocab.json":
                if not search.find("merges.txt", beside=path):
                    continue
                for extra in ("added_tokens.json", SETTINGS_FILENAME):  # _read_pair looks for these.
                    search.find_extra(extra, beside=path)
            return path
        except hub.UnreachableError as error:
            unreachable = unreachable or error
    if unreachable:
        raise unreachable
    return None


def default_eot(vocab_size: int) -> int:
    """The end-of-text id where no file gives one: GPT-2's, or the last id of a smaller vocabulary."""
    return min(GPT2_EOT, vocab_size - 1)


def read_llmc_header(path: Path) -> tuple[int, int]:
    """Return the number of tokens and the end-of-text id of llm.c's tokenizer file."""
    version, size, eot_token, *_ = read_header(path, Kind.TOKENIZER, (1, 2))
    if version == 1:
        eot_token = GPT2_EOT
    if size > (most := DIMENSIONS["vocab_size"]):
        raise FormatError(f"{path}: its header describes {size:,} tokens, but the limit is {most:,}")
    if not 0 <= eot_token < size:
        raise FormatError(f"{path}: its end-of-text id, {eot_token}, is not among its {size} tokens")
    return size, eot_token


def _read_llmc(path: Path) -> Tokenizer:
    size, eot_token = read_llmc_header(path)
    with file_errors(path):
        data = small_file(path).read_bytes()
    tokens: list[bytes] = []
    end = HEADER_BYTES
    while end < len(data) and len(tokens) < size:
        start, end = end + 1, end + 1 + data[end]
        tokens.append(data[start:end])
    if end != len(data) or len(tokens) != size:
        raise FormatError(f"{path}: truncated or damaged: its header describes {size:,} tokens")
    # A token's id is its rank. BPE never makes <|endoftext|>, since no piece holds all of it.
    return Tokenizer(path, eot_token, tokens, range(size))


def _read_tokenizer_json(path: Path) -> Tokenizer:
    settings = read_json(small_file(path))
    model, splitter = settings["model"], settings["pre_tokenizer"] or {}
    if model.get("byte_level"):  # version 2.0 of the format spells the rule out
        cuts_as_gpt2 = splitter.get("pattern", {}).get("Regex", {}).get("pattern") == _PIECE
    else:
        cuts_as_gpt2 = splitter.get("type") == "ByteLevel" and splitter.get("use_regex", True)
    unsupported = {
        "model": model.get("type", "BPE") != "BPE",
        "normalizer": settings.get("normalizer"),
        "pre_tokenizer": not cuts_as_gpt2,
        **{name: model.get(name) for name in ("continuing_subword_prefix", "end_of_word_suffix")},
    }
    for name, present in unsupported.items():
        if present:
            raise FormatError(f"{path}: its {name} setting is not that of GPT-2's byte-level BPE")
    return _assemble(
        path,
        model["vocab"],
        [merge.replace(" ", "") if isinstance(merge, str) else "".join(merge) for merge in model["merges"]],
        settings.get("added_tokens", ()),
        add_prefix_space=bool(splitter.get("add_prefix_space")),
    )


def _read_pair(vocab_path: Path, merges_path: Path) -> Tokenizer:
    vocab = read_json(small_file(vocab_path))
    merges = read_text(not_a_stand_in(small_file(merges_path), "a list of merges"))
    merged = []
    for number, line in enumerate(merges.split("\n"), 1):
        pair = line.split()
        if len(pair) == 2 and (word := "".join(pair)) in vocab:
            merged.append(word)
        elif pair and not line.startswith("#version"):
            raise FormatError(f"{merges_path}, line {number}: expected two halves of a token in {vocab_path}")
    # The file has no count, so a cut shows only in the tokens that it no longer makes.
    lengths = set(map(len, vocab))
    for word in sorted(vocab.keys() - merged):
        if any(word[:cut] in vocab and word[cut:] in vocab for cut in lengths if 0 < cut < len(word)):
            raise FormatError(f"{merges_path}: truncated: no merge makes the token {word!r}")
    settings = _read_beside(vocab_path, SETTINGS_FILENAME)
    added = {
        token: {"id": token, "content": text}
        for text, token in _read_beside(vocab_path, "added_tokens.json").items()
    }
    for token, details in settings.get("added_tokens_decoder", {}).items():
        added[int(token)] = {"id": int(token), **details}
    prefix_space = bool(settings.get("add_prefix_space"))
    return _assemble(vocab_path, vocab, merged, list(added.values()), add_prefix_space=prefix_space)


def _read_beside(path: Path, filename: str) -> dict[str, Any]:
    found = hub.find(path.parent, filename)
    return read_json(small_file(found)) if found else {}


def _assemble(
    path: Path,
    vocab: Mapping[str, Any],
    merged: Iterable[str],
    added_tokens: Sequence[Mapping[str, Any]],
    *,
    add_prefix_space: bool,
) -> Tokenizer:
    """Build from Hugging Face's parts. Added tokens are spelt as plain text."""
    whole = {token["content"]: token["id"] for token in added_tokens}
    matched = [token for token in added_tokens if not token.get("special")]
    for name in ("lstrip", "rstrip", "single_word"):
        if any(token.get(name) for token in matched):
            raise FormatError(f"{path}: its {name} setting is not that of GPT-2's byte-level BPE")
    ids = sorted({*vocab.values(), *whole.values()})
    if {*map(type, vocab.values()), *(type(token["id"]) for token in added_tokens)} - {int}:
        raise FormatError(f"{path}: expected a whole number for each token's id")
    if not ids or ids != list(range(len(ids))):
        raise FormatError(f"{path}: expected a vocabulary whose ids count up from 0")
    tokens = [b""] * len(ids)
    for word, token in vocab.items():
        plain = word.replace(_SPACE, " ")  # This quick way suits nearly every word, and shortens start-up.
        tokens[token] = plain.encode() if plain.isascii() else _unspell(word)
    ranked = [vocab[letter] for letter in _LETTERS if letter in vocab]
    if not ranked:
        raise FormatError(f"{path}: expected byte-level BPE, found no token for any byte")
    for text, token in whole.items():
        if vocab.get(text) != token:
            tokens[token] = text.encode(errors="replace")
    ranked += dict.fromkeys(map(vocab.__getitem__, merged))
    named = _read_beside(path, SETTINGS_FILENAME).get("eos_token") or _EOT_TEXT
    eot_text = named if isinstance(named, str) else named["content"]
    eot_token = whole.get(eot_text, vocab.get(eot_text, default_eot(len(ids))))
    added = {t["content"]: t["id"] for t in matched if t["content"] not in ("", _EOT_TEXT, eot_text)}
    return Tokenizer(path, eot_token, tokens, ranked, added, add_prefix_space)


def _unspell(word: str) -> bytes:
    try:
        return bytes(map(_LETTERS.index, word))
    except ValueError:  # a special token, in plain text
        return word.encode(errors="replace")
