"""What every benchmark shares: timing a whole command, and one row of the result."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

LAPDATA = (sys.executable, "-m", "lapdata")


@dataclass(frozen=True)
class Ratio:
    job: str
    peer: str
    peer_s: float
    lapdata_s: float
    target: float | None = None

    def __str__(self) -> str:
        target = "" if self.target is None else f"{self.target:g}×"
        times = f"{self.peer_s:.2f} | {self.lapdata_s:.2f} | {self.peer_s / self.lapdata_s:.1f}×"
        return f"| {self.job} | {self.peer} | {times} | {target} |"


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


def command_cost(*command, cwd=None) -> Cost:
    line = (sys.executable, "-P", Path(__file__).with_name("meter.py"), *map(str, command))
    measured = subprocess.run(line, cwd=cwd, check=True, stdout=subprocess.PIPE).stdout
    return Cost(*map(float, measured.split()))


def wall_seconds(*command, cwd=None) -> float:
    return command_cost(*command, cwd=cwd).wall_s
