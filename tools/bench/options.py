"""What `nox -s bench-native --` takes."""

import argparse
from pathlib import Path

# For each peer: its name, its precisions, and what it needs installed.
_TRANSFORMERS = ["torch==2.13.0", "transformers==5.27.1"]
PEERS = {
    "pytorch": ("PyTorch", ["fp32"], _TRANSFORMERS),
    "onnxruntime": ("ONNX Runtime", ["fp32", "int8"], ["onnx==1.24.0", "onnxruntime==1.32.0"]),
    "openvino": ("OpenVINO", ["fp32", "int8"], ["openvino==2026.5.1"]),
    "ctranslate2": ("CTranslate2", ["fp32", "int8"], ["ctranslate2==4.9.4", *_TRANSFORMERS]),
}


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="nox -s bench-native --")
    parser.add_argument("--peers", nargs="+", default=[], choices=[*PEERS, "all"])
    parser.add_argument(
        "--llmc", type=Path, metavar="LIBRARY", help="llm.c's train_gpt2.c, as a shared library"
    )
    parser.add_argument("--model", default="openai-community/gpt2", help="a Hugging Face folder or hub name")
    parser.add_argument("--threads", type=int, nargs="+", help="(default: 1, and one for each core)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=Path, help="an llm.c token file, in place of Python's manual")
    parser.add_argument("--windows", type=int, default=8, help="of 64 tokens, for accuracy (default: 8)")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="for the table, JSON and chart")
    options = parser.parse_args(arguments)
    options.peers = list(PEERS) if "all" in options.peers else options.peers
    return options
