"""Dice, IoU and HD95 by a peer: `python score_peers.py PEER PRED TRUTH OUT.json`.

Each gets only the classes that a frame holds, and no distances to find where one mask is empty.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np


def monai_metrics():
    import torch

    torch.jit.interface = lambda kind: kind  # Gone from torch, but MONAI's networks still use it.
    from monai import metrics

    return metrics


def monai(predicted, truth, both):
    import torch

    metrics = monai_metrics()
    ours, theirs = torch.from_numpy(predicted)[None, None], torch.from_numpy(truth)[None, None]
    dice = metrics.compute_dice(ours, theirs, ignore_empty=False).item()
    hd95 = None
    if both:
        hd95 = metrics.compute_hausdorff_distance(ours, theirs, True, percentile=95).item()
    return dice, hd95


def surface_distance(predicted, truth, both):
    import surface_distance as peer

    hd95 = None
    if both:
        hd95 = peer.compute_robust_hausdorff(
            peer.compute_surface_distances(truth, predicted, (1, 1)), 95
        )
    return peer.compute_dice_coefficient(truth, predicted), hd95


def main(peer, predicted_folder, truth_folder, out):
    measure = {"MONAI": monai, "surface-distance": surface_distance}[peer]
    rows = []
    for file in sorted(Path(truth_folder).glob("*.png")):
        masks = [
            cv2.imread(f"{folder}/{file.name}", 0) for folder in (predicted_folder, truth_folder)
        ]
        ours, theirs = (cv2.calcHist([mask], [0], None, [256], [0, 256]).ravel() for mask in masks)
        for class_id in (np.flatnonzero((ours + theirs)[1:]) + 1).tolist():
            both = ours[class_id] and theirs[class_id]
            dice, hd95 = measure(masks[0] == class_id, masks[1] == class_id, both)
            scores = {"dice": dice, "iou": dice / (2 - dice), "hd95": hd95}
            rows.append({"name": file.stem, "class": class_id, **scores})
    Path(out).write_text(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
