"""What stops a release, and the server of its rehearsal."""

import contextlib
import re
import sys
import urllib.error
import urllib.request
import zipfile

import pytest

import gpt2asm
from tools import ROOT
from tools.release import guards
from tools.release.server import LOOPBACK, serving
from tools.targets import LINUX_TARGETS, MACOS_ARM64, WHEEL_TARGETS

pytestmark = pytest.mark.portable

VERSION = gpt2asm.__version__

# `python -m http.server` looks its own name up before it listens, which is very slow on GitHub's Macs.
FILE_SERVER = """
import http.server, os, socketserver, sys
os.chdir(sys.argv[3])
socketserver.TCPServer((sys.argv[1], int(sys.argv[2])), http.server.SimpleHTTPRequestHandler).serve_forever()
"""


def write_wheel(folder, target, library=b"code"):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / guards.wheel_name(target), "w") as wheel:
        wheel.writestr(guards.LIBRARY, library)
        wheel.writestr("origin", folder.name)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def dist(tmp_path):
    for target in WHEEL_TARGETS:
        write_wheel(tmp_path / "dist", target)
    (tmp_path / "dist" / guards.SDIST).touch()
    return tmp_path / "dist"


@pytest.fixture
def wheelhouse(tmp_path):
    for target in LINUX_TARGETS.values():
        write_wheel(tmp_path / "wheelhouse", target)
    return tmp_path / "wheelhouse"


@pytest.mark.parametrize("wrong", [VERSION, f"v{VERSION}rc1", f"v{VERSION}.0", "v0.0.0", ""])
def test_only_the_versions_own_tag_passes(wrong):
    guards.check_tag(f"v{VERSION}")
    with pytest.raises(SystemExit, match=f"needs the tag v{VERSION}"):
        guards.check_tag(wrong)


def test_wheels_with_the_same_libraries_are_adopted(wheelhouse, dist):
    expected = contents(dist) | contents(wheelhouse)
    assert contents(dist) != expected
    guards.adopt(wheelhouse, dist)
    assert contents(dist) == expected


@pytest.mark.parametrize("machine", LINUX_TARGETS)
def test_one_different_byte_stops_the_release(wheelhouse, dist, machine):
    before = contents(dist)
    write_wheel(wheelhouse, LINUX_TARGETS[machine], b"cote")
    with pytest.raises(SystemExit, match=f"{machine}.whl differs"):
        guards.adopt(wheelhouse, dist)
    assert contents(dist) == before


@pytest.mark.parametrize("folder", ["wheelhouse", "dist"])
def test_a_missing_or_stray_file_stops_the_release(wheelhouse, dist, tmp_path, folder):
    name = guards.wheel_name(LINUX_TARGETS["aarch64"])
    (tmp_path / folder / name).rename(tmp_path / folder / "stray.whl")
    with pytest.raises(SystemExit, match=f"{folder} lacks {name} and should not have stray.whl"):
        guards.adopt(wheelhouse, dist)


def test_a_wheel_is_known_by_its_name(dist):
    assert guards.target_of(dist / f"gpt2asm-{VERSION}-py3-none-macosx_11_0_arm64.whl") is MACOS_ARM64
    for path in dist / guards.SDIST, dist / "absent" / guards.wheel_name(MACOS_ARM64):
        with pytest.raises(SystemExit, match="is not a wheel of gpt2asm"):
            guards.target_of(path)


def test_the_workflow_tests_every_wheel():
    tested = re.findall(r"\{ tag: (\w+),", (ROOT / ".github/workflows/release.yml").read_text())
    assert sorted(tested) == sorted(target.tag for target in WHEEL_TARGETS)


@pytest.mark.parametrize("failure", [None, SystemExit, KeyboardInterrupt])
def test_the_server_stops_however_the_block_ends(tmp_path, failure):
    def command(port):
        return [sys.executable, "-c", FILE_SERVER, LOOPBACK, str(port), tmp_path]

    (tmp_path / "page").write_text("served")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    ending = pytest.raises(failure) if failure else contextlib.nullcontext()
    with ending, serving(command, tmp_path / "log") as url:
        with opener.open(url + "page") as response:
            assert response.read() == b"served"
        if failure:
            raise failure
    with pytest.raises(urllib.error.URLError, match="refused"):
        opener.open(url)


def test_a_server_that_cannot_start_says_why(tmp_path):
    broken = serving(lambda port: [sys.executable, "-c", "raise SystemExit('no disk')"], tmp_path / "log")
    with pytest.raises(SystemExit, match="no disk\nThe server did not start"), broken:
        pass
