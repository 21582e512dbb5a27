"""What every benchmark shares: timing a whole command, and one row of the result."""

import subprocess
import sys
import time
from dataclasses import dataclass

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


def wall_seconds(*command, cwd=None) -> float:
    started = time.perf_counter()
    subprocess.run([str(part) for part in command], cwd=cwd, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started
