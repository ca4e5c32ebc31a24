"""A run that was killed, or met a full disk, goes on to the rows of an unbroken one."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from filelock import FileLock

from gpt2asm._cli import main
from gpt2asm._cli import run as runs
from support import tiny
from support.compressed import COMPRESSIONS, content, save
from support.guest import holds_in_a_child
from support.systems import link, needs_fork, needs_limits, needs_sh, resource

pytestmark = pytest.mark.portable

KILLS = int(os.environ.get("GPT2A_TEST_KILLS", "3"))  # for each format and compression
JOURNAL = Path(".out.jsonl.resume")


@pytest.fixture(autouse=True)
def corpus(invoke, monkeypatch):
    """A file of each format, with some bad rows. Checkpoints are made to come often."""
    monkeypatch.setattr(runs, "_CHECKPOINT_SECONDS", (0.01, 0.01))
    draw = random.Random(0)
    texts = [" ".join(draw.choices(["the", "cat", "on", "hill"], k=12)) for _ in range(300)]
    bad = [n % 37 == 5 for n in range(300)]
    rows = {
        "jsonl": ["{" if bad[n] else json.dumps({"n": n, "text": text}) for n, text in enumerate(texts)],
        "csv": ["n,text", *(f'"{n}\n",{text}' + ",x" * bad[n] for n, text in enumerate(texts))],
        "tsv": ["n\ttext", *(f"{n}\t{text}" + "\tx" * bad[n] for n, text in enumerate(texts))],
    }
    for form, lines in rows.items():
        save(f"in.{form}", "\n".join(lines).encode() + b"\n")


def job(command, form, ending):
    """A command line, and the files that it writes."""
    names = [f"out.{form}{ending}", f"rest.{form}{ending}"][: 1 + (command == "filter")]
    extra = f"--max-perplexity 1500 --rejected {names[-1]}" if command == "filter" else "--by word"
    return f"{command} in.{form} -o {names[0]} {extra} --on-error skip --threads 1", names


def unbroken(invoke, line, names):
    """What a run writes and reports, and the seconds that it takes. Its files are removed."""
    began = time.monotonic()
    report = invoke(line).err.splitlines()[-3:-1]
    seconds, wanted = time.monotonic() - began, [content(name) for name in names]
    assert all(len(each) > 1000 for each in wanted)
    assert not list(Path().glob(".*.resume"))
    for name in names:
        Path(name).unlink()
    return wanted, report, seconds


@needs_fork
@pytest.mark.parametrize("ending", COMPRESSIONS)
@pytest.mark.parametrize("form", ["jsonl", "csv", "tsv"])
def test_after_kills_at_random_moments(invoke, checkpoint, form, ending):
    moments = random.Random(form + ending)
    for command in "score", "filter":
        line, names = job(command, form, ending)
        wanted, report, seconds = unbroken(invoke, line, names)
        arguments, kills = [*line.split(), "-m", str(checkpoint), "--resume"], 0
        while kills < KILLS / 2:
            for name in names:
                Path(name).unlink(missing_ok=True)
            for _ in range(2):

                def killed(delay=moments.uniform(0.05, 0.8) * seconds, arguments=arguments):  # noqa: B008
                    threading.Timer(delay, os.kill, [os.getpid(), signal.SIGKILL]).start()
                    return main(arguments) == 0

                kills += not holds_in_a_child(killed)
            notes = invoke(f"{line} --resume").err.splitlines()
            assert [content(name) for name in names] == wanted
            assert set(report) <= set(notes)
        for path in [*map(Path, names), *Path().glob(".*.resume")]:
            path.unlink()


@needs_limits
@pytest.mark.parametrize("ending", COMPRESSIONS)
@pytest.mark.parametrize("form", ["jsonl", "csv", "tsv"])
def test_after_a_full_disk(invoke, checkpoint, form, ending):
    """A limit on the size of files fails a write part of the way through, as a full disk does."""
    line, names = job("score", form, ending)
    (wanted,), _, _ = unbroken(invoke, line, names)

    def fails():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_001, 20_001))
        return main([*line.split(), "-m", str(checkpoint)]) == 1

    assert holds_in_a_child(fails)
    if Path(names[0]).stat().st_size:
        assert wanted.startswith(so_far := content(names[0]))
        assert so_far.endswith((b"}\n", b"\r\n") if form != "tsv" else b"\n")
    invoke(f"{line} --resume")
    assert content(names[0]) == wanted


@pytest.fixture
def stopped(invoke, monkeypatch):
    """The command line of a run that has stopped at a bad row, with a checkpoint after every row."""
    monkeypatch.setattr(runs, "_CHECKPOINT_SECONDS", (0, 0))
    invoke(line := "score in.jsonl -o out.jsonl --stride 8", 1)
    monkeypatch.setattr(runs, "_CHECKPOINT_SECONDS", (9, 9))
    assert json.loads(JOURNAL.read_text())["summary"]["read"] == 5
    return f"{line} --on-error skip --resume"


def test_only_the_rest_is_scored_and_then_the_file_is_left_alone(invoke, stopped):
    def tokens(notes):
        return int(notes.splitlines()[-1].split()[0].replace(",", ""))

    first = sum(json.loads(row)["n_tokens"] for row in content("out.jsonl").splitlines())
    whole = invoke("score in.jsonl --format jsonl --stride 8 --on-error skip")
    assert tokens(invoke(stopped).err) == tokens(whole.err) - first
    assert content("out.jsonl").decode() == whole.out
    written = Path("out.jsonl").stat().st_mtime_ns
    assert "finished already" in invoke(stopped).err
    JOURNAL.unlink()
    assert "left alone" in invoke(stopped).err
    assert Path("out.jsonl").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ("--stride 9", "--stride was 8, and is now 9"),
        ("--context a", '--context was not given, and is now "a"'),
        ("--shard 1/2", '--shard was not given, and is now "1/2"'),
        ("--format csv", '--format was "jsonl", and is now "csv"'),
        ("--precision int8", 'the precision was "fp32", and is now "int8"'),
        ("--tokenizer words.bin", "the model or its tokenizer has changed"),
        (lambda: save("in.jsonl", content("in.jsonl")[:-1]), "in.jsonl has changed"),
        (lambda: save("out.jsonl", content("out.jsonl").upper()), "out.jsonl is not as that run left it"),
        (lambda: JOURNAL.write_text('{"version": 2}'), "has version 2"),
        (lambda: JOURNAL.write_text('{"version": 1, "marks"'), "is damaged"),
    ],
)
def test_a_difference_is_named(invoke, stopped, change, difference):
    tiny.write_tokenizer("words.bin", 299)
    option = change if isinstance(change, str) else change() and ""
    before = content("out.jsonl")
    assert difference in invoke(f"{stopped} {option or ''}", 1).err
    assert content("out.jsonl") == before


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [("fp32", "int8", 'was not given, and is now "int8"'), ("int8", "fp32", 'was "int8", and is now')],
)
def test_the_attention_may_not_change(invoke, monkeypatch, first, second, difference):
    """It is the model's attention that counts, whether a flag or the variable chose it."""
    tiny.write_tokens("ids.bin", range(256))
    monkeypatch.setattr(runs, "_CHECKPOINT_SECONDS", (0, 0))
    line = "score in.jsonl -o out.jsonl --precision int8 --calibration ids.bin"
    invoke(f"{line} --attention {first}", 1)
    monkeypatch.setattr(runs, "_CHECKPOINT_SECONDS", (9, 9))
    before, line = content("out.jsonl"), f"{line} --on-error skip --resume"
    assert f"--attention {difference}" in invoke(f"{line} --attention {second}", 1).err
    assert content("out.jsonl") == before
    monkeypatch.setenv("GPT2A_ATTENTION", first)
    invoke(line)
    assert content("out.jsonl").startswith(before)
    assert len(content("out.jsonl")) > len(before)


