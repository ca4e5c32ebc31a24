"""One file of the cache: a header, the arrays in the order given, and a JSON index."""

from __future__ import annotations

import json
import math
import mmap
import struct
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpt2asm._host.memory import HUGE_PAGE, advise

Array = NDArray[Any]

MAGIC = b"gpt2asm arrays 1"  # the number changes with this file's format
_HEADER = struct.Struct("<16sQQI")  # the magic, where the index starts, the file's length, the index's CRC
_ALIGNMENT = 128
_BODY_START = _ALIGNMENT
_SLAB_BYTES = 1 << 21

# Linux caches a file in the aligned pieces in which it was written, and maps a whole piece when any of it is
# first read. Most arrays are written in pieces of a huge page, which are a few percent faster to read
# through. A `sparse` array is written in small pieces, so that reading a few rows does not map all of it.
_SMALL_PIECE = 1 << 16

_TYPES = {np.dtype(code).str: np.dtype(code) for code in np.typecodes["AllInteger"] + np.typecodes["Float"]}


class Entry:
    """A mapped file whose header, length and index are sound. Any other file raises ValueError."""

    def __init__(self, file: BinaryIO) -> None:
        self._data = data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        magic, self._body_end, length, checksum = _HEADER.unpack(data[: _HEADER.size].ljust(_HEADER.size))
        if magic != MAGIC or length != len(data) or zlib.crc32(index := data[self._body_end :]) != checksum:
            raise ValueError("not a whole entry")
        try:
            self._read_index(json.loads(index))
        except (LookupError, TypeError, OverflowError, RecursionError) as error:
            raise ValueError("not an entry's index") from error

    def _read_index(self, index: Any) -> None:
        self.label: dict[str, str] = index["label"]
        if not all(isinstance(self.label[key], str) for key in ("source", "variant")):
            raise TypeError("a label holds text")
        self._body_checksum = index["crc"]
        self._offsets = {name: offset for name, _, _, offset in index["arrays"]}
        self._arrays: dict[str, Array] = {
            name: np.frombuffer(self._data, _TYPES[dtype], math.prod(shape), offset).reshape(shape)
            for name, dtype, shape, offset in index["arrays"]
        }

    def arrays(self, sparse: Container[str] = ()) -> dict[str, Array]:
        """Read-only views, which keep the file mapped."""
        advise(self._data, "MADV_HUGEPAGE")  # This applies if the file has to be read from the disk again.
        for name, start in self._offsets.items():
            if name in sparse:
                advise(
                    self._data, "MADV_NOHUGEPAGE", start - start % mmap.PAGESIZE, self._arrays[name].nbytes
                )
        return self._arrays

    def is_intact(self) -> bool:
        """Read the whole body, and compare it with its checksum."""
        return bool(zlib.crc32(memoryview(self._data)[_BODY_START : self._body_end]) == self._body_checksum)


def write(
    file: BinaryIO, label: Mapping[str, str], arrays: Iterable[tuple[str, Array]], sparse: Container[str] = ()
) -> None:
    """Write an entry. Its header is filled in last, when the length and the checksum are known."""
    file.write(MAGIC.ljust(_BODY_START, b"\0"))
    file.flush()
    places, checksum, pending = [], 0, bytearray()
    for name, array in arrays:
        places.append((name, array.dtype.str, array.shape, file.tell() + len(pending)))
        piece = _SMALL_PIECE if name in sparse else HUGE_PAGE
        for data in _padded_bytes(array):
            checksum = zlib.crc32(data, checksum)
            pending += data
            while len(pending) >= (size := piece - file.tell() % piece):
                file.write(memoryview(pending)[:size])
                del pending[:size]
    file.write(pending)
    body_end = file.tell()
    index = json.dumps({"label": label, "arrays": places, "crc": checksum}).encode()
    file.write(index)
    file.seek(0)
    file.write(_HEADER.pack(MAGIC, body_end, body_end + len(index), zlib.crc32(index)))
    file.flush()


def _padded_bytes(array: Array) -> Iterator[bytes | memoryview]:
    """Yield an array's bytes in row-major order, in slabs so that a strided view is never copied whole."""
    rows = np.atleast_1d(array)
    step = max(_SLAB_BYTES // max(rows[:1].nbytes, 1), 1)
    for start in range(0, len(rows), step):
        yield rows[start : start + step].ravel().data
    yield bytes(-array.nbytes % _ALIGNMENT)
