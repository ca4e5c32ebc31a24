"""What a program can see of gpt2asm, through its public names and its command alone.

To pin a release, install it and run this module from tests/, giving the folder to fill:

    python -m released.observe released/COMMIT
"""

import dataclasses
import hashlib
import inspect
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import gpt2asm

COMMANDS = ["generate", "score", "eval", "convert", "bench", "check", "cache", "info"]
PRECISIONS = ["fp32", "fp16", "int8"]
TEXT = "The café closed, didn't it?"
SAMPLING = {
    "plain": {},
    "greedy": {"temperature": 0},
    "top-k": {"temperature": 0.8, "top_k": 40},
    "top-p": {"top_p": 0.9},
    "both": {"temperature": 1.3, "top_k": 100, "top_p": 0.8},
    "stop": {"stop": ["e ", "s"]},
}


def command(*arguments, stdin="", **variables):
    line = [sys.executable, "-m", "gpt2asm", *map(str, arguments)]
    return subprocess.run(
        line, input=stdin, capture_output=True, encoding="utf-8", env=os.environ | variables
    )


def parameters(function):
    """Each parameter's name, kind and default."""
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def signatures():
    """Those of every public function, method and dataclass."""
    found = {"load": parameters(gpt2asm.load)}
    for name in gpt2asm.__all__:
        if inspect.isclass(kind := getattr(gpt2asm, name)):
            if dataclasses.is_dataclass(kind):
                found[name] = parameters(kind)
            for member, value in vars(kind).items():
                if inspect.isfunction(value) and not member.startswith("_"):
                    found[f"{name}.{member}"] = parameters(value)
    return found


def names():
    """The public names, and the properties of the public classes."""
    properties = [
        f"{name}.{member}"
        for name in gpt2asm.__all__
        for member, value in inspect.getmembers(getattr(gpt2asm, name))
        if isinstance(value, property)
    ]
    return [*gpt2asm.__all__, *properties]


def flags(name):
    """The flags in a command's help, and each choice that one has, as `--by=word`."""
    options = re.findall(r"^  (-.*?)(?:  |$)", command(name, "--help").stdout, re.MULTILINE)
    found = set()
    for option in options:
        found.update(re.findall(r"(?<![\w-])--?[a-z][\w-]*", option))
        for flag, choices in re.findall(r"(--[\w-]+) \{(.*?)\}", option):
            found.update(f"{flag}={choice}" for choice in choices.split(","))
    return sorted(found)


def seeded(model):
    """What each way of sampling writes."""
    runs = {name: model.generate("Once", max_tokens=12, seed=7, **each) for name, each in SAMPLING.items()}
    return {name: [run.text, run.tokens, run.finish_reason] for name, run in runs.items()}


def pass_hash(model):
    """The hash of the logits of a 64-token pass."""
    ids = [(787 * place + 11) % model.config.vocab_size for place in range(64)]
    return hashlib.sha256(model.logits(ids).tobytes()).hexdigest()[:32]


def wide_backend():
    """A backend whose fp16 has fp32 sums. Every CPU has one, and all give the same bits."""
    backends = re.search(r"^backends +(.*)", command("info").stdout, re.MULTILINE)[1].split()
    return "neon" if "neon" in backends else "avx2"


def objects(model):
    """One of each class that users may have pickled."""
    return {
        "Model": model,
        "Score": model.score(TEXT, eos=True),
        "Generation": model.generate("Once", max_tokens=5, seed=7),
        "Config": model.config,
    }


def record(folder):
    facts = {"names": names(), "signatures": signatures(), "flags": {name: flags(name) for name in COMMANDS}}
    facts |= {"hashes": {}, "seeded": {}}
    folder.mkdir()
    for precision in PRECISIONS:
        with gpt2asm.load("gpt2", precision=precision, backend=wide_backend()) as model:
            facts["hashes"][precision], facts["seeded"][precision] = pass_hash(model), seeded(model)
    with gpt2asm.load("gpt2") as model:
        for name, value in objects(model).items():
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))
    text = json.dumps(facts, indent=1)
    innermost_lists = re.compile(r'\[(?:"(?:[^"\\]|\\.)*"|[^][{"])*\](?=,?\n)')
    text = innermost_lists.sub(lambda match: json.dumps(json.loads(match[0])), text)
    (folder / "facts.json").write_text(text + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
