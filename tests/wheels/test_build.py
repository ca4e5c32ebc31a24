"""The build gives the same bytes wherever it runs, and says when it cannot serve a system."""

import os
import subprocess

import pytest

from tools import ROOT, toolchain
from tools.cache import call
from tools.targets import MACOS_ARM64, MANYLINUX_X86_64, WINDOWS
from tools.wheels import BUILD, DIST, build_wheel


def test_a_build_in_another_folder_is_identical(tmp_path, monkeypatch):
    """The second build starts from the sdist, and has another time, permissions and linker's name."""
    monkeypatch.setenv("LLD_VERSION", "the build of lld for another host")  # which lld puts in .comment
    (sdist,) = DIST.glob("*.tar.gz")
    source, output = tmp_path / "another folder", tmp_path / "dist"
    source.mkdir()
    umask = os.umask(0o077)
    try:
        call("tar", "-xzmf", sdist, "-C", source, "--strip-components=1", "--no-same-permissions")
        (source / "PKG-INFO").unlink()  # which a checkout does not have
        call(*BUILD, "--sdist", "-o", output, source)
        wheels = [build_wheel(target, source, output) for target in (MANYLINUX_X86_64, MACOS_ARM64, WINDOWS)]
    finally:
        os.umask(umask)
    copies = [output / sdist.name, *wheels]
    assert [copy.name for copy in copies if copy.read_bytes() != (DIST / copy.name).read_bytes()] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"cmake.define.CMAKE_SYSTEM_NAME": "Windows"},
            "On Windows, gpt2asm needs an x86-64 Python and its wheel",
        ),
        (
            {
                "cmake.toolchain-file": ROOT / f"cmake/{MACOS_ARM64.tag}.cmake",
                "cmake.define.GPT2A_LLVM": toolchain.llvm(),
                "cmake.define.CMAKE_OSX_ARCHITECTURES": "x86_64;arm64",
            },
            "cannot be a universal binary",
        ),
    ],
    ids=["from source on Windows", "universal"],
)
def test_a_build_that_cannot_work_says_what_is_needed(tmp_path, settings, message):
    options = (f"-C{key}={value}" for key, value in settings.items())
    result = subprocess.run(
        [*BUILD, "--wheel", "-o", tmp_path, *options, ROOT], capture_output=True, text=True
    )
    assert result.returncode
    assert message in result.stdout + result.stderr
