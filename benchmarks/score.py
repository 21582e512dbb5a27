"""`lapdata score` beside MONAI and surface-distance, on 1080p masks made from Endoscapes."""

import csv
import json
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import LAPDATA, Ratio, wall_seconds

FRAMES = 100
SIZE = (1920, 1080)
CLASS_COUNT = 7
TARGETS = {"MONAI": 8, "surface-distance": 5}

Predict = Callable[[np.ndarray, np.ndarray], np.ndarray]


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    for job, predicted, truth in make_inputs(scratch, data / "endoscapes", FRAMES):
        ours = scratch / "lapdata.csv"
        lapdata_s = wall_seconds(*LAPDATA, "score", predicted, truth, "--csv", ours)
        for peer, peer_s in peer_seconds(scratch, predicted, truth).items():
            yield Ratio(job, peer, peer_s, lapdata_s, TARGETS[peer])
        check_agreement(ours, scratch / "MONAI.json")


def peer_seconds(scratch: Path, predicted: Path, truth: Path) -> dict[str, float]:
    """Each leaves its scores in `PEER.json`."""
    script = (sys.executable, Path(__file__).with_name("score_peers.py"))
    return {
        peer: wall_seconds(*script, peer, predicted, truth, scratch / f"{peer}.json")
        for peer in TARGETS
    }


def check_agreement(ours: Path, monai: Path) -> None:
    with ours.open() as file:
        rows = {(row["name"], int(row["class"])): row for row in csv.DictReader(file)}
    expected = {(row["name"], row["class"]): row for row in json.loads(monai.read_text())}
    if rows.keys() != expected.keys():
        raise AssertionError(f"only one tool scored {rows.keys() ^ expected.keys()}")
    # MONAI takes its percentile in float32.
    for key, row in expected.items():
        for metric, slack in (("dice", 1e-5), ("iou", 1e-5), ("hd95", 0.1)):
            value = math.hypot(*SIZE) if row[metric] is None else row[metric]
            if not abs(float(rows[key][metric]) - value) <= slack:
                raise AssertionError(f"{key} {metric}: {rows[key][metric]}, but MONAI has {value}")


def make_inputs(scratch: Path, endoscapes: Path, count: int) -> Iterator[tuple[str, Path, Path]]:
    """Each job's name and folders. The models are fitted on train, and get val frames first."""
    with (endoscapes / "patients.csv").open() as file:
        rows = list(csv.DictReader(file))
    training = [
        read_resized(endoscapes, row["file"], (192, 108)) for row in rows if row["split"] == "train"
    ]
    pictures, masks = (np.stack(part) for part in zip(*training, strict=True))
    # The peers take seconds for each speckled frame, so they get fewer.
    jobs = (
        (count, "smooth masks", warped),
        (count // 2, "predictions of a small network", _small_network(pictures, masks)),
        (count // 4, "predictions of a per-pixel classifier", _colour_classifier(pictures, masks)),
    )
    names = [row["file"] for row in sorted(rows, key=lambda row: row["split"] == "train")]
    for number, (frames, job, predict) in enumerate(jobs):
        folders = scratch / f"predicted-{number}", scratch / f"truth-{number}"
        for name in names[:frames]:
            picture, truth = read_resized(endoscapes, name, SIZE)
            for folder, mask in zip(folders, (predict(picture, truth), truth), strict=True):
                folder.mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str((folder / name).with_suffix(".png")), mask)
        yield f"score {frames} {job}", *folders


def read_resized(
    endoscapes: Path, name: str, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    picture = cv2.imread(str(endoscapes / "images" / name))
    mask = cv2.imread(str((endoscapes / "masks" / name).with_suffix(".png")), 0)
    mask[mask >= CLASS_COUNT] = 0  # The peers have no ignore.
    return cv2.resize(picture, size), cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST)


def warped(picture: np.ndarray, truth: np.ndarray) -> np.ndarray:
    turn = cv2.getRotationMatrix2D((700, 400), 1.5, 1.02)
    return cv2.warpAffine(truth, turn, SIZE, flags=cv2.INTER_NEAREST)


def _colour_classifier(pictures: np.ndarray, masks: np.ndarray) -> Predict:
    """The likeliest class for a pixel's colour and place, rare classes favoured: heavy speckle."""

    def cells(picture: np.ndarray) -> np.ndarray:
        height, width = picture.shape[-3:-1]
        place = (np.arange(height) * 4 // height)[:, None] * 6 + np.arange(width) * 6 // width
        return (picture >> 4) @ np.array([256, 16, 1]) + place * 4096

    seen = np.bincount(
        (cells(pictures) * CLASS_COUNT + masks).ravel(), None, 24 * 4096 * CLASS_COUNT
    )
    seen = seen.reshape(-1, CLASS_COUNT)
    table = (seen / seen.sum(axis=0) ** 0.7).argmax(axis=1).astype(np.uint8)
    return lambda picture, truth: table[cells(picture)]


def _small_network(pictures: np.ndarray, masks: np.ndarray) -> Predict:
    """Five convolutions after a few seconds of training: ragged borders and stray islands."""
    import torch
    from torch import nn

    def tensor(batch: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(batch).permute(0, 3, 1, 2) / 255

    torch.manual_seed(0)
    layers = []
    for inputs, stride, dilation in ((3, 2, 1), (16, 2, 1), (16, 1, 2), (16, 1, 4)):
        layers += [
            nn.Conv2d(inputs, 16, 3, stride, dilation, dilation),
            nn.BatchNorm2d(16),
            nn.ReLU(),
        ]
    network = nn.Sequential(*layers, nn.Conv2d(16, CLASS_COUNT, 1))
    labels = torch.from_numpy(masks[:, ::4, ::4]).long()
    loss = nn.CrossEntropyLoss(labels.ravel().bincount() ** -0.6)
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for batch in torch.randint(len(labels), (400, 8)):
        optimiser.zero_grad()
        loss(network(tensor(pictures[batch.numpy()])), labels[batch]).backward()
        optimiser.step()
    network.eval()

    def predict(picture: np.ndarray, truth: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            logits = network(tensor(cv2.resize(picture, (384, 216))[None]))[0].numpy()
        return np.argmax([cv2.resize(plane, SIZE) for plane in logits], axis=0).astype(np.uint8)

    return predict
