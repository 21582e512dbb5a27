"""Loss and Dice on frames that are not trained on."""

from collections.abc import Iterable, Sequence
from itertools import batched, chain
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.metrics.overlap import Counts, Tally, confusion_matrix
from lapdata.models.devices import mixed_precision
from lapdata.models.predictor import Prediction, Predictor
from lapdata.models.reports import TuningScores
from lapdata.models.samples import as_batch, read_small_clip, read_truth
from lapdata.models.segmenter import Truth
from lapdata.system.parallel import in_threads


def spread(examples: Sequence[Example], count: float) -> list[Example]:
    """At most `count`, evenly spaced, so that every patient has a share."""
    places = np.linspace(0, len(examples) - 1, int(min(count, len(examples))))
    return [examples[round(place)] for place in places]


def mean_dice(matrix: Tally) -> float | None:
    """Over the foreground classes that have a score."""
    dice = Counts.from_confusion(matrix).dice[1:]
    return None if np.isnan(dice).all() else float(np.nanmean(dice))


def batch_confusion(log_probabilities: Tensor, truth: Truth) -> Tally:
    class_count = log_probabilities.shape[1]
    predicted = log_probabilities.detach().max(1).indices.byte().cpu().numpy()
    looked_for = (frozenset(np.flatnonzero(~row).tolist()) for row in truth.unknown.cpu().numpy())
    matrix = np.zeros((class_count, class_count), np.int64)
    for guess, mask, known in zip(
        predicted, truth.masks.byte().cpu().numpy(), looked_for, strict=True
    ):
        matrix += confusion_matrix(guess, mask, class_count, known)
    return matrix


@torch.no_grad()
def loss_and_dice(
    predictor: Predictor, examples: Sequence[Example], class_count: int, batch: int
) -> tuple[float, float | None]:
    """At the network's input size, which is quick."""
    merge, device = predictor.merge, predictor.device
    size, frames = predictor.size, predictor.clip_frames
    clips = in_threads(lambda example: read_small_clip(example, merge, size, frames), examples)
    losses, matrix = [], np.zeros((class_count, class_count), np.int64)
    for some in batched(clips, batch):
        chunk = list(chain.from_iterable(some))
        pictures, truth = as_batch(chunk, merge, class_count, device, frames)
        with mixed_precision(device):
            loss, log_probabilities = predictor.network.eval().loss(pictures, truth)
        losses += [loss.item()] * len(chunk)
        matrix += batch_confusion(log_probabilities, truth)
    return fmean(losses), mean_dice(matrix)


def tuning_scores(
    predictor: Predictor, examples: Sequence[Example], class_count: int, at_most: float
) -> TuningScores:
    scored = spread(examples, at_most)
    keyed = predictor.predict_files((None, e.clip or [e.image]) for e in scored)
    predictions = (prediction for _, prediction in keyed)
    return scores_of(scored, predictions, predictor.merge, class_count, len(examples))


def scores_of(
    scored: Sequence[Example],
    predictions: Iterable[Prediction],
    merge: Merge,
    class_count: int,
    of_frames: int,
) -> TuningScores:
    truths = in_threads(lambda example: read_truth(example, merge), scored)
    matrix = np.zeros((class_count, class_count), np.int64)
    for example, truth, prediction in zip(scored, truths, predictions, strict=True):
        known = merge.looked_for(example.looked_for)
        matrix += confusion_matrix(prediction.mask(), truth, class_count, known)
    dice = Counts.from_confusion(matrix).dice
    by_name = {
        c.name: None if np.isnan(dice[c.id]) else float(dice[c.id]) for c in merge.classes[1:]
    }
    return TuningScores(by_name, mean_dice(matrix), len(scored), of_frames)
