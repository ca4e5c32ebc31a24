"""Print whether GPT-2 passes each item of some SyntaxGym suites: python syntaxgym.py SUITE.json..."""

import json
import re
import sys
from pathlib import Path

import gpt2asm

with gpt2asm.load("gpt2") as model:
    for path in map(Path, sys.argv[1:]):
        suite = json.loads(path.read_bytes())
        for item in suite["items"]:
            formula = " & ".join(f"[{each['formula']}]" for each in suite["predictions"])
            conditions = item["conditions"]
            texts = [gpt2asm.Parts([r["content"].strip() for r in each["regions"]]) for each in conditions]
            for condition, score in zip(conditions, model.score_many(texts), strict=True):
                for region, part in zip(condition["regions"], score.parts, strict=True):
                    name = f"({region['region_number']};%{condition['condition_name']}%)"
                    formula = formula.replace(name, f"{-(part.logprob or 0):.9f}")  # An empty region is 0.
            if not re.fullmatch(r"[-+<>&|\d.()\[\] ]+", formula):  # Only arithmetic may reach eval.
                sys.exit(f"{path}: cannot work out {formula!r}")
            passed = eval(formula.replace("[", "(").replace("]", ")"))
            print(path.stem, item["item_number"], "pass" if passed else "fail")
