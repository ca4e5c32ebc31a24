"""python -m tools.inspection FILE..."""

import argparse
from pathlib import Path

from tools.cache import say
from tools.inspection import inspect

parser = argparse.ArgumentParser(description="Inspect wheels and sdists.")
parser.add_argument("files", nargs="+", type=Path)
files = parser.parse_args().files
if missing := [file for file in files if not file.is_file()]:
    parser.error(f"{missing[0]} is not a file")
inspect(*files)
say(f"No faults in {', '.join(file.name for file in files)}")
