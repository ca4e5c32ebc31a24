"""What the tests of life inside another's process share."""

import os
import signal
import subprocess
import sys
import traceback
import warnings

IDS = list(range(3, 43))


def outcome(model, kind, seed=0):
    """The result of one of five kinds of call, in a form that is equal only if every bit is."""
    ids = IDS[seed : 2 * seed + 4]
    if kind == 0:
        return model.logits(ids).tobytes()
    if kind == 1:
        scores = [model.score("the hello thing " + "at " * seed), *model.score_many([ids, "on a"])]
        # No dataclass's repr: an interrupt can leave its recursion guard set for good.
        words = [vars(word) for score in scores for word in score.words or ()]
        return repr([words, *((s.logprobs.tobytes(), s.logprob, s.loss, s.perplexity) for s in scores)])
    if kind == 2:
        return model.generate(ids, max_tokens=4, seed=seed, temperature=0.7, top_p=0.9).tokens
    if kind == 3:
        return [each.tokens for each in model.generate_many([ids, ids[:2]], max_tokens=3, seed=seed)]
    return list(model.stream(ids, max_tokens=4, seed=seed, temperature=1.3, top_k=20))


def outcomes(model):
    return [outcome(model, kind, seed) for kind in range(5) for seed in range(2)]


def holds_in_a_child(check):
    """Fork, and return whether `check` is true there. A child that hangs is ended by an alarm."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forking with threads
        child = os.fork()
    if not child:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            status = 0 if check() else 1
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def run_script(script, *arguments):
    """The output of a new interpreter, which must end well and complain of nothing."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout
