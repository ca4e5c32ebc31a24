"""What Linux and its C libraries ask of a shared library."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.segments import NoteSegment

from tools.inspection.llvm import run_llvm
from tools.targets import MANYLINUX_ARM64, MANYLINUX_X86_64, Target

LARGEST_PAGE = 64 * 1024
EXECUTABLE = 1  # PF_X

# The property whose lowest bit says that every indirect branch lands on a pad.
LANDING_PADS = {
    "arm64": ("BTI", "GNU_PROPERTY_AARCH64_FEATURE_1_AND"),
    "x86_64": ("IBT", "GNU_PROPERTY_X86_FEATURE_1_AND"),
}


def faults(library: Path, wheel: Path, target: Target) -> Iterator[str]:
    """Yield the faults of `library`, which came out of `wheel`."""
    with library.open("rb") as file:
        image = ELFFile(file)
        yield from _segment_faults(image)
        yield from _landing_pad_faults(image, target)
    yield from _version_faults(library, target)
    yield from _tag_faults(wheel, target)


def _segment_faults(image: ELFFile) -> Iterator[str]:
    stack = next(image.iter_segments("PT_GNU_STACK"), None)
    if stack is None or stack["p_flags"] & EXECUTABLE:
        yield "it asks for an executable stack"
    for segment in image.iter_segments("PT_LOAD"):
        if segment["p_align"] % LARGEST_PAGE or (segment["p_vaddr"] - segment["p_offset"]) % LARGEST_PAGE:
            yield f"the segment at {segment['p_vaddr']:#x} is not aligned for 64K pages"


def _landing_pad_faults(image: ELFFile, target: Target) -> Iterator[str]:
    name, wanted = LANDING_PADS[target.isa]
    properties = {
        entry["pr_type"]: entry["pr_data"]
        for segment in image.iter_segments()
        if isinstance(segment, NoteSegment)
        for note in segment.iter_notes()
        if note["n_type"] == "NT_GNU_PROPERTY_TYPE_0"
        for entry in note["n_desc"]
    }
    if not properties.get(wanted, 0) & 1:
        yield f"it is not marked for {name}"


def _expected_version(symbol: str, target: Target) -> str:
    if target is MANYLINUX_X86_64:  # where 2.2.5 also has pthread_cond_*, but with an obsolete layout
        return "GLIBC_2.3.2" if symbol.startswith("pthread_cond_") else "GLIBC_2.2.5"
    return "GLIBC_2.17" if target is MANYLINUX_ARM64 else ""  # musl has no versions


def _version_faults(library: Path, target: Target) -> Iterator[str]:
    for name in run_llvm("llvm-nm", "--dynamic", "--undefined-only", "--just-symbol-name", library).split():
        symbol, _, version = name.partition("@")
        expected = _expected_version(symbol, target)
        if version != expected:
            yield f"it imports {symbol} at version {version or 'none'}, expected {expected or 'none'}"


def _tag_faults(wheel: Path, target: Target) -> Iterator[str]:
    """auditwheel reads the library, where pip and twine believe the wheel's name."""
    command = [sys.executable, "-m", "auditwheel", "show", "--json", str(wheel)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        yield f"auditwheel refuses it: {' '.join((result.stdout + result.stderr).split())}"
    elif (found := json.loads(result.stdout)["overall_tag"]) != target.audit_tag:
        yield f"auditwheel finds {found}, expected {target.audit_tag}"
