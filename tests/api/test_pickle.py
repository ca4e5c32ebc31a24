"""A Model pickles as the arguments of load."""

import dataclasses
import multiprocessing
import pickle
import shutil
import typing
from concurrent.futures import ProcessPoolExecutor

import pytest

import gpt2asm

pytestmark = pytest.mark.portable


def test_a_spawned_process_gives_the_same_bits(model):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        score = pool.submit(model.score, "the cat").result()
    expected = model.score("the cat")
    assert (score.logprobs.tobytes(), score.words) == (expected.logprobs.tobytes(), expected.words)


def test_a_pickle_is_small_and_works_from_another_folder(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(checkpoint, "model.bin")
    shutil.copy(checkpoint.with_name("gpt2_tokenizer.bin"), "words.bin")
    (tmp_path / "sample.txt").write_text("the cat sat on the mat. " * 200)
    with gpt2asm.load(
        "model.bin", tokenizer="words.bin", precision="int8", calibration="sample.txt"
    ) as model:
        monkeypatch.chdir(checkpoint.parent)
        data = pickle.dumps(model)
        with pickle.loads(data) as copy:
            assert copy.score("the cat").logprob == model.score("the cat").logprob
    assert len(data) < 1000


def test_defaults_are_those_of_the_receiver(checkpoint, monkeypatch):
    with gpt2asm.load(checkpoint, threads=1) as model:
        data = pickle.dumps(model)
    monkeypatch.setenv("GPT2A_PRECISION", "fp16")
    monkeypatch.setenv("GPT2A_THREADS", "2")
    with pickle.loads(data) as copy:
        assert (copy.precision, copy.threads) == ("fp16", 1)


def test_a_pickle_names_no_private_module(model):
    score = model.score("the cat")
    for value in model, score, model.generate(max_tokens=2), model.config:
        assert b"gpt2asm._" not in pickle.dumps(value)
    copy = pickle.loads(pickle.dumps(score))
    assert (copy.words, copy.spans.tolist()) == (score.words, score.spans.tolist())


@pytest.mark.parametrize("kind", [gpt2asm.Score, gpt2asm.Word, gpt2asm.Generation, gpt2asm.Config])
def test_the_public_classes_keep_their_type_hints(kind):
    assert {field.name for field in dataclasses.fields(kind)} <= set(typing.get_type_hints(kind))
