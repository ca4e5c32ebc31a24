"""The musllinux wheels' libraries and the tests' own, loaded by a real musl under qemu."""

import ctypes
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from gpt2asm._host import library
from kernels.native import from_environment

pytestmark = pytest.mark.one_cpu

PROGRAMS = Path(__file__).parents[1] / "native/musl"
ROWS, CHANNELS = 40, 64
FLAGS = ["-O1", "-Wall", "-Werror", "-ffreestanding", "-nostdlib", "-fPIE", "-pie", "-fuse-ld=lld"]


def definitions():
    yield from (f"-DROWS={ROWS}", f"-DCHANNELS={CHANNELS}")
    for name in ("Pool", "Worker", "Row", "Embed", "Grid", "Call", "Step"):
        kind = library.struct_type(name)
        yield f"-D{name}_size={ctypes.sizeof(kind) // 8}"
        yield from (f"-D{name}_{field}={getattr(kind, field).offset // 8}" for field, _ in kind._fields_)


def find_musl(machine):
    root = Path(os.environ.get("GPT2A_TEST_MUSL", "/"))
    for folder in ("lib", "usr/lib"):
        if (path := root / folder / f"{machine}-linux-musl/libc.so").exists():
            return path
    pytest.skip(f"Debian's musl for {machine} is neither installed nor unpacked in GPT2A_TEST_MUSL")


def find_qemu(machine):
    if machine == "aarch64":
        return from_environment("GPT2A_TEST_QEMU")
    return shutil.which("qemu-x86_64") or pytest.skip("qemu-x86_64 is not installed: it is in qemu-user")


@pytest.fixture
def wheels():
    return Path(
        os.environ.get("GPT2A_TEST_MUSL_WHEELS") or pytest.skip("test-qemu tests the musllinux wheels")
    )


def build(name, machine, folder, *flags):
    """Compile a program for musl, and return the command that runs it."""
    musl, qemu = find_musl(machine), find_qemu(machine)
    clang, program = Path(from_environment("GPT2A_TEST_LLVM"), "clang"), folder / name
    target = f"--target={machine}-linux-musl"
    subprocess.run([clang, target, *FLAGS, *flags, PROGRAMS / f"{name}.c", musl, "-o", program], check=True)
    return [qemu, "-cpu", "max", musl, program]


def preloading_the_test_library(wheels, machine):
    """An environment in which musl binds each of that library's imports, or refuses to start."""
    return os.environ | {"QEMU_SET_ENV": f"LD_PRELOAD={wheels}/{machine}-linux-musl/libgpt2asm_test.so"}


def test_the_model_of_amx_traps_its_own_words_and_no_others(wheels, tmp_path):
    variables = preloading_the_test_library(wheels, "aarch64") | {"GPT2A_TEST_AMX": "0 0 0"}
    output = subprocess.check_output(build("amx", "aarch64", tmp_path), env=variables, timeout=60)
    assert output == b"copied\nCopied\nsignal 4\n"


@pytest.mark.parametrize(("machine", "kernel"), [("aarch64", "embed_neon"), ("x86_64", "embed_avx2")])
def test_a_pool_runs_a_plan(machine, kernel, wheels, tmp_path):
    (wheel,) = wheels.glob(f"*musllinux*{machine}.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = archive.extract("gpt2asm/_host/libgpt2asm.so", tmp_path)
    command = [*build("embed", machine, tmp_path, *definitions()), shipped, f"gpt2asm_{kernel}"]
    output = subprocess.check_output(command, env=preloading_the_test_library(wheels, machine), timeout=60)
    table = np.arange(ROWS * CHANNELS, dtype=np.float32).reshape(ROWS, CHANNELS)
    assert output == (table[::-1] + table / 4).tobytes()
