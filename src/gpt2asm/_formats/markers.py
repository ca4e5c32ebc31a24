"""Settles the tokens that start and end a model's texts. docs/tokenizers.md gives the order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gpt2asm._base.arguments import brief
from gpt2asm._base.errors import hint
from gpt2asm._formats.tokenizer import GPT2_EOT, OwnTokenizer, default_eot


class Markers(NamedTuple):
    """The ids that start and end a text, and all of those that end a generation."""

    start: int | None
    end: int | None
    endings: frozenset[int]


def find_markers(size: int, own: OwnTokenizer, configs: Sequence[Mapping[str, Any]]) -> Markers:
    """`configs` are the contents of config.json and of generation_config.json, where a model has them."""
    tokenizer = None if own.borrowed else own.get()
    starts, ends = _listed(configs, "bos_token_id"), _listed(configs, "eos_token_id")

    def usable(tokens: Iterable[int | None]) -> list[int]:
        known = (token for token in tokens if token is not None and 0 <= token < size)
        return [token for token in known if not (tokenizer and tokenizer.is_word_piece(token))]

    def first(listed: list[int], its_own: int | None) -> int | None:
        """A config often keeps GPT-2's id by oversight, so the tokenizer's own comes before that."""
        chosen = [token for token in listed if token != GPT2_EOT]
        return next(iter(usable([*chosen, its_own, *listed])), None)

    if tokenizer or (own.fault and not own.borrowed):
        start = first(starts, tokenizer.bos_token if tokenizer else None)
        end = first(ends, tokenizer.eot_token if tokenizer else None)
        if end is None and tokenizer and (tokenizer.eot_token or 0) >= size:  # It may be another model's.
            end = first([], default_eot(size))
    else:
        start, end = (
            first([token for token in starts if token != GPT2_EOT], None),
            first(ends, default_eot(size)),
        )
    return Markers(start, end, frozenset(usable([end, *ends])))


def _listed(configs: Sequence[Mapping[str, Any]], name: str) -> list[int]:
    values = (config.get(name) for config in configs)
    tokens = [token for value in values for token in (value if isinstance(value, list) else [value])]
    if odd := [token for token in tokens if token is not None and type(token) is not int]:
        hint(f"expected a whole number for {name}, found {brief(odd[0])}; carrying on without it")
    return [token for token in tokens if type(token) is int]
