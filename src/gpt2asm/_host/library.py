"""The shared library: its functions, the addresses of its kernels, and the structures that it reads."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpt2asm._host import windows

_SUFFIXES = {"darwin": ".dylib", "win32": ".dll"}
PATH = Path(__file__).with_name("libgpt2asm" + _SUFFIXES.get(sys.platform, ".so"))

_FIELD_TYPES = {
    "pointer": ctypes.c_void_p,
    "integer": ctypes.c_int64,
    "int32": ctypes.c_int32,
    "float32": ctypes.c_float,
    "float64": ctypes.c_double,
}
_PROTOTYPES = {
    "ticks_per_second": ctypes.CFUNCTYPE(ctypes.c_uint64),
    "pool_start": ctypes.CFUNCTYPE(None, ctypes.c_void_p),
    "pool_run": ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p),
    "pool_stop": ctypes.CFUNCTYPE(None, ctypes.c_void_p),
    "get_float_mode": ctypes.PYFUNCTYPE(ctypes.c_uint64),
    "set_float_mode": ctypes.PYFUNCTYPE(None, ctypes.c_uint64),
    "vector_bytes_sme2": ctypes.PYFUNCTYPE(ctypes.c_uint64),
    "read_cpuid": ctypes.CFUNCTYPE(None, ctypes.c_void_p),
    "enabled_state": ctypes.CFUNCTYPE(ctypes.c_uint32),
}
_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_size_t] * 4)
_MOST_ARGUMENTS = 6


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(PATH))


@functools.cache
def address(name: str) -> int:
    """Where the exported function or table `gpt2asm_<name>` is."""
    return ctypes.addressof(ctypes.c_char.in_dll(_library(), f"gpt2asm_{name}"))


def has(name: str) -> bool:
    """Whether the library was built with `gpt2asm_<name>`."""
    try:
        return bool(address(name))
    except ValueError:
        return False


@functools.cache
def function(name: str) -> Any:
    """An exported function or kernel, to call from Python. Any that may take long releases the GIL."""
    prototype: Any = _PROTOTYPES.get(name, _KERNEL)
    if not windows.HERE:
        return prototype(address(name))
    # The library follows System V's calling convention, so each call goes through asm/x86_64/windows/entry.S.
    padding = (0,) * (_MOST_ARGUMENTS - len(prototype._argtypes_))
    kinds = ctypes.c_void_p, *prototype._argtypes_, *(ctypes.c_size_t for _ in padding)
    enter, target = ctypes.CFUNCTYPE(prototype._restype_, *kinds)(address("enter_library")), address(name)
    return lambda *arguments: enter(target, *arguments, *padding)


def _described_fields() -> Iterator[tuple[str, str, str, int]]:
    """The struct, name, kind and offset of each field, in the format of asm/common/layout.S."""
    cursor = address("layout")
    while line := ctypes.string_at(cursor):
        cursor += len(line) + 1
        symbol, kind = line.decode().split()
        owner, name = symbol.split("_", 1)
        yield owner, name, kind, int.from_bytes(ctypes.string_at(cursor, 2), "little")
        cursor += 2


@functools.cache
def _struct_types() -> dict[str, Any]:
    fields: dict[str, list[tuple[str, Any]]] = defaultdict(list)
    end = 0
    for owner, name, kind, offset in _described_fields():
        if kind == "opaque":
            continue
        if offset > end:
            fields[owner].append((f"_gap_{end}", ctypes.c_byte * (offset - end)))
        if kind == "size":
            end = 0
        else:
            fields[owner].append((name, _FIELD_TYPES[kind]))
            end = offset + ctypes.sizeof(_FIELD_TYPES[kind])
    # With no instance dictionary, a misspelt field is an error.
    return {
        owner: type(owner, (ctypes.Structure,), {"_fields_": members, "__slots__": ("referents",)})
        for owner, members in fields.items()
    }


def struct_type(name: str) -> Any:
    """The ctypes class for a structure of asm/structs.h."""
    return _struct_types()[name]


def pointer(target: Any) -> int:
    """The address of a NumPy array's first element, or of a ctypes object."""
    return int(target.ctypes.data) if isinstance(target, np.ndarray) else ctypes.addressof(target)


def _plain(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: pointer(v) if _is_memory(v) else v for name, v in fields.items()}


def _is_memory(value: Any) -> bool:
    return isinstance(value, (np.ndarray, ctypes.Structure, ctypes.Array))


def struct(name: str, /, **fields: Any) -> Any:
    """A new structure. An array or structure given for a field is pointed to, and kept alive."""
    made = struct_type(name)(**_plain(fields))
    made.referents = fields
    return made


def struct_array(name: str, /, *elements: dict[str, Any], terminated: bool = False) -> Any:
    """An array of structures, each given as the fields of `struct`, and then a zeroed one if asked."""
    kind = struct_type(name)
    made = (kind * (len(elements) + terminated))(*(kind(**_plain(fields)) for fields in elements))
    made.referents = elements
    return made