def test_a_journal_of_version_1_is_read(invoke, stopped):
    saved = json.loads(JOURNAL.read_text())
    assert list(saved) == ["version", "options", "inputs", "model", "marks", "summary", "header", "finished"]
    assert (saved["version"], list(saved["summary"])) == (1, ["read", "kept", "skipped", "losses"])
    assert saved["options"] == {"--stride": 8, "--format": "jsonl"}  # So a later option changes nothing here.


def test_two_runs_never_write_one_output(invoke, stopped):
    with FileLock(".out.jsonl.lock"):
        assert "another run" in invoke(stopped, 1).err


@pytest.mark.parametrize("line", ["in.jsonl", "in.jsonl -o a.html", "in.jsonl -o a.txt", "--text a -o a.csv"])
def test_what_cannot_be_resumed_is_refused_before_a_model_is_loaded(line, capsys):
    assert main(["score", *line.split(), "--resume", "-m", "absent.bin"]) == 1
    assert capsys.readouterr().err.startswith("gpt2asm: --resume ")
    assert len(list(Path().iterdir())) == 3


@pytest.mark.parametrize(
    "name", ["empty.jsonl", "empty.txt", "empty.csv.gz", "in.jsonl --field absent --on-error skip"]
)
def test_input_with_no_rows_replaces_no_rows(invoke, name):
    for empty in "empty.jsonl", "empty.txt", "empty.csv.gz":
        save(empty, b"")
    for command in "score", "filter":
        save("old.jsonl", b"old\n")
        assert "old.jsonl is left as it was" in invoke(f"{command} {name} -o old.jsonl", 1).err
        assert content("old.jsonl") == b"old\n"
        invoke(f"{command} {name} -o new-{command}.jsonl")


