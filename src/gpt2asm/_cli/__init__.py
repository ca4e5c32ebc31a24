"""The command line. Each command is a module with `add_arguments` and `run`, and imports the rest to run."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from gpt2asm import Error, __version__
from gpt2asm._cli import cache, check, convert, evaluate, generate, info, score
from gpt2asm._cli.common import explain, note
from gpt2asm._terminal import one_line

COMMANDS = {
    "generate": generate,
    "score": score,
    "eval": evaluate,
    "convert": convert,
    "check": check,
    "cache": cache,
    "info": info,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return 0, or 1 for bad input, or 130 for Ctrl-C. Bad usage exits with 2."""
    options = _parser().parse_args(argv)
    try:
        COMMANDS[options.command].run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has all that it wants
        _discard_output()
    except Error as error:
        note(f"gpt2asm: {one_line(explain(error))}")
        return 1
    except OSError as error:  # such as a full disk behind standard output
        note(f"gpt2asm: {error}")
        _discard_output()
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpt2asm", description="GPT-2 inference in hand-written assembly.")
    parser.add_argument("--version", action="version", version=f"gpt2asm {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def _discard_output() -> None:
    """Keep Python from failing again when it flushes standard output at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
