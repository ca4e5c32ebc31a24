"""The Ray Data example, on a local Ray instance."""

import runpy
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

import gpt2asm

pytestmark = pytest.mark.filterwarnings("ignore")  # Ray's own

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "score_with_ray.py"


def test_the_example_gives_the_scores_of_one_process(tmp_path, monkeypatch):
    # With no cluster file at home, Ray calls the clouds' metadata services, even with statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GPT2A_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on Linux too, this keeps Ray on loopback
    monkeypatch.syspath_prepend(ROOT / "tests")
    import ray  # it reads those variables as it is imported

    from support import tiny

    checkpoint = tiny.write_llmc(tmp_path / "tiny.bin", tiny.random_weights())
    tiny.write_tokenizer(tmp_path / "gpt2_tokenizer.bin", 300)
    lines = [f"the line {i} of é" for i in range(50)]
    (tmp_path / "corpus.txt").write_text("\n".join([lines[0], "", *lines[1:]]), "utf-8")
    arguments = [tmp_path / "corpus.txt", tmp_path / "out", "--model", checkpoint, "--workers", 2]
    monkeypatch.setattr(sys, "argv", list(map(str, [EXAMPLE, *arguments])))
    with ray.init("local", num_cpus=4, include_dashboard=False, object_store_memory=100 << 20):
        runpy.run_path(str(EXAMPLE), run_name="__main__")

    rows = pyarrow.parquet.read_table(tmp_path / "out").to_pylist()
    with gpt2asm.load(checkpoint) as model:
        expected = [(line, model.score(line).perplexity) for line in lines]
    assert [row["text"] for row in rows].count("") == 1
    assert sorted((row["text"], row["perplexity"]) for row in rows if row["text"]) == sorted(expected)
