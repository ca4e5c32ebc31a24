"""A program written against a release keeps working, with the same bits, and what it pickled still loads."""

import dataclasses
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gpt2asm
from released import observe
from released.observe import command
from support import tiny
from support.systems import needs_fifos

pytestmark = pytest.mark.portable

RELEASE = Path(__file__).with_name("28b906c")
FACTS = json.loads((RELEASE / "facts.json").read_text())
COLUMNS = {
    "text": "id,text,logprob,loss,perplexity,n_tokens",
    "word": "text_number,id,word,start,end,logprob",
    "token": "text_number,id,token,token_id,logprob",
}
TINY_TOKENS = {
    "plain": [270, 265, 63, 62, 84, 84, 183, 75, 84, 84, 84, 84],
    "greedy": [270, 84, 84, 84, 84, 84, 84, 84, 84, 84, 84, 84],
    "top-k": [270, 265, 63, 63, 63, 63, 168, 168, 168, 232, 173, 183],
    "top-p": [270, 265, 63, 63, 63, 63, 232, 84, 84, 84, 84, 84],
    "both": [270, 265, 50, 50, 84, 84, 232, 84, 84, 225, 205, 236],
    "stop": [270, 265, 63, 62, 84, 84, 183, 75, 84, 84, 84, 84],
}


def unpickle(name):
    return pickle.loads((RELEASE / f"{name}.pickle").read_bytes())


def test_every_name_remains():
    assert set(FACTS["names"]) <= set(observe.names())


@pytest.mark.parametrize("name", FACTS["signatures"])
def test_a_signature_gains_only_optional_keywords(name):
    released, now = FACTS["signatures"][name], observe.signatures()[name]
    assert [parameter for parameter in now if parameter in released] == released
    added = [parameter for parameter in now if parameter not in released]
    assert all(kind == "KEYWORD_ONLY" and default is not None for _, kind, default in added)


def test_a_word_keeps_exactly_its_fields():
    assert observe.signatures()["Word"] == FACTS["signatures"]["Word"]


@pytest.mark.parametrize("name", FACTS["flags"])
def test_every_flag_remains(name):
    assert set(FACTS["flags"][name]) <= set(observe.flags(name))


def test_the_variables_set_the_defaults(checkpoint, tmp_path, monkeypatch, capsys):
    backend = observe.wide_backend()
    values = {"PRECISION": "fp16", "THREADS": "3", "BACKEND": backend, "CACHE": tmp_path, "PROFILE": "1"}
    for name, value in values.items():
        monkeypatch.setenv(f"GPT2A_{name}", str(value))
    with gpt2asm.load(checkpoint) as model:
        assert (model.precision, model.threads, model.backend) == ("fp16", 3, backend)
        model.logits([1])
    assert "attention" in capsys.readouterr().err
    assert list(tmp_path.iterdir())


@pytest.mark.parametrize("variable", ["GPT2A_AMX_MIX", "GPT2A_AMX_E"])
def test_the_variables_of_amx_are_read(checkpoint, monkeypatch, variable):
    monkeypatch.setenv(variable, "101")
    with pytest.raises(gpt2asm.Error, match=variable):
        gpt2asm.load(checkpoint, precision="amx16")


def test_errors_keep_their_built_in_bases(model, tmp_path):
    with pytest.raises(OSError, match="absent") as missing:
        gpt2asm.load(tmp_path / "absent")
    with pytest.raises(ValueError, match=r"^texts\[1\]: ") as wrong:
        list(model.score_many([[1], [-1]]))
    assert isinstance(missing.value, gpt2asm.Error)
    assert isinstance(wrong.value, gpt2asm.Error)


def test_exit_statuses(checkpoint, tmp_path):
    assert command("generate", "-m", checkpoint, "-n", 1).returncode == 0
    assert command("generate", "-m", tmp_path / "absent").returncode == 1
    assert command("generate", "--absent").returncode == 2


@needs_fifos
def test_the_exit_status_after_ctrl_c(checkpoint, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    line = [sys.executable, "-m", "gpt2asm", "score", pipe, "-m", checkpoint]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  # a parent may ignore it
    with subprocess.Popen(line, preexec_fn=restore) as process, pipe.open("w"):  # this waits for the reader
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


@pytest.mark.parametrize("by", COLUMNS)
def test_the_columns_of_score(checkpoint, by):
    options = ["score", "-m", checkpoint, "--input-format", "csv", "--by", by, "--format"]
    table, lines, csv = (
        command(*options, each, stdin="id,text\n1,a\n") for each in ("table", "jsonl", "csv")
    )
    assert csv.stdout.splitlines()[0] == COLUMNS[by]
    assert table.stdout.splitlines()[0].split() == list(json.loads(lines.stdout)) == COLUMNS[by].split(",")


def test_the_keys_of_eval(checkpoint, tmp_path):
    done = command("eval", tiny.write_tokens(tmp_path / "ids.bin", range(65)), "-m", checkpoint, "--json")
    assert list(json.loads(done.stdout)) == [
        "loss",
        "perplexity",
        "n_tokens",
        "samples",
        "length",
        "precision",
    ]


def test_a_tiny_models_seeded_tokens(model):
    assert {name: tokens for name, (_, tokens, _) in observe.seeded(model).items()} == TINY_TOKENS


@pytest.mark.real
@pytest.mark.parametrize("precision", observe.PRECISIONS)
def test_the_real_models_bits_and_seeded_text(precision):
    with gpt2asm.load("gpt2", precision=precision, backend=observe.wide_backend()) as model:
        assert observe.pass_hash(model) == FACTS["hashes"][precision]
        assert observe.seeded(model) == FACTS["seeded"][precision]


def test_pickled_results_load():
    score, generation, config = map(unpickle, ["Score", "Generation", "Config"])
    assert type(score) is gpt2asm.Score
    assert score.words[1] == gpt2asm.Word("café", 4, 8, float(score.logprobs[1]))
    assert dataclasses.replace(score).perplexity == score.perplexity
    assert generation == gpt2asm.Generation(generation.text, generation.tokens, 7, "length")
    assert config == gpt2asm.Config(50257, 1024, 12, 12, 768, 3072, 50256)


@pytest.mark.real
def test_a_pickled_model_loads_and_gives_the_pickled_results():
    with unpickle("Model") as model:
        now, score = observe.objects(model), unpickle("Score")
    assert (now["Generation"], now["Config"]) == (unpickle("Generation"), unpickle("Config"))
    assert now["Score"].logprobs.tobytes() == score.logprobs.tobytes()
    assert (now["Score"].tokens, now["Score"].top, now["Score"].words) == (
        score.tokens,
        score.top,
        score.words,
    )


def test_a_pickled_error_loads():
    error = pickle.loads(b"cgpt2asm._errors\nInputError\n(Vwrong\ntR.")
    assert isinstance(error, gpt2asm.Error)
    assert str(error) == "wrong"
