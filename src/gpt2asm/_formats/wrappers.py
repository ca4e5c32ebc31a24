"""Finds a model among all that a trainer saves: in a nested dictionary, or under a wrapper's prefix."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from gpt2asm._base.errors import FormatError
from gpt2asm._formats.checkpoint import Tensor
from gpt2asm._formats.families import HEAD, Family, without_torch_wrappers
from gpt2asm._formats.pytorch import Saved

_USUAL_PLACE = re.compile(r"((model|module|_orig_mod|state_dict|model_state_dict)\.)*")
_MOST_PLACES = 100
_LONGEST_NAME = 200


def find_state(saved: Saved, family: Family, expected: str = "") -> dict[str, Tensor]:
    """The model's tensors in a file from `torch.save`, without a wrapper's prefix.

    `expected` is where a known trainer puts them, such as "model.". It wins if there are several models.
    """
    places: dict[str, tuple[dict[str, Any], str]] = {}
    queue, seen = [("", saved.root)], {id(saved.root)}
    for place, value in queue:
        if isinstance(value, dict):
            for prefix in _prefixes(family, value):
                places[place + prefix] = value, prefix
        elif isinstance(value, list | tuple):
            value = {str(index): item for index, item in enumerate(value)}
        else:
            continue
        if len(places) > _MOST_PLACES:
            break
        for key, item in value.items():
            if isinstance(item, dict | list | tuple) and id(item) not in seen:
                seen.add(id(item))  # A pickle may hold one dictionary many times, or within itself.
                queue.append((f"{place}{key[:_LONGEST_NAME]}."[:_LONGEST_NAME], item))
    if not places:
        if isinstance(saved.root, dict) and any(
            family.in_language_model(family.plain_name(name)) for name in saved.root
        ):
            return saved.tensors(saved.root)  # The caller names what it lacks.
        raise FormatError(
            f"{saved.path}: expected a state dict of {family.title}, as from torch.save(model.state_dict()), "
            f"but found no tensor named {family.landmark}"
        )
    state, prefix = places[_choose(saved.path, places, expected)]
    return _strip(saved.path, family, saved.tensors(state), prefix)


def unwrap(path: Path, family: Family, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The model's tensors in a flat file, without a wrapper's prefix."""
    prefixes = _prefixes(family, tensors)
    return _strip(path, family, tensors, _choose(path, prefixes)) if prefixes else dict(tensors)


def _prefixes(family: Family, state: Mapping[str, object]) -> list[str]:
    """What stands before each model's names."""
    found = (name for name in state if name == family.landmark or name.endswith(f".{family.landmark}"))
    short = islice((name for name in found if len(name) <= _LONGEST_NAME), _MOST_PLACES)
    return list(dict.fromkeys(name.removesuffix(family.landmark).removesuffix(family.stem) for name in short))


def _choose(path: Path, places: Collection[str], expected: str = "") -> str:
    """Of several models, such as one and its moving average, only one with the usual name is taken."""
    if len(places) == 1:
        return next(iter(places))
    usual = [expected] if expected in places else [place for place in places if _USUAL_PLACE.fullmatch(place)]
    advice = "save its state dict in a file of its own"
    holds = f"{path} holds more than one model ({_some([place.rstrip('.') for place in places])})"
    if len(usual) != 1:
        raise FormatError(f"{holds}: to choose one, {advice}")
    chosen = _some([usual[0].rstrip(".")])
    warnings.warn(f"{holds}: running {chosen}. To run another, {advice}", RuntimeWarning, stacklevel=1)
    return usual[0]


def _strip(path: Path, family: Family, tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    if not without_torch_wrappers(prefix):
        return dict(tensors)
    inside = {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
    model = {name: t for name, t in inside.items() if family.in_language_model(family.plain_name(name))}
    used = {prefix + name for name in model}
    # A wrapper may hold a model that has no head, and the head beside it.
    wrapper = "".join(f"{part}." for part in prefix.split(".")[:-2])
    for beside in wrapper + HEAD, f"{wrapper}{family.head}.weight":
        if HEAD not in map(family.plain_name, model) and beside in tensors:
            model[HEAD] = tensors[beside]
            used.add(beside)
    # `_choose` has told of the other models.
    others = tuple(other for other in _prefixes(family, tensors) if other != prefix)
    if left := [name for name in tensors if name not in used and not name.startswith(others)]:
        message = f"{path}: running without the tensors that are no part of {family.title}: {_some(left)}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return model


def _some(names: list[str]) -> str:
    spelled = [repr(name[:60]) if name else "the top level" for name in names[:3]]
    return ", ".join(spelled) + (f" and {len(names) - 3:,} more" if names[3:] else "")
