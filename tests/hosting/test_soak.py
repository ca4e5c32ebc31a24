"""Mixed calls from eight threads, with forks and interrupts. GPT2A_TEST_SOAK sets how many."""

import ctypes
import gc
import mmap
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import gpt2asm
from support.guest import holds_in_a_child, outcome

pytestmark = [pytest.mark.portable, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]

CALLS = int(os.environ.get("GPT2A_TEST_SOAK", "2000"))
CASES = [(kind, seed) for kind in range(5) for seed in range(8)]
THREADS = 8


def footprint():
    """Resident bytes, threads and open files."""
    gc.collect()
    time.sleep(0.5)  # a joined thread is listed for a moment longer
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return resident, *(len(list(Path("/proc/self", name).iterdir())) for name in ("task", "fd"))


def soak(model, wanted, calls):
    """Share the calls among the threads, while this one makes more, and is interrupted, and forks."""
    armed, forks, interrupts, choices = False, 0, 0, random.Random(calls)

    def right(case):
        return outcome(model, *case) == wanted[case]

    def work(seed):
        choose = random.Random(seed).choice
        return all(right(choose(CASES)) for _ in range(calls // THREADS))

    def interrupt(*_):
        if armed:
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    with ThreadPoolExecutor(THREADS) as executor:
        jobs = [executor.submit(work, seed) for seed in range(THREADS)]
        while not (interrupts and all(job.done() for job in jobs)):
            if interrupts >= 20 * forks:
                assert holds_in_a_child(lambda: all(map(right, CASES[::8])))
                forks += 1
            case, delay = choices.choice(CASES), 10 ** choices.uniform(-5, -1.5)
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, delay)
                same = right(case)
                armed = False
                assert same
            except KeyboardInterrupt:
                interrupts += 1
            finally:
                armed = False
                signal.setitimer(signal.ITIMER_REAL, 0)
    assert all(job.result() for job in jobs)
    return forks, interrupts


@pytest.fixture
def small_pages():
    """One transparent huge page in the heap would look like a leak."""
    prctl, no_huge_pages = ctypes.CDLL(None).prctl, 41  # PR_SET_THP_DISABLE
    prctl(no_huge_pages, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    yield
    prctl(no_huge_pages, *map(ctypes.c_ulong, (0, 0, 0, 0)))


# Python reports and drops an interrupt that lands in a finaliser.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.usefixtures("small_pages")
def test_soak(checkpoint, request):
    request.addfinalizer(partial(signal.signal, signal.SIGALRM, signal.getsignal(signal.SIGALRM)))
    with gpt2asm.load(checkpoint, threads=2) as model:
        wanted = {case: outcome(model, *case) for case in CASES}
        soak(model, wanted, 400)
        resident, *counts = footprint()
        forks, interrupts = soak(model, wanted, CALLS)
        resident_after, *counts_after = footprint()
    print(f"{CALLS} calls, {forks} forks, {interrupts} interrupts, {resident_after - resident} more bytes")
    assert all(after <= before for after, before in zip(counts_after, counts, strict=True))
    assert resident_after - resident < 2**21
