"""Spin searches every interleaving of pool.pml, whole and with each of its steps taken out."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.portable

MODEL = Path(__file__).with_name("pool.pml")
LOST_WAKE_UP, HANG, WRONG_WORK = (
    "assertion violated .*announced",
    "invalid end state",
    "assertion violated .*step",
)
FAULTS = {
    "OFFER_WAKES_NOBODY": LOST_WAKE_UP,
    "SLEEPER_IS_UNCOUNTED": LOST_WAKE_UP,
    "NO_LAST_LOOK": LOST_WAKE_UP,
    "WAKE_SKIPS_THE_MUTEX": LOST_WAKE_UP,
    "SLEEPERS_READ_EARLY": LOST_WAKE_UP,
    "STOP_WAKES_NOBODY": HANG,
    "STOP_SKIPS_THE_MUTEX": HANG,
    "STOPPING_IS_IGNORED": HANG,
    "CLAIM_IS_NOT_ATOMIC": WRONG_WORK,
    "LEADER_DOES_NOT_WAIT": WRONG_WORK,
    "RESUME_STARTS_OVER": WRONG_WORK,
    "BACKGROUND_OVERRUNS": f"{WRONG_WORK}|{HANG}",
}


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """Compile the verifier once. The result runs it with a fault's number, and returns its report."""
    for program in "spin", "gcc":
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    folder = tmp_path_factory.mktemp("spin")
    subprocess.run(["spin", "-a", MODEL], cwd=folder, check=True)
    subprocess.run(["gcc", "-w", "-DSAFETY", "-o", "pan", "pan.c"], cwd=folder, check=True)
    return lambda fault: subprocess.check_output(
        [folder / "pan", "-n", "-w20"], cwd=folder, env=os.environ | {"FAULT": fault}, text=True
    )


def test_the_protocol_holds(search):
    report = search("0")
    assert "errors: 0" in report
    assert not re.search("too small|not completed", report)


@pytest.mark.parametrize(("fault", "symptom"), FAULTS.items(), ids=list(FAULTS))
def test_each_step_is_needed(search, fault, symptom):
    [number] = re.findall(rf"#define {fault} +(\d+)", MODEL.read_text())
    assert re.search(f"pan:1: ({symptom})", search(number))
