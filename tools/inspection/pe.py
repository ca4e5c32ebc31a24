"""What Windows asks of a DLL, and of the stack frames in it."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

import pefile

from tools import ROOT
from tools.inspection.disassembly import Instruction

STUB = ROOT / "windows_sdk_stub/kernel32.def"
AMD64 = 0x8664
PAGE = 4096
PROTECTIONS = {"DYNAMIC_BASE": "ASLR", "HIGH_ENTROPY_VA": "64-bit ASLR", "NX_COMPAT": "DEP"}

_GROWS_THE_STACK = re.compile(r"pushq %(\w+)$|subq \$(0x\w+), %rsp")
_BELOW_THE_STACK = re.compile(r"-(0x\w+)\(%rsp")
_PROBE = re.compile(r"testb \$0x0, -(0x\w+)\(%rsp\)")


def exports(library: Path) -> list[str]:
    """The names that the DLL exports."""
    return [symbol.name.decode() for symbol in _read(library).DIRECTORY_ENTRY_EXPORT.symbols]


def faults(library: Path, code: Sequence[Instruction]) -> Iterator[str]:
    """Yield the faults of the DLL."""
    image = _read(library)
    header = image.OPTIONAL_HEADER
    if image.FILE_HEADER.Machine != AMD64 or not image.FILE_HEADER.IMAGE_FILE_DLL:
        yield "it is not an x86-64 DLL"
    if header.AddressOfEntryPoint:
        yield "it has an entry point, as a C runtime would"
    for flag, name in PROTECTIONS.items():
        if not getattr(header, f"IMAGE_DLLCHARACTERISTICS_{flag}"):
            yield f"it is not marked for {name}"
    if not getattr(image, "DIRECTORY_ENTRY_BASERELOC", None):
        yield "it has no relocations, which ASLR needs"
    if any(section.IMAGE_SCN_MEM_WRITE for section in image.sections):
        yield "it has a section that can be written"
    yield from _import_faults(image)
    yield from _frame_faults(image, code)


def _read(library: Path) -> pefile.PE:
    return pefile.PE(data=library.read_bytes())


def _import_faults(image: pefile.PE) -> Iterator[str]:
    libraries = getattr(image, "DIRECTORY_ENTRY_IMPORT", [])
    if (needed := [library.dll.decode() for library in libraries]) != ["kernel32.dll"]:
        yield f"it loads {needed}, expected only kernel32.dll"
    imports = {symbol.name.decode() for library in libraries for symbol in library.imports}
    listed = set(re.findall(r"^ +(\w+)$", STUB.read_text(), re.MULTILINE))
    for name in sorted(imports - listed):
        yield f"it imports {name}, which {STUB.name} does not list"
    for name in sorted(listed - imports):
        yield f"it does not import {name}, which {STUB.name} lists"


def _frame_faults(image: pefile.PE, code: Sequence[Instruction]) -> Iterator[str]:
    """Without true unwind data, a fault or a debugger's break ends the process with no message."""
    base = image.OPTIONAL_HEADER.ImageBase
    described = {
        base + entry.struct.BeginAddress: _described_steps(entry.unwindinfo.UnwindCodes)
        for entry in getattr(image, "DIRECTORY_ENTRY_EXCEPTION", [])
    }
    for name, group in groupby(code, lambda instruction: instruction.function):
        body, steps, probed = list(group), [], 0
        for instruction, following in pairwise(body):
            if probe := _PROBE.match(instruction.text):
                probed += PAGE * (int(probe[1], 16) == probed + PAGE)
            elif _BELOW_THE_STACK.search(instruction.text):
                yield f"{name} uses memory below the stack pointer: {instruction.text}"
            elif growth := _GROWS_THE_STACK.match(instruction.text):
                steps.append((following.address - body[0].address, growth[1] or int(growth[2], 16)))
                if growth[2] and int(growth[2], 16) >= probed + PAGE:
                    yield f"{name} does not probe its large frame: {instruction.text}"
        if steps != described.get(body[0].address, []):
            yield f"{name} has a frame that its unwind data does not describe"


def _described_steps(codes: Sequence[pefile.PrologEpilogOp]) -> list[tuple[int, str | int]]:
    """Where each instruction that grows the stack ends, and the register that it pushes or its bytes."""
    steps: list[tuple[int, str | int]] = []
    for code in reversed(codes):
        if isinstance(code, pefile.PrologEpilogOpPushReg):
            steps.append((code.struct.CodeOffset, pefile.REGISTERS[code.struct.Reg].lower()))
        elif isinstance(code, pefile.PrologEpilogOpAllocSmall | pefile.PrologEpilogOpAllocLarge):
            steps.append((code.struct.CodeOffset, code.get_alloc_size()))
    return steps
