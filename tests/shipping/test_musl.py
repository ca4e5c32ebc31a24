"""The musllinux wheels' libraries, loaded by a real musl under qemu."""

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

PROGRAM = Path(__file__).parents[1] / "native/musl/embed.c"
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


@pytest.mark.parametrize(("machine", "kernel"), [("aarch64", "embed_neon"), ("x86_64", "embed_avx2")])
def test_a_pool_runs_a_plan(machine, kernel, tmp_path):
    wheels = os.environ.get("GPT2A_TEST_MUSL_WHEELS") or pytest.skip("test-qemu tests the musllinux wheels")
    musl, qemu = find_musl(machine), find_qemu(machine)
    (wheel,) = Path(wheels).glob(f"*musllinux*{machine}.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = archive.extract("gpt2asm/_host/libgpt2asm.so", tmp_path)
    clang, program = Path(from_environment("GPT2A_TEST_LLVM"), "clang"), tmp_path / "embed"
    target = f"--target={machine}-linux-musl"
    subprocess.run([clang, target, *FLAGS, *definitions(), PROGRAM, musl, "-o", program], check=True)

    command = [qemu, "-cpu", "max", musl, program, shipped, f"gpt2asm_{kernel}"]
    output = subprocess.check_output(command, timeout=60)
    table = np.arange(ROWS * CHANNELS, dtype=np.float32).reshape(ROWS, CHANNELS)
    assert output == (table[::-1] + table / 4).tobytes()
