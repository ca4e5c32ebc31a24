"""The default number of threads, on made-up copies of Linux's CPU topology."""

import os
import sys

import pytest

from gpt2asm._host import cgroups, cores, cpu

pytestmark = pytest.mark.portable

SIBLINGS = "topology/thread_siblings_list"


def machine(folder, siblings=(), capacities=()):
    """Write the files of each CPU in turn, and return the folder's name."""
    for name, values in (SIBLINGS, siblings), ("cpu_capacity", capacities):
        for number, value in enumerate(values):
            path = folder / f"cpu{number}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
    return str(folder)


APART = ["0,4", "1,5", "2,6", "3,7"] * 2
HYBRID = ["0-1", "0-1", "2-3", "2-3", *range(4, 12)]
BOARD = [400] * 4 + [1024] * 4
PHONE = [160] * 4 + [498] * 2 + [1024] * 2
MACHINES = {  # The siblings and the capacity of each CPU, the affinity mask, and the expected count.
    "siblings numbered apart": (APART, [1024] * 8, range(8), 4),
    "four siblings to a core": (["0-3"] * 4 + ["4-7"] * 4, [], range(8), 2),
    "a mask of one core": (APART, [], [1, 5], 1),
    "a mask of second siblings": (APART, [], [4, 5, 6], 3),
    "a hybrid with no difference reported": (HYBRID, [1024] * 12, range(12), 10),
    "a hybrid with fast efficiency cores": (range(8), [1024, 1024, 1005, 1005] + [680] * 4, range(8), 8),
    "big and little": (range(8), BOARD, range(8), 4),
    "a mask of little cores": (range(8), BOARD, range(3), 3),
    "a mask of both kinds": (range(8), BOARD, [0, 1, 2, 6, 7], 2),
    "exactly half": (range(2), [512, 1024], range(2), 2),
    "just under half": (range(2), [511, 1024], range(2), 1),
    "three kinds": (range(8), [260] * 4 + [870] * 3 + [1024], range(8), 4),
    "three kinds with a slow middle": (range(8), PHONE, range(8), 4),
    "a mask without the prime cores": (range(8), PHONE, range(6), 2),
    "two kinds of little core": (range(6), [280, 280, 400, 400, 1024, 1024], range(6), 2),
    "no files": ([], [], range(6), 6),
    "no topology": ([], BOARD, range(8), 4),
    "some capacities missing": (range(8), BOARD[:6], range(8), 8),
    "nonsense": (["", "x", "2-", "\0"], ["", "fast", 1, 1024], range(4), 4),
    "capacities of zero": (range(2), [0, 0], range(2), 2),
}


@pytest.mark.parametrize(("siblings", "capacities", "mask", "expected"), MACHINES.values(), ids=MACHINES)
def test_the_count(tmp_path, siblings, capacities, mask, expected):
    assert cores.count(mask, machine(tmp_path, siblings, capacities)) == expected


@pytest.mark.parametrize("name", [SIBLINGS, "cpu_capacity"])
def test_a_file_that_cannot_be_read_counts_as_missing(tmp_path, name):
    sysfs = machine(tmp_path, ["0,2", "1,3"] * 2, [1024, 300] * 2)
    assert cores.count(range(4), sysfs) == 1
    for path in tmp_path.glob(f"*/{name}"):
        path.unlink()
        path.mkdir()  # Not even root can read a folder as a file.
    assert cores.count(range(4), sysfs) == 2


def test_a_large_machine_costs_two_reads_for_each_core(tmp_path, monkeypatch):
    sysfs = machine(tmp_path, [f"{core},{core + 128}" for core in range(128)] * 2, [1024] * 256)
    reads, read = [], cores._read
    monkeypatch.setattr(cores, "_read", lambda path: reads.append(path) or read(path))
    assert (cores.count(range(256), sysfs), len(reads)) == (128, 2 * 128)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity masks and cgroups")
@pytest.mark.parametrize(("quotas", "expected"), [([], 3), ([4], 3), ([8, 2], 2)])
def test_the_default_is_within_the_mask_and_the_quota(tmp_path, monkeypatch, quotas, expected):
    sysfs, count = machine(tmp_path, APART), cores.count
    monkeypatch.setattr(cores, "count", lambda cpus: count(cpus, sysfs))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 4, 5})
    monkeypatch.setattr(cgroups, "quotas", lambda: quotas)
    assert cpu.default_threads() == expected
