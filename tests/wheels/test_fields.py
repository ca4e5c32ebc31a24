"""Assembly that relies on the order of a structure's fields fails to assemble when that order changes."""

import re
import shutil
import subprocess

import pytest

from tools import ROOT, gnu_as, toolchain
from tools.targets import MACOS_ARM64, MANYLINUX_ARM64, MANYLINUX_X86_64

ASM = ROOT / "asm"
FIELD = r"[A-Z][a-z]+_[a-z_]+"
TRIPLES = {"elf": MANYLINUX_ARM64.triple, "mach-o": MACOS_ARM64.triple, "x86-64": MANYLINUX_X86_64.triple}

# Two fields, and a file that relies on their order. There is one case for each way of relying on it.
ARM64_SWAPS = {
    "load": ("Embed_wte", "Embed_wpe", "embed.S"),
    "store": ("Pool_step", "Pool_item", "executor.S"),
    "float32": ("Layernorm_count", "Layernorm_epsilon", "layernorm.S"),
    "in-a-macro": ("Grid_columns", "Grid_column_block", "executor.S"),
    "post-indexed": ("Call_kernel", "Call_args", "executor.S"),
    "indexed-by-a-flag": ("Pool_limit", "Pool_background_limit", "pool.S"),
    "written-integers": ("Tiles_height", "Tiles_stream_rows", "tiles_int8_dot.S"),
    "written-lists": ("Tiles_basic", "Tiles_stream", "tiles_int8_dot.S"),
}


@pytest.fixture
def asm(tmp_path):
    return shutil.copytree(ASM, tmp_path / "asm")


def assembles(assembler, asm, source):
    if assembler == "gnu":
        return gnu_as.assembles(asm / source, asm, asm.parent)
    options = f"--target={TRIPLES[assembler]}", f"-I{asm}", "-c", "-o", asm.parent / "source.o"
    return subprocess.call([toolchain.llvm() / "clang", *options, asm / source]) == 0


def rewrite_structs(asm, replacements):
    path = asm / "structs.h"
    path.write_text(re.sub(FIELD, lambda name: replacements.get(name[0], name[0]), path.read_text()))


def refusals(capfd):
    """The messages of the assertions in structs.h that have failed."""
    pattern = rf"[Ee]rror: ({FIELD} (?:must directly follow {FIELD}|is not where this code expects it))"
    return " ".join(re.findall(pattern, capfd.readouterr().err))


@pytest.mark.parametrize("assembler", ["elf", "mach-o", "gnu"])
@pytest.mark.parametrize("case", ARM64_SWAPS)
def test_swapping_two_fields_fails_to_assemble(asm, capfd, assembler, case):
    first, second, source = ARM64_SWAPS[case]
    assert assembles(assembler, asm, f"arm64/{source}")
    rewrite_structs(asm, {first: second, second: first})
    assert not assembles(assembler, asm, f"arm64/{source}")
    assert {first, second} <= set(refusals(capfd).split())


@pytest.mark.parametrize(
    ("assembler", "source", "field", "named"),
    [
        ("elf", "arm64/embed.S", "Embed_wte", "Embed_wpe"),
        ("x86-64", "x86_64/tiles_int8_avx2.S", "Tiles_height", "Tiles_stream_rows"),
    ],
)
def test_a_field_that_comes_between_two_fails_to_assemble(asm, capfd, assembler, source, field, named):
    assert assembles(assembler, asm, source)
    rewrite_structs(asm, {field: f"{field}\n    integer intruder"})
    assert not assembles(assembler, asm, source)
    assert named in refusals(capfd).split()


def test_only_the_macros_load_or_store_a_pair_of_fields():
    """Any other pair is whole vectors of data, a stack frame, or an element of the AMX probe's array."""
    pairs = [
        (path.relative_to(ASM).as_posix(), operands)
        for path in ASM.rglob("*.[Sh]")
        for operands in re.findall(r"^[^/\n]*\b(?:ld|st)n?p(?:sw)? +([^/\n]*)", path.read_text(), re.M)
    ]
    assert [pair for pair in pairs if re.search(FIELD, pair[1])] == []
    scalar = {path for path, operands in pairs if not operands.startswith("q")}
    assert scalar == {"arm64/fields.h", "arm64/asm.h", "arm64/amx/probe.S"}


def test_no_vector_instruction_takes_several_fields():
    whole_vector = r"\b(?:ld|st)u?r +q|\b(?:load|store)16\b|\bv?mov(?:[au]p[sd]|dq\w+)\b|[xyz]mmword"
    lines = [line.split("//")[0] for path in ASM.rglob("*.[Sh]") for line in path.read_text().splitlines()]
    vector_lines = [line for line in lines if re.search(whole_vector, line)]
    assert vector_lines
    assert [line for line in vector_lines if re.search(FIELD, line)] == []
