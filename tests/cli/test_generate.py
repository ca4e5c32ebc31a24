"""Where `generate` finds its prompt, and how it prints several texts."""

import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("saved", [b"a\nb", b"a\nb\n", b"\xef\xbb\xbfa\r\nb\r\n"])
def test_a_prompt_file_as_editors_save_it(invoke, model, saved):
    Path("prompt.txt").write_bytes(saved)
    found = json.loads(invoke("generate --prompt-file prompt.txt --seed 1 -n 9 --json").out)
    assert found == asdict(model.generate("a\nb", seed=1, max_tokens=9, logprobs=True))


@pytest.mark.parametrize("saved", ["caf\u00e9".encode("cp1252"), "cafe".encode("utf-16-le")])
def test_a_prompt_file_that_is_not_utf8(invoke, saved):
    Path("prompt.txt").write_bytes(saved)
    assert "prompt.txt: the prompt is not UTF-8" in invoke("generate --prompt-file prompt.txt", 1).err


def test_samples_take_every_sampling_option(invoke, model):
    line = (
        "generate a --samples 3 --seed 4 -n 20 --min-p .01 --repetition-penalty 1.2 --no-repeat-ngram-size 2"
    )
    options = {"min_p": 0.01, "repetition_penalty": 1.2, "no_repeat_ngram_size": 2, "banned": ["e", "t"]}
    texts = [model.generate("a", seed=seed, max_tokens=20, **options).text for seed in (4, 5, 6)]
    printed = invoke(f"{line} --banned e --banned t")
    assert printed.out == "".join(f"{text}\n" for text in texts)
    assert "--- seed 6, " in printed.err
    rows = invoke(f"{line} --banned e --banned t --json --draft int8 --pr fp32").out.split("\n")[:-1]
    assert [json.loads(row)["text"] for row in rows] == texts
    assert "neither --samples" in invoke(f"{line} --llmc", 1).err


def test_a_pipe_is_read_only_on_request(checkpoint, model):
    def generate(*options):
        command = [sys.executable, "-m", "gpt2asm", "generate", "-m", checkpoint, "--seed=1", "--json", "-n5"]
        done = subprocess.run([*command, *options], input="a ", capture_output=True, text=True, check=True)
        return json.loads(done.stdout)["tokens"], done.stderr

    for options, prompt, advice in (
        ([], "", "--prompt-file -"),
        (["--prompt-file=-"], "a ", "ends in a space"),
    ):
        tokens, notes = generate(*options)
        assert tokens == model.generate(prompt, seed=1, max_tokens=5).tokens
        assert (notes.count(advice), notes.count("gpt2asm:")) == (1, 1)
