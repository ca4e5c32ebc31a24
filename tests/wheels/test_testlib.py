"""The tests' own C and assembly, which a release builds on a Mac before it publishes anything."""

import pytest

from tools import toolchain
from tools.cache import call
from tools.targets import MACOS_TARGETS
from tools.testlib import sources_and_flags


@pytest.mark.parametrize("machine", MACOS_TARGETS)
def test_the_test_library_compiles_for_macos(machine, tmp_path, monkeypatch):
    sources, flags = sources_and_flags(MACOS_TARGETS[machine])
    monkeypatch.chdir(tmp_path)
    call(toolchain.llvm() / "clang", *flags, "-c", *sources)
    assert len(list(tmp_path.glob("*.o"))) == len(sources) > 0
