"""A seeded few of the trials. `python -m tests.faults` makes them all."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import lapdata
from tests.faults.commands import ELSEWHERE, READING, WRITING
from tests.faults.syscalls import SUPPORTED
from tests.faults.trials import FAULTS

on_linux = pytest.mark.skipif(not SUPPORTED, reason="needs seccomp on x86-64")

CARELESS = """
import runpy
from lapdata.system import durable

def write_in_place(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)

durable.write_whole = write_in_place
runpy.run_module("tests.faults", run_name="__main__")
"""


def trials(*arguments):
    """In a new process, as forking is safe only where no library has threads."""
    command, checkout = [sys.executable, *arguments], Path(__file__).parents[2]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True)


def test_each_command_is_tried_or_is_known_to_need_no_trial():
    methods = {name for name in vars(lapdata.Workspace) if not name.startswith("_")}
    functions = {name for name in lapdata.__all__ if name.islower()}
    tried = {command.method for command in WRITING.values()}
    assert tried | READING.keys() | ELSEWHERE.keys() == methods | functions


@on_linux
@pytest.mark.slow
def test_each_command_survives_two_faults():
    faults = FAULTS.keys() - {
        "really-full-disk",
        "ctrl-c",
    }  # No seed fixes the second one's moment.
    ended = trials("-m", "tests.faults", "--draw=2", "--most=1", "--faults", *sorted(faults))
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert len(re.findall(r"writes, 2 trials, 0 wrong", ended.stdout)) == len(WRITING)


@on_linux
@pytest.mark.slow
def test_the_trials_catch_a_file_that_is_written_in_place():
    ended = trials("-c", CARELESS, "import", "--faults=kill-at-write", "--first=8")
    assert ended.returncode == 1, ended.stderr
    for finding in (
        "a power cut could lose",
        "neither the old file nor the new",
        "after the rerun",
    ):
        assert finding in ended.stdout
