"""Reads a pickle as plain data. Nothing that it names is imported or called.

`pickletools` parses the instructions. `pickle.Unpickler` would not do, even with its imports restricted: it
allocates whatever sizes a file states, and hashes keys that are nested deeply enough to crash Python.
"""

from __future__ import annotations

import pickletools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = frozenset(  # numbers, strings and bytes
    op.name for op in pickletools.opcodes if op.arg and op.stack_after and not op.stack_before
) - {"GLOBAL", "GET", "BINGET", "LONG_BINGET", "EXT1", "EXT2", "EXT4", "PERSID"}
_LONGEST_NAME = 100
_MOST_INSTRUCTIONS = 500_000  # a tensor takes about 35
PERSISTENT = "persistent id"


@dataclass(eq=False, repr=False)
class Object:
    """Stands in for a class or function, or for the result of calling it with `args`."""

    name: str
    args: tuple[Any, ...] = ()
    state: Any = None  # what the object would be given next: as a rule, a dict of its attributes


def load(file: Any, persistent: list[Object] | None = None) -> Any:
    """Read one pickle from memory, and add its persistent ids to `persistent`.

    A damaged one raises ValueError, LookupError, TypeError or AttributeError.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def pop(count: int | None = None) -> list[Any]:
        """The last `count` values, or all since the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        if start < 0:
            raise ValueError("the pickle's stack is empty")
        values, stack[start:] = stack[start:], []
        return values

    for count, (op, arg, _) in enumerate(pickletools.genops(file)):
        if count == _MOST_INSTRUCTIONS:
            raise ValueError(f"the pickle has more than {_MOST_INSTRUCTIONS:,} instructions")
        match op.name:
            case name if name in _LITERALS:
                stack.append(arg)
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if arg is None else arg] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[arg])
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3" | "FROZENSET":
                stack.append(tuple(pop(int(op.name[-1]) if op.name[-1].isdigit() else None)))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = pop(1 if op.name == "APPEND" else None)
                if isinstance(stack[-1], list):
                    stack[-1] += values
            case "SETITEM" | "SETITEMS":
                values = pop(2 if op.name == "SETITEM" else None)
                if isinstance(stack[-1], dict):
                    stack[-1] |= _named(list(zip(values[::2], values[1::2], strict=True)))
            case "GLOBAL":
                stack.append(Object(str(arg).replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Object(".".join(part[:_LONGEST_NAME] for part in pop(2))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                stack.append(_call(*pop(3 if op.name == "NEWOBJ_EX" else 2)[:2]))
            case "BINPERSID":
                stack.append(Object(PERSISTENT, (stack.pop(),)))
                if persistent is not None:
                    persistent.append(stack[-1])
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Object):
                    stack[-1].state = state
            case "POP":
                stack.pop()
            case "POP_MARK":
                pop()
            case name:
                raise ValueError(f"the pickle instruction {name} is not one that torch.save writes")
    return stack.pop()


def _call(function: object, args: object) -> object:
    if not isinstance(function, Object) or not isinstance(args, tuple):
        raise ValueError("the pickle calls something that is not a function")
    if function.name == "collections.OrderedDict":
        items = args[0] if args else []  # Python 2 passed them so
        named = _named(items)
        items.clear()  # Otherwise a short file could ask for any number of copies.
        return named
    return Object(function.name, args)


def _named(items: Sequence[Sequence[object]]) -> dict[str, object]:
    """Only strings are kept as keys. An optimizer's state has the others."""
    return {key: value for key, value in items if isinstance(key, str)}
