"""What dyld and the kernel of macOS 11 ask of a dylib."""

import hashlib
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from macholib import mach_o
from macholib.MachO import MachO

from tools import ROOT
from tools.inspection.llvm import run_llvm
from tools.targets import Target

STUB = ROOT / "macos_sdk_stub/libSystem.tbd"
LIBSYSTEM = "/usr/lib/libSystem.B.dylib"
CPUS = {"arm64": (0x0100000C, 0), "x86_64": (0x01000007, 3)}  # the type, and the subtype for all of them
PAGES = {"arm64": 16 * 1024, "x86_64": 4 * 1024}
MINIMUM_VERSION = "11.0.0"

# A signature is big-endian: an index of blobs, of which the code directory holds a hash of each page.
EMBEDDED_SIGNATURE, CODE_DIRECTORY = 0xFADE0CC0, 0xFADE0C02
AD_HOC = 0x2
SHA256 = 2


def faults(library: Path, target: Target) -> Iterator[str]:
    """Yield the faults of the dylib."""
    (image,) = MachO(str(library), allow_unknown_load_commands=True).headers
    commands = {load.cmd: command for load, command, _ in image.commands}
    header, page = image.header, PAGES[target.isa]
    if (header.cputype, header.cpusubtype) != CPUS[target.isa] or header.filetype != mach_o.MH_DYLIB:
        yield f"it is not an {target.isa} dylib"
    yield from _platform_faults(commands)
    for load, segment, _ in image.commands:
        if load.cmd == mach_o.LC_SEGMENT_64 and (segment.vmaddr % page or segment.fileoff % page):
            yield f"the segment at {segment.vmaddr:#x} is not aligned for {page // 1024}K pages"
    if (needed := [name for _, _, name in image.walkRelocatables()]) != [LIBSYSTEM]:
        yield f"it loads {needed}, expected only {LIBSYSTEM}"
    yield from _import_faults(library)
    yield from _signature_faults(library.read_bytes(), commands.get(mach_o.LC_CODE_SIGNATURE))


def _platform_faults(commands: dict[int, Any]) -> Iterator[str]:
    build = commands.get(mach_o.LC_BUILD_VERSION)
    if build is None or build.platform != mach_o.PLATFORM_MACOS:
        yield "it does not name macOS as its platform"
    elif (
        found := ".".join(map(str, struct.unpack(">HBB", build.minos.to_bytes(4, "big"))))
    ) != MINIMUM_VERSION:
        yield f"its minimum macOS is {found}, expected {MINIMUM_VERSION}"
    if mach_o.LC_UUID not in commands or not any(commands[mach_o.LC_UUID].uuid):
        yield "it has no UUID"
    if mach_o.LC_DYLD_CHAINED_FIXUPS in commands:
        yield "it has chained fixups, which are too new for macOS 11"


def _import_faults(library: Path) -> Iterator[str]:
    imports = set(run_llvm("llvm-nm", "--undefined-only", "--just-symbol-name", library).split())
    listed = set(re.findall(r"^ +- (\w+)$", STUB.read_text(), re.MULTILINE))
    for name in sorted(imports - listed):
        yield f"it imports {name}, which {STUB.name} does not list"
    for name in sorted(listed - imports):
        yield f"it does not import {name}, which {STUB.name} lists"


def _signature_faults(file: bytes, command: Any) -> Iterator[str]:
    """Recompute the hashes, as the kernel does when it maps a page. On a mismatch it kills the process."""
    if command is None:
        yield "it is not signed"
        return
    code, signature = file[: command.dataoff], file[command.dataoff :]
    magic, _, _, slot, offset = struct.unpack_from(">5I", signature)  # the header and the index's first entry
    directory = signature[offset:]
    if (magic, slot, directory[:4]) != (EMBEDDED_SIGNATURE, 0, CODE_DIRECTORY.to_bytes(4, "big")):
        yield "its signature has no code directory"
        return
    flags, hashes, count, limit, size, kind, page_bits = struct.unpack_from(">12xII8xIIBBxB", directory)
    if not flags & AD_HOC or kind != SHA256:
        yield "its signature is not ad hoc with SHA-256"
        return
    pages = [code[start : start + 2**page_bits] for start in range(0, len(code), 2**page_bits)]
    if (limit, count, len(signature)) != (len(code), len(pages), command.datasize):
        yield "its signature does not cover the whole file"
        return
    for number, page in enumerate(pages):
        if hashlib.sha256(page).digest() != directory[hashes + number * size :][:size]:
            yield f"page {number} does not match its signature"
