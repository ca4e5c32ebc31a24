"""Real signals at random moments. On Python 3.14 these find places that a profile hook does not."""

import random
import signal

import pytest

import gpt2asm
from gpt2asm._host.locks import Turns
from support.guest import outcome
from support.systems import needs_signals

# Python reports and drops an interrupt that lands in a finaliser.
pytestmark = [
    pytest.mark.portable,
    needs_signals,
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]


@pytest.fixture
def interrupt():
    """A function that repeats an action until Ctrl-C strikes, at a random moment within `seconds`."""
    moments, before = random.Random(0), signal.signal(signal.SIGALRM, signal.default_int_handler)

    def forever(action, seconds):
        while True:
            signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-6, seconds))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                action()
            for _ in range(10_000):  # The timer has run out. If nothing strikes here, it was dropped.
                pass

    def repeat(action, seconds):
        # The loop has a function of its own, since Python 3.13 can leave a backward jump outside a `try`.
        with pytest.raises(KeyboardInterrupt):
            forever(action, seconds)

    yield repeat
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def test_the_lock_is_free_after_every_interrupt(interrupt):
    turns = Turns()
    for _ in range(5000):
        interrupt(lambda: turns.take(int), 50e-6)
        assert turns.take(int) == 0


def test_a_model_works_after_each_of_a_thousand_interrupts(checkpoint, interrupt):
    with gpt2asm.load(checkpoint, threads=2) as model:
        wanted = [outcome(model, kind) for kind in range(5)]
        for kind in list(range(5)) * 200:
            interrupt(lambda kind=kind: outcome(model, kind), 1e-3)
            assert outcome(model, kind) == wanted[kind]
