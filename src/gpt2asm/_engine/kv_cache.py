"""The keys and values of the tokens that a model has seen."""

from __future__ import annotations

from gpt2asm._base.weights import Config
from gpt2asm._engine.packed import attention_width
from gpt2asm._host import library
from gpt2asm._host.memory import LANES, allocate, round_up

_SMALL_BYTES = 8 << 20  # of keys. Huge pages make unused slots resident, which matters little up to here


def slots_for(tokens: int) -> int:
    """The slots that a run of tokens takes up. Each run starts on a page of its own."""
    return round_up(tokens, LANES)


class KVCache:
    """Room for `slots` tokens, in the layout of Cache in asm/structs.h. A large one grows as it is used.

    A transient cache serves one pass only: the layers take turns in one layer's space.
    """

    def __init__(self, config: Config, slots: int, *, transient: bool = False) -> None:
        self.slots = slots_for(slots)
        layers, width = 1 if transient else config.n_layer, attention_width(config)
        huge = transient or 4 * layers * self.slots * width <= _SMALL_BYTES
        keys = allocate((layers, self.slots // LANES, width, LANES), huge=huge)
        values = allocate((layers, width // LANES, self.slots, LANES), huge=huge)
        self.layout = library.struct(
            "Cache",
            keys=keys,
            values=values,
            layer_stride=0 if transient else keys[0].nbytes,
            page_stride=keys[0, 0].nbytes,
            group_stride=values[0, 0].nbytes,
        )
