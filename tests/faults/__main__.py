"""Run every command that writes into faults: `python -m tests.faults --help`."""

import argparse
import gc
import os
import random
import sys
from collections import Counter
from contextlib import chdir
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

from tests.faults import study
from tests.faults.commands import EXPORTED, READING, WRITING
from tests.faults.state import restore
from tests.faults.syscalls import LIBC, supervise
from tests.faults.trials import FAULTS, Scene, Trials, mount_small_disk

_MOMENTS = 4
_MOST_SHOWN = 3


def points(trials, kind, chance, first):
    if kind == "moment":
        return (chance.random() for _ in count())
    writes = range(len(trials.calls))[:first]
    every = {"write": writes, "folder": trials.written_folders(), "once": [0]}
    return chance.sample(every[kind], len(every[kind]))


def strike(trials, fault, chance, options):
    """Yields what is wrong after each trial in which the fault did strike."""
    function, kind = FAULTS[fault]
    outcomes = ((at, function(trials, at)) for at in points(trials, kind, chance, options.first))
    struck = ((at, wrong) for at, wrong in outcomes if wrong is not None)
    for at, wrong in islice(struck, options.most or (_MOMENTS if kind == "moment" else None)):
        call = f" ({trials.calls[at].kind} {trials.calls[at].paths})" if kind == "write" else ""
        yield [f"{fault} at {at}{call}: {what}" for what in wrong]


def writing_readers(scene):
    """Those of the commands that should only read which fail, or write."""
    restore(scene.folder, scene.after(EXPORTED))
    for line in READING.values():
        with chdir(scene.root):
            ending = supervise(scene.action(line), scene.folder)
        if ending.status or ending.calls:
            yield f"{line}: {ending.calls[:1]} {ending.output}"


def run(scene, options):
    """Returns how many commands went wrong."""
    readers = [] if options.commands else list(writing_readers(scene))
    print(*readers, sep="\n", end="\n" * bool(readers))
    made, failed = Counter(), len(readers)
    for name in options.commands or WRITING:
        chance = random.Random(f"{options.seed} {name}")
        trials = Trials(scene, WRITING[name])
        gc.freeze()  # A collection in the child would copy every page.
        wrong, own = [trials.undisturbed], Counter()
        for fault in chance.sample(options.faults, options.draw or len(options.faults)):
            for outcome in strike(trials, fault, chance, options):
                own[fault] += 1
                wrong.append(outcome)
        wrong = [outcome for outcome in wrong if outcome]
        made, failed = made + own, failed + bool(wrong)
        print(
            f"{name}: {len(trials.calls)} writes, {own.total()} trials, {len(wrong)} wrong; "
            f"{trials.stopped} stopped it",
            *(f"  {what}" for outcome in wrong[:_MOST_SHOWN] for what in outcome[:_MOST_SHOWN]),
            sep="\n",
            flush=True,
        )
    print(", ".join(f"{number} {fault}" for fault, number in sorted(made.items())))
    return failed


def main():
    usual = [fault for fault in FAULTS if fault != "really-full-disk"]
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    add = parser.add_argument
    add("commands", nargs="*", metavar="COMMAND", help=f"default: all of {', '.join(WRITING)}")
    add("--faults", nargs="+", choices=FAULTS, default=usual, help="really-full-disk needs root")
    add("--draw", type=int, help="try only this many of the faults on each command")
    add("--most", type=int, help=f"trials of a fault; default: every write, {_MOMENTS} moments")
    add("--first", type=int, help="strike only at this many first writes")
    add("--seed", type=int, default=0)
    options = parser.parse_args()
    study.quicken()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        if "really-full-disk" in options.faults:
            mount_small_disk(folder)
        try:
            sys.exit(bool(run(Scene(folder), options)))
        finally:
            LIBC.umount(bytes(folder))


if __name__ == "__main__":
    main()
