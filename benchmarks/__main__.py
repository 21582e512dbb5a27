"""Print each speed beside its peer's: `python -m benchmarks [NAME...]`, on a quiet machine."""

import compileall
import os
import platform
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from lapdata.system.parallel import core_count

NAMES = (
    "ingest",
    "convert",
    "score",
    "inference",
    "propagate",
    "selection",
    "sync",
    "scan",
    "video",
    "importing",
    "export",
    "untuned",
    "rounds",
)

if "LAPDATA_TEST_DATA" not in os.environ:
    sys.exit("set LAPDATA_TEST_DATA to the folder of real data")
data = Path(os.environ["LAPDATA_TEST_DATA"]).resolve()

# As pip does for the peers. An editable install may have no bytecode.
compileall.compile_dir(Path(__file__).parent.parent / "lapdata", quiet=1)

print(f"{core_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
print("| job | peer | peer, s | lapdata, s | ratio | target |\n|---|---|---|---|---|---|")
for name in sys.argv[1:] or NAMES:
    with tempfile.TemporaryDirectory() as scratch:
        for ratio in import_module(f"benchmarks.{name}").measure(Path(scratch), data):
            print(ratio, flush=True)
