"""How many planted label errors the worst fifth of `qc check`'s ranking holds.

    python -m benchmarks.label_errors DATA SCRATCH [SEED...]

Errors go into a tenth of the Endoscapes training frames, which are then imported and checked as a
user would. SCRATCH/cache keeps the encoder's features from one workspace to the next.
"""

import csv
import shutil
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from lapdata import Workspace

CLASSES = range(1, 7)
KINDS = ("missing", "swapped", "shifted")
STYLES = ("class", "piece", "frame")
"""`class`: any one class is dropped, renamed or moved. `piece`: one connected piece of any class.
`frame`: the largest class is dropped, two classes trade names, or the whole mask moves."""
SHIFT = (15, 60)
"""Pixels, of 854."""
SMALLEST_PIECE = 200


def plant(mask: np.ndarray, kind: str, style: str, random: np.random.Generator) -> np.ndarray:
    drawn = [class_id for class_id in CLASSES if (mask == class_id).any()]
    class_id = int(random.choice(drawn))
    if (style, kind) == ("frame", "missing"):
        class_id = max(drawn, key=lambda each: (mask == each).sum())
    region, wrong = mask == class_id, mask.copy()
    if style == "piece":
        count, numbers = cv2.connectedComponents(region.astype(np.uint8))
        pieces = [i for i in range(1, count) if (numbers == i).sum() >= SMALLEST_PIECE]
        region = numbers == random.choice(pieces) if pieces else region
    if kind == "missing":
        wrong[region] = 0
    elif kind == "swapped":
        choices = drawn if style == "frame" and len(drawn) > 1 else CLASSES
        wrong[region] = other = random.choice([each for each in choices if each != class_id])
        if style == "frame":
            wrong[mask == other] = class_id
    else:
        length, angle = random.uniform(*SHIFT), random.uniform(0, 2 * np.pi)
        way = np.float32([[1, 0, length * np.cos(angle)], [0, 1, length * np.sin(angle)]]).round()
        if style == "frame":
            return cv2.warpAffine(mask, way, mask.shape[::-1], flags=cv2.INTER_NEAREST)
        wrong[region] = 0
        wrong[cv2.warpAffine(region.astype(np.uint8), way, mask.shape[::-1]) > 0] = class_id
    return wrong


def trial(data: Path, scratch: Path, style: str, seed: int) -> tuple[Counter, Counter, Counter]:
    """For each kind: errors planted, those in the worst fifth, and those named as that kind."""
    source, copy, root = data / "endoscapes", scratch / "planted", scratch / "workspace"
    for folder in (copy, root):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, copy, copy_function=shutil.copyfile)
    with (source / "patients.csv").open() as table:
        training = [Path(r["file"]).stem for r in csv.DictReader(table) if r["split"] == "train"]
    masks = {name: cv2.imread(str(source / "masks" / f"{name}.png"), 0) for name in training}
    fit = [name for name, mask in masks.items() if set(np.unique(mask)) - {0, 255} <= {*CLASSES}]
    labelled = [name for name in fit if np.isin(masks[name], CLASSES).any()]
    random, kinds = np.random.default_rng(seed), {}
    for number, name in enumerate(random.choice(labelled, len(training) // 10, replace=False)):
        kinds[name] = KINDS[(number + seed) % len(KINDS)]
        wrong = plant(masks[name], kinds[name], style, random)
        cv2.imwrite(str(copy / "masks" / f"{name}.png"), wrong)

    workspace = Workspace.init(root, preset="endoscapes")
    (scratch / "cache").mkdir(exist_ok=True)
    (root / "cache").symlink_to((scratch / "cache").resolve())
    workspace.import_annotations(copy, patients=copy / "patients.csv", approved=True)
    names = {frame.id: Path(frame.source).stem for frame in workspace.frames()}
    findings = workspace.check().findings
    worst = list(dict.fromkeys(names[finding.frame] for finding in findings))[: len(training) // 5]
    said = {(names[finding.frame], finding.rule) for finding in findings}
    found = [name for name in worst if name in kinds]
    named = [name for name in found if (name, f"{kinds[name]}_mask") in said]
    return tuple(Counter(kinds[name] for name in some) for some in (kinds, found, named))


if __name__ == "__main__":
    data_folder, scratch_folder, *seeds = sys.argv[1:]
    Path(scratch_folder).mkdir(parents=True, exist_ok=True)
    for each_seed in map(int, seeds or (100, 101, 102, 105)):
        each_style = STYLES[each_seed % len(STYLES)]
        planted, held, told = trial(Path(data_folder), Path(scratch_folder), each_style, each_seed)
        by_kind = ", ".join(f"{kind} {held[kind]}/{planted[kind]}" for kind in KINDS)
        print(
            f"seed {each_seed}, {each_style}: {held.total()} of {planted.total()} ({by_kind}); "
            f"{told.total()} named as their kind",
            flush=True,
        )
