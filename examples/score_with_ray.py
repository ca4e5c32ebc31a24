"""Score each line of a corpus with Ray Data, and write the rows as Parquet.

pip install gpt2asm "ray[data]"
python score_with_ray.py corpus.txt scores/ --workers 4

Ray also ends a line at U+2028, a form feed and the other breaks of `str.splitlines`.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import ray

import gpt2asm


class Perplexity:
    """Ray makes one in each worker, where unpickling the model loads it."""

    def __init__(self, model: gpt2asm.Model) -> None:
        self.model = model

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        perplexities = [score.perplexity for score in self.model.score_many(batch["text"])]
        return {**batch, "perplexity": np.array(perplexities, float)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Score each line of a corpus with Ray Data.")
    parser.add_argument("corpus", type=Path, help="a text file, or a folder of them")
    parser.add_argument("out", type=Path, help="a folder for the Parquet files")
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()

    with gpt2asm.load(options.model, threads=1) as model:  # Ray gives each worker one core
        lines = ray.data.read_text(
            str(options.corpus.absolute()), encoding="utf-8-sig", drop_empty_lines=False
        )
        scores = lines.map_batches(
            Perplexity,
            fn_constructor_args=[model],
            batch_size=1024,
            compute=ray.data.ActorPoolStrategy(size=options.workers),
        )
        scores.write_parquet(str(options.out.absolute()))


if __name__ == "__main__":
    main()
