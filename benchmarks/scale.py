"""Whole commands on large drawn studies: `python -m benchmarks.scale`, on a quiet machine."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from safetensors.numpy import save
from sqlalchemy import select

from benchmarks.drawn_study import Study, build
from benchmarks.timing import LAPDATA, Cost, command_cost
from lapdata import Workspace
from lapdata.domain.findings import Doubt, Rule
from lapdata.domain.progress import no_progress
from lapdata.integrations.label_studio.network import Network
from lapdata.store.cache import Source
from lapdata.store.findings import Checked, replace_findings
from lapdata.store.settings import SETTINGS_FILE
from lapdata.store.store import DATABASE_FILE
from lapdata.store.tables import frames
from lapdata.workflows.quality.qc_model import bases_of, training_blocks
from lapdata.workflows.quality.qc_rules import basis_of, read_thresholds
from lapdata.workflows.serving.review_server import start
from lapdata.workflows.serving.sync_pass import sync_pass

STUDIES = {
    20_000: Study(20_000, patients=20, annotated=2_000),
    200_000: Study(200_000, patients=200, annotated=20_000),
    2_000_000: Study(2_000_000, patients=200, annotated=20_000, pictures=False),
}
MOST_GROWTH, MOST_MB, MOST_STATUS = 12, 2000, 2

_FEATURES, _READERS = 1000, 16


def cost_of(workspace: Workspace, command: str) -> Cost:
    return command_cost(*LAPDATA, *command.split(), "--workspace", workspace.root)


def status_cost(workspace: Workspace) -> Cost:
    return sorted(cost_of(workspace, "status") for _ in range(5))[2]


def measure(workspace: Workspace, study: Study) -> Iterator[tuple[str, Cost]]:
    """In the order of a round of work, since each command changes what the next one finds."""

    def timed(command: str, remark: str = "") -> tuple[str, Cost]:
        return f"`{command}`{remark}", cost_of(workspace, command)

    yield timed("split --fix", ", with the leak guard's first pass")
    yield timed("split")
    yield timed("select 50" if study.pictures else "select 50 --strategy every-nth")
    yield timed("review assign")
    yield "`status`", status_cost(workspace)
    yield timed("frames")
    if study.pictures:
        yield from _syncs(workspace, timed)
        yield timed("frames --json")
        record_model_checks(workspace)
        yield timed("qc check", ", the rules' first pass")
        yield timed("qc check", " again")
        yield from map(timed, ("export", "report", "verify"))


def _syncs(workspace: Workspace, timed: Callable) -> Iterator[tuple[str, Cost]]:
    waiting = sum(queue.waiting for queue in workspace.status().queues)
    with start(workspace, Network(port=0), no_progress) as server:
        yield timed("review sync", f", making the accounts and sending {waiting} tasks")
        yield timed("review sync", " again")
        assert sync_pass(workspace, server).sent == 0


def record_model_checks(workspace: Workspace) -> None:
    """As if the model of `qc check` had judged each training frame, which would take hours."""
    limits, classes = read_thresholds(workspace), workspace.classes()
    weak = [Doubt(Rule.MISSING_MASK, 0.01, "Weak sign only. A label may be missing.", 1)]
    with workspace.writing() as connection:
        blocks = training_blocks(connection)
        bases = bases_of(blocks, classes, limits)
        rows = ((row, bases[block.group]) for block in blocks for row in block.rows)
        done = [Checked(row.id, row.revision_id, basis, weak) for row, basis in rows]
        replace_findings(connection, done, by_model=True)


def _cache_features(workspace: Workspace) -> None:
    """Random features of the real size. Frames share them through hard links, to spare the disk."""
    from lapdata.models.encoder import CHANNELS, FeatureCache
    from lapdata.models.patch_head import GRID

    cache, random = FeatureCache(workspace.root, None)._whole, np.random.default_rng(0)
    with workspace.reading() as connection:
        checksums = sorted(set(connection.scalars(select(frames.c.sha256))))
    files = [cache._path(Source(Path(), checksum)) for checksum in checksums]
    for folder in {file.parent for file in files}:
        folder.mkdir(parents=True)
    patches = {
        "patches": random.integers(-127, 128, (*GRID[::-1], CHANNELS), np.int8),
        "scales": np.ones((*GRID[::-1], 1), np.float32),
    }
    for number, file in enumerate(files):
        if number < _FEATURES:
            embedding = random.standard_normal(CHANNELS).astype(np.float16)
            file.write_bytes(save(patches | {"embedding": embedding}))
        else:
            os.link(files[number % _FEATURES], file)


def _built(folder: Path, study: Study, empty: Workspace) -> Path:
    """One that an earlier call left is used again, unless the schema has changed since."""
    with empty.reading() as connection:
        schema = connection.exec_driver_sql("SELECT sql FROM sqlite_master ORDER BY name").all()
    root = folder / f"study-{study.frames}-{basis_of(study, schema)}"
    if not root.exists():
        print(f"building {study}", file=sys.stderr)
        partial = root.with_suffix(f".{os.getpid()}.partial")
        workspace = build(partial, study)
        if study.pictures:
            _cache_features(workspace)
        partial.rename(root)
    return root


def _working_copy(built: Path, root: Path) -> Workspace:
    """With a database of its own, so that what was built stays as it is."""
    root.mkdir()
    for name in (DATABASE_FILE, SETTINGS_FILE):
        shutil.copy(built / name, root)
    for folder in built.glob("[!.]*/"):
        (root / folder.name).symlink_to(folder.resolve())
    # Disks differ, and one study must not be in memory while another is not.
    with ThreadPoolExecutor(_READERS) as readers:
        list(readers.map(_read_all, (*built.glob("frames/*/"), *built.glob("masks/*/"))))
    os.sync()
    return Workspace.open(root)


def _read_all(folder: Path) -> None:
    for file in folder.iterdir():
        file.read_bytes()


def _table(costs: dict[int, dict[str, Cost]], empty: Cost) -> Iterator[str]:
    def against(value: float, most: float, text: str) -> str:
        return text + ", **missed**" * (value > most)

    def cell(cost: Cost | None) -> str:
        if cost is None:
            return ""
        return against(cost.peak_mb, MOST_MB, f"{cost.wall_s:.1f} s, {cost.peak_mb:,.0f} MB")

    small, large = costs.get(20_000, {}), costs.get(200_000, {})
    yield f"| command | {' | '.join(f'{size:,}' for size in costs)} | 200,000 over 20,000 |"
    yield "|---" * (len(costs) + 2) + "|"
    for job in dict.fromkeys(job for jobs in costs.values() for job in jobs):
        growth = ""
        if job in small and job in large:
            ratio = large[job].wall_s / small[job].wall_s
            growth = against(ratio, MOST_GROWTH, f"{ratio:.1f}×")
        yield f"| {job} | {' | '.join(cell(jobs.get(job)) for jobs in costs.values())} | {growth} |"
    if large:
        ratio = large["`status`"].wall_s / empty.wall_s
        times = against(ratio, MOST_STATUS, f"{ratio:.2f}× as long at 200,000")
        yield f"\n`status` takes {empty.wall_s:.2f} s on an empty workspace, and {times}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--keep", type=Path, help="a folder for the studies, to build them once")
    parser.add_argument("--build-only", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        empty, costs = Workspace.init(scratch / "empty"), {}
        built = {n: _built(options.keep or scratch, STUDIES[n], empty) for n in options.frames}
        if options.build_only:
            return
        for size, root in built.items():
            costs[size] = {}
            for job, cost in measure(_working_copy(root, scratch / str(size)), STUDIES[size]):
                costs[size][job] = cost
                shown = "{:.2f} s, {:.2f} CPU-s, {:.0f} MB".format(*cost)
                print(f"{size:,} frames, {job}: {shown}", file=sys.stderr)
        print(*_table(costs, status_cost(empty)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
