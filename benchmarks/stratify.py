"""How evenly the Endoscapes patients are split: `python -m benchmarks.stratify`.

Both make five equal parts. The figure is the worst gap, over parts and classes, between a fifth and
the part's share of the frames that show the class; and the same for a 60/20/20 split.
"""

import os
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from lapdata.splits.strata import APPROVED, FRAMES, PATIENTS, stratify

CLASSES = range(1, 7)


def worst_gaps(data: Path, seeds: range) -> dict[str, np.ndarray]:
    """For each method, the mean over seeds of the two figures."""
    files = sorted((data / "endoscapes/masks").iterdir())
    masks = (cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in files)
    shown = np.array([np.bincount(mask.ravel(), minlength=256)[CLASSES] > 0 for mask in masks])
    _, patient = np.unique([file.name.split("_")[0] for file in files], return_inverse=True)
    amounts = [
        Counter({PATIENTS: 1, FRAMES: len(theirs), APPROVED: len(theirs)})
        + Counter({("class", k): int(n) for k, n in zip(CLASSES, theirs.sum(axis=0), strict=True)})
        for theirs in (shown[patient == one] for one in range(patient.max() + 1))
    ]

    def gap(parts, ratios):
        shares = [
            shown[parts == part].sum(axis=0) / shown.sum(axis=0) for part in range(len(ratios))
        ]
        return np.abs(np.array(shares) - np.array(ratios)[:, None]).max()

    fifths, thirds = [0.2] * 5, [0.6, 0.2, 0.2]
    free = [None] * len(amounts)
    gaps = {
        "lapdata": [
            [gap(np.array(stratify(amounts, free, r, seed))[patient], r) for r in (fifths, thirds)]
            for seed in seeds
        ]
    }
    # The peer takes one label for each frame.
    rarest = np.where(shown, shown.sum(axis=0), len(shown) + 1).argmin(axis=1) + shown.any(axis=1)
    for name, labels in (("rarest class", rarest), ("set of classes", shown @ 2 ** np.arange(6))):
        gaps[f"StratifiedGroupKFold by {name}"] = rows = []
        for seed in seeds:
            parts = np.zeros(len(shown), int)
            folds = StratifiedGroupKFold(5, shuffle=True, random_state=seed)
            for part, (_, members) in enumerate(folds.split(shown, labels, patient)):
                parts[members] = part
            rows.append([gap(parts, fifths), gap((parts - 2).clip(0), thirds)])
    return {name: np.mean(rows, axis=0) for name, rows in gaps.items()}


if __name__ == "__main__":
    for name, (folds, sides) in worst_gaps(
        Path(os.environ["LAPDATA_TEST_DATA"]), range(10)
    ).items():
        print(f"{name}: five folds {folds:.3f}, 60/20/20 {sides:.3f}")
