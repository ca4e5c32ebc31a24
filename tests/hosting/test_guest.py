"""A model inside another's process: forks, threads, signals and exit."""

import gc
import inspect
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, zip_longest
from pathlib import Path

import pytest

import gpt2asm
from gpt2asm._engine import pool
from gpt2asm._formats.tokenizer.byte_bpe import ByteBPE
from support import tiny
from support.guest import IDS, holds_in_a_child, outcome, outcomes, run_script
from support.systems import needs_fork, needs_signals

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's /proc")


@pytest.fixture
def shared(checkpoint):
    with gpt2asm.load(checkpoint, threads=3) as model:
        yield model


@contextmanager
def alarm(handler, seconds):
    before = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def in_mid_call(model, action):
    """Run `action` inside a call, where a signal handler or a finaliser might run."""
    model._engine().runtime.in_turn(action)


@contextmanager
def held_elsewhere(hold):
    """Keep another thread inside `hold`, which is given a function to wait in."""
    inside, leave = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as executor:
        call = executor.submit(hold, lambda: (inside.set(), leave.wait()))
        try:
            assert inside.wait(60)
            yield
        finally:
            leave.set()
        call.result()


@needs_fork
@pytest.mark.one_cpu
def test_a_fork_in_mid_call_leaves_both_sides_working(shared):
    wanted, whole = outcome(shared, 0), list(shared.stream("a", seed=1, max_tokens=5))
    stream = shared.stream("a", seed=1, max_tokens=5)
    first = next(stream)
    shared._engine().runtime.pool._foreground = (
        1  # qemu aborts if the child of a threaded process starts a thread
    )

    def works():
        same = outcome(shared, 0) == wanted and [first, *stream] == whole
        shared.close()
        return same

    with held_elsewhere(lambda wait: in_mid_call(shared, wait)):
        assert holds_in_a_child(works)
        assert holds_in_a_child(lambda: shared.close() is None)
    assert works()


@linux
@pytest.mark.portable
def test_a_child_and_a_grandchild_get_workers_of_their_own(shared):
    wanted = outcomes(shared)

    def works():
        return outcomes(shared) == wanted and len(list(Path("/proc/self/task").iterdir())) == 3

    assert holds_in_a_child(lambda: works() and holds_in_a_child(works))


@needs_fork
@pytest.mark.portable
def test_a_fork_during_the_tokenizers_first_use(shared):
    def hold(wait):
        with getattr(ByteBPE._encoding, "lock", threading.Lock()):
            wait()

    with held_elsewhere(hold):
        assert holds_in_a_child(lambda: shared.encode("\n") == [10])


@pytest.mark.portable
@pytest.mark.parametrize("daemons", [0, 2])
def test_exit_is_clean_with_models_open(checkpoint, daemons):
    script = """
import sys, threading, gpt2asm
gpt2asm.load(sys.argv[1], threads=2).close()
model, busy = gpt2asm.load(sys.argv[1], threads=3), threading.Semaphore(0)
def work():
    while True:
        model.logits(range(64))
        busy.release()
stream = model.stream(seed=1)
next(stream)
for _ in range(int(sys.argv[2])):
    threading.Thread(target=work, daemon=True).start()
    busy.acquire()
print("done")
"""
    assert run_script(script, checkpoint, daemons) == "done\n"


@pytest.mark.portable
def test_threads_and_interleaved_streams_give_the_serial_results(shared):
    wanted = outcomes(shared)
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(outcomes, [shared] * 16)) == [wanted] * 16
    apart = [list(shared.stream(seed=seed, max_tokens=20)) for seed in range(3)]
    together = zip_longest(*(shared.stream(seed=seed, max_tokens=20) for seed in range(3)))
    assert list(together) == list(zip_longest(*apart))


