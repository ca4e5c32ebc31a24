"""A huge text is tokenised in slices with the ids that it has whole, and scored in little memory."""

import random
import sys
import time

import pytest

import gpt2asm
from gpt2asm._formats.tokenizer import slicing
from support import tiny
from support.guest import run_script

pytestmark = pytest.mark.portable

PIECES = [
    *"aZ09'_.,!\"-\u00e9\u0301\u00bd\u96e8\u3002\uff0c\u2014\U0001f600\x1c\u00a0\u2028\r\n\t",
    "'s",
    "'ll",
    " ",
    "  ",
    "the",
]


def same_in_slices(model, monkeypatch):
    text = "".join(random.Random(0).choices(PIECES, k=30_000))
    whole = model.encode(text)
    monkeypatch.setattr(slicing, "_SLICE", 0)
    assert len(slicing.slices(text, "it")) > 5000
    assert model.encode(text) == whole


def test_slices_change_no_id(model, monkeypatch):
    same_in_slices(model, monkeypatch)


@pytest.mark.real
def test_slices_change_no_id_of_gpt2(monkeypatch):
    with gpt2asm.load("gpt2") as model:
        same_in_slices(model, monkeypatch)


@pytest.mark.parametrize("run", ["a", "7", "\u96e8", "=-", "\U0001f600"])
def test_an_endless_word_is_refused_at_once(model, run):
    text, began = "So " + run * (9_000_000 // len(run)), time.monotonic()
    with pytest.raises(gpt2asm.Error, match="more than 1,000,000 characters in a row with no break"):
        model.score(text)
    assert time.monotonic() - began < 10 * 1


@pytest.mark.parametrize("phrase", ["\u4eca\u5929\u7684\u96e8\u5f88\u5927\u3002", "a=f(b);", "c0ffee"])
def test_text_without_spaces_is_not_one_word(model, phrase):
    text = phrase * (1_200_000 // len(phrase))
    assert model.decode(model.encode(text)) == text


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_long_text_needs_few_bytes_for_each_character(tmp_path):
    script = """
import random, sys, gpt2asm
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
with gpt2asm.load(sys.argv[1], threads=1) as model:
    text = random.Random(0).randbytes(250_000).hex(" ", 3)
    model.score(text[:5000])
    before = peak()
    assert model.score(text, stride=64).perplexity > 1
    print((peak() - before) / len(text))
"""
    tiny.write_tokenizer(tmp_path / "gpt2_tokenizer.bin", 300)
    path = tiny.write_llmc(tmp_path / "model.bin", tiny.random_weights(n_layer=1, n_embd=8))
    assert float(run_script(script, path)) < 40
