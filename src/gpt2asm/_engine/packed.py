"""A model in the form that the kernels read. The folder `_prepare` makes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from gpt2asm._base.weights import Config
from gpt2asm._host.memory import GROUP, LANES, round_up

INT8_TRAILER = 8  # rows of 16 bytes after an int8 panel's weights: 16 scales, then 16 totals for VNNI


@dataclass(frozen=True)
class PackedModel:
    """Named tensors, padded with zeros so that no kernel has a ragged edge.

    wte, wpe          (ids or positions, channels)
    <norm>.gain/bias  (channels,), for <layer>.ln1, <layer>.ln2 and lnf
    <linear>.panels   in the scheme's layout, for <layer>.qkv, .attproj, .fc, .fcproj, and head
    <linear>.bias     (out,)
    <linear>.centre/smooth  (in,), in int8
    offset.panels/bias      the fp32 column that was taken out of a centred head
    """

    config: Config
    tensors: Mapping[str, NDArray[Any]]
    precision: str = "fp32"


def padded_head_size(config: Config) -> int:
    """Each head fills whole panels."""
    return round_up(config.head_size, LANES)


def attention_width(config: Config) -> int:
    """The padded channels of the queries, of the keys, and of the values."""
    return round_up(config.n_head * padded_head_size(config), GROUP)