@pytest.mark.parametrize(
    "line", ["score in.jsonl --format csv -o", "filter in.jsonl --rejected", "predict a --format csv -o"]
)
def test_no_output_replaces_a_file_of_the_model(checkpoint, line, capsys):
    shutil.copytree(checkpoint.parent, "model")
    link(Path("link"), "model/gpt2_tokenizer.bin")
    for target in f"model/{checkpoint.name}", "link":
        before = content(target)
        assert main([*line.split(), target, "-m", f"model/{checkpoint.name}"]) == 1
        assert "one of the model's files" in capsys.readouterr().err
        assert content(target) == before


def test_the_two_outputs_are_two_files(invoke):
    assert (
        "both the kept and the rejected" in invoke("filter in.jsonl -o a.jsonl --rejected ./a.jsonl", 1).err
    )


def shell(checkpoint, line, **options):
    script = f'"$0" -m gpt2asm {line} -m "$1"'
    done = subprocess.run(
        ["sh", "-c", script, sys.executable, checkpoint], capture_output=True, text=True, **options
    )
    return done.returncode, done.stdout, done.stderr


@needs_sh
@pytest.mark.parametrize("line", ["score --text a", "generate -n 1"])
def test_a_closed_standard_output_is_one_line_of_error(checkpoint, line):
    assert shell(checkpoint, f"{line} >&-") == (
        1,
        "",
        "gpt2asm: cannot write standard output: it is closed\n",
    )


@needs_sh
@pytest.mark.parametrize("stderr", ["2>&-", "2</dev/null"])
def test_a_closed_standard_error_changes_no_result_or_status(checkpoint, stderr):
    status, out, _ = shell(checkpoint, f"score --text a --format jsonl {stderr}")
    assert (status, json.loads(out)["text"]) == (0, "a")
    assert shell(checkpoint, f"score --text a -o a.jsonl >&- {stderr}")[0] == 0
    assert content("a.jsonl").decode() == out
    assert shell(checkpoint, f"score absent.txt {stderr}")[:2] == (1, "")
    assert shell(checkpoint, f"score --absent {stderr}")[:2] == (2, "")


@needs_limits
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_behind_standard_output_leaves_whole_rows(invoke, checkpoint, monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5001, 5001))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    line = "score in.jsonl --format jsonl --on-error skip"
    whole = invoke(line).out
    assert shell(checkpoint, f"{line} > out.jsonl", preexec_fn=limit)[0] == 1
    assert whole.startswith(so_far := content("out.jsonl").decode())
    assert so_far.endswith("}\n")
