"""`attention="int8"`: how it is chosen, and that a token's bits depend only on the tokens before it."""

import functools
import json
import pickle

import numpy as np
import pytest

import gpt2asm
from gpt2asm._cli import main
from gpt2asm._engine import Piece
from support import tiny

IDS = [(37 * place + 11) % 300 for place in range(150)]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """A model whose context has more than two blocks of keys."""
    folder = tmp_path_factory.mktemp("bytes")
    path = tiny.write_llmc(folder / "a.bin", tiny.random_weights(context_length=150))
    calibration = tiny.write_tokens(folder / "ids.bin", range(256))
    return functools.partial(gpt2asm.load, path, precision="int8", calibration=calibration)


@pytest.fixture(scope="module")
def rounded(load, backend):
    with load(attention="int8", backend=backend, threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def whole(rounded):
    return rounded.logits(IDS)


def test_it_is_near_plain_int8(load, whole):
    with load() as plain:
        assert 0 < abs(plain.logits(IDS) - whole).max() < 0.1 * abs(whole).max()


def test_threads_change_no_bit(load, backend, whole):
    with load(attention="int8", backend=backend, threads=3) as model:
        assert np.array_equal(model.logits(IDS), whole)


def test_the_cache_and_chunks_change_no_bit(rounded, whole):
    engine, done = rounded._engine(), 0
    cache = engine.new_cache(len(IDS))
    engine.logits([Piece(IDS[::-1])], [], cache)  # What an earlier text left must not matter.
    for size in 1, 2, 59, 1, 1, 1, 62, 23:
        found = engine.logits([Piece(IDS[done : done + size], cached=done)], range(size), cache)
        assert np.array_equal(found, whole[done : done + size])
        done += size


def test_a_shared_context_changes_no_bit(rounded):
    pairs = [(IDS[:length], IDS[start:][:12]) for length in (17, 63, 66) for start in (100, 120)]
    together = rounded.score_many(pairs)
    for (context, text), score in zip(pairs, together, strict=True):
        assert np.array_equal(score.logprobs, rounded.score(text, context=context).logprobs)


def test_a_shared_start_changes_no_token(rounded):
    prompts, options = [IDS[:59], IDS[:62], IDS[:70]], {"max_tokens": 10, "logprobs": True}
    together = rounded.generate_many(prompts, seed=1, **options)
    assert together == [
        rounded.generate(prompt, seed=each.seed, **options)
        for prompt, each in zip(prompts, together, strict=True)
    ]


@pytest.mark.portable
@pytest.mark.parametrize(("size", "heads"), [(1, 40), (80, 2), (130, 1)])
def test_heads_that_do_not_fill_their_rotations(backend, tmp_path, size, heads):
    weights = tiny.random_weights(context_length=70, n_layer=1, n_head=heads, n_embd=size * heads, n_inner=16)
    path = tiny.write_huggingface(tmp_path / "model", weights)
    calibration = tiny.write_tokens(tmp_path / "ids.bin", range(256))
    load = functools.partial(gpt2asm.load, path, precision="int8", calibration=calibration, backend=backend)
    with load() as plain, load(attention="int8") as model:
        wanted = plain.logits(IDS[:70])
        assert 0 < abs(model.logits(IDS[:70]) - wanted).max() < 0.05 * abs(wanted).max()
        pairs = [(IDS[:length], IDS[start:][:7]) for length in (17, 62) for start in (100, 120)]
        for (context, text), score in zip(pairs, model.score_many(pairs), strict=True):
            assert np.array_equal(score.logprobs, model.score(text, context=context).logprobs)


@pytest.mark.portable
def test_predictions_and_hidden_states_use_it(load, rounded, whole):
    assert rounded.predict(IDS[:99], top_k=1, bos=False)[0].token == whole[98].argmax()
    states = rounded.hidden_states(IDS)
    assert np.array_equal(rounded.hidden_states(IDS[:65]), states[:, :65])
    with load() as plain:
        assert 0 < abs(plain.hidden_states(IDS) - states).max() < 0.1 * abs(states).max()


@pytest.mark.portable
def test_a_pickle_keeps_it(rounded, whole):
    with pickle.loads(pickle.dumps(rounded)) as again:
        assert again.attention == "int8"
        assert ": int8, int8 attention, " in repr(again)
        assert np.array_equal(again.logits(IDS), whole)


@pytest.mark.portable
def test_the_variable_applies_to_int8_alone(checkpoint, monkeypatch):
    monkeypatch.setenv("GPT2A_ATTENTION", "int8")
    for options, wanted in (
        ({"precision": "int8"}, "int8"),
        ({"precision": "int8", "attention": "fp32"}, "fp32"),
        ({"draft": "int8"}, "fp32"),
    ):
        with gpt2asm.load(checkpoint, **options) as model:
            assert model.attention == wanted


@pytest.mark.portable
def test_what_is_refused(checkpoint):
    with pytest.raises(gpt2asm.Error, match="needs the precision to be int8, but it is fp32"):
        gpt2asm.load(checkpoint, attention="int8")
    with pytest.raises(gpt2asm.Error, match='"fp32" or "int8"'):
        gpt2asm.load(checkpoint, precision="int8", attention="fp16")


@pytest.mark.portable
def test_the_command_takes_it(checkpoint, capsys):
    options = ["-m", str(checkpoint), "--precision", "int8", "--attention", "int8", "--format", "jsonl"]
    assert main(["score", "--text", "one text", *options]) == 0
    with gpt2asm.load(checkpoint, precision="int8", attention="int8") as model:
        wanted = model.score("one text").logprob
    assert json.loads(capsys.readouterr().out)["logprob"] == pytest.approx(wanted, rel=1e-6)


@pytest.mark.portable
def test_eval_names_it_unless_it_is_the_default(checkpoint, tmp_path, capsys):
    ids = str(tiny.write_tokens(tmp_path / "ids.bin", range(299)))
    line = ["eval", ids, "-m", str(checkpoint), "--precision", "int8", "--samples", "1", "--json"]
    for flags, wanted in ([], None), (["--attention", "int8"], "int8"):
        assert main(line + flags) == 0
        assert json.loads(capsys.readouterr().out).get("attention") == wanted
