"""What a model takes of the processor, and what the processor's floating-point mode does to it."""

import os
import sys
import time
from contextlib import contextmanager

import pytest

import gpt2asm
from gpt2asm._host import cgroups, cpu, library
from support.guest import outcomes, run_script

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")
X86 = "avx2" in cpu.features()
MODES = {"up": 0x4000, "down": 0x2000, "flush": 0x8040} if X86 else {"up": 1 << 22, "flush": 1 << 24}


@contextmanager
def float_mode(mode):
    library.function("set_float_mode")(mode)
    try:
        yield
    finally:
        library.function("set_float_mode")(0)


@pytest.mark.one_cpu
@pytest.mark.parametrize("name", MODES)
def test_each_mode_reaches_pythons_arithmetic(name):
    def arithmetic(one=1.0, small=sys.float_info.min):
        return (one / 3).hex(), (one / 10).hex(), (small / 4).hex()

    usual = arithmetic()
    with float_mode(MODES[name]):
        assert arithmetic() != usual
    assert arithmetic() == usual


@pytest.mark.one_cpu
@pytest.mark.parametrize("precision", ["fp32", pytest.param("int8", marks=pytest.mark.portable)])
@pytest.mark.usefixtures("no_race")
def test_the_callers_mode_changes_no_result_and_no_cache_entry(checkpoint, precision, tmp_path, monkeypatch):
    def everything(mode):
        monkeypatch.setenv("GPT2A_CACHE", str(folder := tmp_path / str(mode)))
        with float_mode(mode), gpt2asm.load(checkpoint, precision=precision, threads=2) as model:
            results, modes = outcomes(model), set()
            for _ in model.stream(seed=1, max_tokens=3):
                modes.add(library.function("get_float_mode")())
            with pytest.raises(gpt2asm.Error):
                model.logits([-1])
            assert modes == {library.function("get_float_mode")()} == {mode}
        return results, {path.name: path.read_bytes() for path in folder.iterdir()}

    wanted = everything(0)
    assert wanted[1]
    for name, mode in MODES.items():
        assert everything(mode) == wanted, name


@pytest.mark.portable
def test_an_idle_model_and_a_paused_stream_use_no_cpu(checkpoint):
    time.sleep(0.3)  # for BLAS threads that an earlier test left spinning
    with gpt2asm.load(checkpoint, threads=4) as model:
        stream = model.stream(seed=1)
        next(stream)
        began = time.process_time()
        time.sleep(2)
        assert time.process_time() - began < 10 * 0.02


@linux
@pytest.mark.portable
def test_many_threads_on_one_core_degrade_gently(checkpoint):
    def seconds(threads):
        with gpt2asm.load(checkpoint, threads=threads) as model:
            began = time.process_time()
            results.append(model.generate_many([[1]] * 32, seed=1, max_tokens=60, stop_at_eot=False))
            return time.process_time() - began

    cores, results = os.sched_getaffinity(0), []
    try:
        os.sched_setaffinity(0, [min(cores)])
        assert cpu.default_threads() == 1
        assert seconds(4) < 10 * 2 * seconds(1)
    finally:
        os.sched_setaffinity(0, cores)
    assert results[0] == results[1]


@linux
@pytest.mark.portable
def test_it_carries_on_when_threads_are_refused(checkpoint):
    script = """
import ctypes, resource, sys, gpt2asm
# Stacks of 8 MB cannot all fit under the limit. musl's own 128 KB would.
libc, attributes = ctypes.CDLL(None), (ctypes.c_long * 16)()
assert libc.pthread_attr_init(attributes) == 0
assert libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(2**23)) == 0
assert libc.pthread_setattr_default_np(attributes) == 0
wanted = gpt2asm.load(sys.argv[1], threads=1).logits(range(40)).tobytes()
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**28, size + 2**28))
ballast = bytes(2**25)
model = gpt2asm.load(sys.argv[1], threads=256)
del ballast
print(model.threads < 256, model.logits(range(40)).tobytes() == wanted)
"""
    assert run_script(script, checkpoint) == "True True\n"


V1 = {"cpu.cfs_period_us": "100000"}


@linux
@pytest.mark.portable
@pytest.mark.parametrize(
    ("membership", "root", "files", "threads"),
    [
        ("0::/", "/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", "/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", "/", {"cpu.max": "max 100000"}, 16),
        ("0::/", "/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b/c", "/", {"a/cpu.max": "200000 100000", "a/b/c/cpu.max": "400000 100000"}, 2),
        ("0::/a", "/", {"b/cpu.max": "100000 100000"}, 16),
        ("3:cpu,cpuacct:/", "/", V1 | {"cpu.cfs_quota_us": "-1"}, 16),
        ("3:cpu,cpuacct:/a/b", "/", V1 | {"cpu.cfs_quota_us": "400000"}, 4),
        ("3:cpu:/docker/1\n2:cpuset:/", "/docker/1", V1 | {"cpu.cfs_quota_us": "150000"}, 2),
        ("nonsense", "/", {}, 16),
    ],
)
def test_the_default_count_respects_quotas(tmp_path, monkeypatch, membership, root, files, threads):
    kind, quotas = "cgroup2" if membership.startswith("0") else "cgroup", cgroups.quotas
    mount = f"37 36 0:33 {root} {tmp_path} rw shared:9 - {kind} {kind} rw"
    for name, text in (files | {"cgroup": membership, "mountinfo": mount}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "quotas", lambda: quotas(tmp_path))
    monkeypatch.setattr(cpu.cores, "count", lambda _: 16)
    assert cpu.default_threads() == threads
