"""Write a model as an llm.c checkpoint, with gpt2_tokenizer.bin beside it."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from gpt2asm._base.terminal import emit
from gpt2asm._cli.common import add_source_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a checkpoint's file or folder, or a hub name")
    parser.add_argument("out", type=Path, metavar="OUT.bin", help="the checkpoint to write")
    add_source_options(parser)


def run(options: argparse.Namespace) -> None:
    from gpt2asm._formats import convert

    for path in convert(options.source, options.out, tokenizer=options.tokenizer, revision=options.revision):
        emit(os.fsencode(path) + b"\n")
