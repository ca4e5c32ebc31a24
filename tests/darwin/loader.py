"""Map a macOS library into a Linux process with the same CPU, as dyld would. llvm-objdump reads the file.

Its imports are bound to tests/native/darwin.c, and calls pass through darwin_gates.S both ways.
"""

import ctypes
import itertools
import mmap
import platform
import re
import subprocess
from pathlib import Path

from kernels import native

INTEL = platform.machine() == "x86_64"
PAGE = 4096 if INTEL else 16384
GATE_BYTES, GATES = 16, 256
PROTECTIONS = {"r": mmap.PROT_READ, "w": mmap.PROT_WRITE, "x": mmap.PROT_EXEC, "-": 0}

_gate_numbers = itertools.count()


def symbol(name):
    """The address of `darwin_<name>` in the test library."""
    return ctypes.addressof(ctypes.c_char.in_dll(native.load(), f"darwin_{name}"))


def gate(direction, target):
    """The address of a new gate to `target`, among the "entrances" or the "exits"."""
    number = next(_gate_numbers)
    (ctypes.c_uint64 * GATES).from_address(symbol("targets"))[number] = target
    return symbol(direction) + GATE_BYTES * number


def take_fault():
    """The last of Darwin's rules that was broken since the previous call, or None."""
    message = ctypes.CFUNCTYPE(ctypes.c_char_p)(symbol("take_fault"))()
    return message and message.decode()


class Dylib:
    """A loaded library. `exports` has the address of each symbol, by its name in C."""

    def __init__(self, path):
        self._path = path
        headers = re.split(r"^(?:Load command \d+|Section)$", self._dump("--private-headers"), flags=re.M)
        records = [dict(re.findall(r"^ *(\w+) (.+)$", header, re.M)) for header in headers]
        segments = [record for record in records if record.get("cmd") == "LC_SEGMENT_64"]
        assert any(record.get("cmd") == "LC_DYLD_INFO_ONLY" for record in records), "chained fixups"
        self._map(segments)
        self._fix_up()
        for segment in segments:
            self._protect(segment)

        (text,) = (record for record in records if record.get("sectname") == "__text")
        code = range(int(text["addr"], 0), int(text["addr"], 0) + int(text["size"], 0))
        self.exports = {}
        for place, name in re.findall(r"^(0x\w+) +_(\w+)$", self._dump("--exports-trie"), re.M):
            address = self.base + int(place, 0)
            self.exports[name] = gate("entrances", address) if int(place, 0) in code else address

    def address(self, name):
        """What `library.address` gives."""
        if (found := self.exports.get(f"gpt2asm_{name}")) is None:
            raise ValueError(f"undefined symbol: {name}")
        return found

    def _dump(self, *options):
        objdump = Path(native.from_environment("GPT2A_TEST_LLVM"), "llvm-objdump")
        return subprocess.check_output([objdump, "--macho", *options, self._path], text=True)

    def _map(self, segments):
        size = max(int(segment["vmaddr"], 0) + int(segment["vmsize"], 0) for segment in segments)
        self._pages = mmap.mmap(-1, size + 2 * PAGE, flags=mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
        self.base = start + -start % PAGE
        data = self._path.read_bytes()
        for segment in segments:
            place, offset, count = (int(segment[key], 0) for key in ("vmaddr", "fileoff", "filesize"))
            assert place % PAGE == offset % PAGE == 0, f"{segment['segname']} is not on a page"
            ctypes.memmove(self.base + place, data[offset : offset + count], count)

    def _slots(self, *tables):
        """The pointer that each row of the tables names, and the row's last word."""
        for place, last in re.findall(r"^__\w+ +__\w+ +(0x\w+) .*?(\S+)$", self._dump(*tables), re.M):
            yield ctypes.c_uint64.from_address(self.base + int(place, 0)), last

    def _fix_up(self):
        for slot, kind in self._slots("--rebase"):
            assert kind == "pointer"
            slot.value += self.base
        for slot, name in self._slots("--bind", "--lazy-bind"):
            slot.value = gate("exits", symbol(name.removeprefix("_")))

    def _protect(self, segment):
        letters = "r" if "SG_READ_ONLY" in segment["flags"] else segment["initprot"]
        start, size = self.base + int(segment["vmaddr"], 0), int(segment["vmsize"], 0)
        assert native.mprotect()(start, size, sum(PROTECTIONS[letter] for letter in letters)) == 0