@pytest.mark.portable
def test_close_waits_for_a_call_and_then_every_use_is_an_error(shared):
    stream = shared.stream(seed=1, stop_at_eot=False)
    next(stream)
    closer = threading.Thread(target=shared.close)
    with held_elsewhere(lambda wait: in_mid_call(shared, wait)):
        closer.start()
        closer.join(0.1)
        assert closer.is_alive()
    closer.join()
    for use in [lambda: list(stream), *(lambda kind=kind: outcome(shared, kind) for kind in range(5))]:
        with pytest.raises(gpt2asm.Error, match="closed"):
            use()


@pytest.mark.portable
@pytest.mark.parametrize("use", [lambda model: model.logits(IDS), lambda model: model.close()])
def test_re_entry_is_an_error_that_harms_nothing(shared, use):
    wanted = outcomes(shared)
    with pytest.raises(gpt2asm.Error, match="already in a call"):
        in_mid_call(shared, lambda: use(shared))
    assert outcomes(shared) == wanted


@needs_signals
@pytest.mark.portable
def test_ctrl_c_interrupts_a_long_pass(tmp_path):
    weights = tiny.random_weights(context_length=4096, n_embd=128, n_head=32, n_layer=4)
    with gpt2asm.load(tiny.write_llmc(tmp_path / "long.bin", weights), threads=2) as model:
        wanted, state = outcome(model, 0), model._engine().runtime.pool.state
        finished, due = state.step, []

        def interrupt(*_):
            if state.step != finished:  # a pass that never pauses is never interrupted
                raise KeyboardInterrupt
            due.append(time.monotonic() + 0.01)
            signal.setitimer(signal.ITIMER_REAL, 0.01)

        due.append(time.monotonic() + 0.01)
        with pytest.raises(KeyboardInterrupt), alarm(interrupt, 0.01):
            model.logits([1] * 4096)
        assert time.monotonic() - due[-1] < 10 * 0.2
        assert outcome(model, 0) == wanted


@pytest.mark.portable
@pytest.mark.parametrize("kind", range(5))
def test_ctrl_c_at_a_call_or_a_return_spoils_nothing(checkpoint, kind, request):
    """These are the places at which Python runs a signal handler."""

    def strike(frame, event, _):
        generator = frame.f_code.co_flags & inspect.CO_GENERATOR  # its finaliser would drop the interrupt
        if event in ("call", "c_return") and not generator and next(events) == place:
            raise KeyboardInterrupt

    with gpt2asm.load(checkpoint, threads=1) as model:
        wanted = outcome(model, kind)
        gc.disable()  # an interrupt in a finaliser or a hook of the collector would be dropped
        request.addfinalizer(gc.enable)
        request.addfinalizer(lambda: sys.setprofile(None))
        for place in count(0, 1 if kind == 0 else 7):
            events = count()
            try:
                sys.setprofile(strike)
                outcome(model, kind)
                sys.setprofile(None)
            except KeyboardInterrupt:
                assert outcome(model, kind) == wanted
            else:
                assert next(events) <= place  # the call ended before the strike, and did not swallow it
                break
    assert place > 20


@linux
@pytest.mark.one_cpu
def test_workers_block_asynchronous_signals_but_no_faults():
    mask, others = signal.pthread_sigmask(signal.SIG_BLOCK, ()), set(Path("/proc/self/task").iterdir())
    workers = pool.Pool(3, 16)
    while workers.state.sleepers < 2:  # a new thread blocks everything until it has started
        time.sleep(0.01)
    tasks = set(Path("/proc/self/task").iterdir()) - others
    masks = [int((task / "status").read_text().split("SigBlk:")[1].split()[0], 16) for task in tasks]
    workers.close()
    assert len(masks) == 2
    for bits in masks:
        blocked = {number.name for number in signal.Signals if bits >> (number - 1) & 1}
        assert blocked >= {"SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGCHLD", "SIGUSR1", "SIGPROF"}
        assert not blocked & {"SIGILL", "SIGBUS", "SIGSEGV", "SIGFPE"}
    assert signal.pthread_sigmask(signal.SIG_BLOCK, ()) == mask
