"""Training a quick run: only its head is fitted, on cached features."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.errors import naming
from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.masks import read_mask
from lapdata.metrics.overlap import confusion_matrix
from lapdata.models import run_files, validation
from lapdata.models.encoder import FEATURE_SIZE, FeatureCache
from lapdata.models.patch_head import LabelledPatches, PatchHead, fit_head
from lapdata.models.predictor import Prediction, merged
from lapdata.models.quick import QuickNet
from lapdata.models.reports import Outcome, TuningScores
from lapdata.models.run_files import RunCard
from lapdata.store.cache import Source
from lapdata.system.parallel import in_threads

MOST_SCORED = 200


def source_of(example: Example) -> Source:
    return Source(example.image, example.checksum)


def merged_mask(example: Example, merge: Merge) -> Mask:
    with naming(example.mask):
        return merge.apply(read_mask(example.mask))


def labelled_patches(
    examples: Sequence[Example],
    features: FeatureCache,
    merge: Merge,
    class_count: int,
    progress: Progress = no_progress,
) -> list[LabelledPatches]:
    """What `fit_head` takes, for any subset of these. It encodes frames that are not cached."""
    features.fill([source_of(example) for example in examples], progress)
    merged_away = frozenset(range(class_count)) - {item.id for item in merge.classes}

    def labelled(example: Example) -> LabelledPatches:
        return LabelledPatches.of(
            lambda: features.get(source_of(example)).patches,
            merged_mask(example, merge),
            merge.looked_for(example.looked_for) | merged_away,
            class_count,
        )

    return list(in_threads(labelled, examples))


def train_quick(
    folder: Path,
    card: RunCard,
    network: QuickNet,
    fitted: Sequence[Example],
    tuned: Sequence[Example],
    features: FeatureCache,
    stopwatch: Callable[[], float],
    progress: Progress,
) -> Outcome:
    """Fit, score on val, and leave the weights and the finished card in the folder."""
    scored = validation.spread(tuned, MOST_SCORED)
    features.fill([source_of(example) for example in (*fitted, *scored)], progress)
    frames = labelled_patches(fitted, features, card.merge, len(card.classes))
    network.head = fit_head(frames)
    run_files.write_tensors(folder / run_files.WEIGHTS, network.state_dict())
    scores = _scores(network.head, scored, len(tuned), features, card) if tuned else None
    outcome = Outcome(FEATURE_SIZE, 1, 1, stopwatch(), "cpu", scores)
    run_files.write_card(folder, card.model_copy(update={"outcome": outcome}))
    return outcome


def _scores(
    head: PatchHead, scored: Sequence[Example], of: int, features: FeatureCache, card: RunCard
) -> TuningScores:
    merge, class_count = card.merge, len(card.classes)
    matrix = np.zeros((class_count, class_count), np.int64)
    for example in scored:
        coarse = head.probabilities(features.get(source_of(example)).patches, FEATURE_SIZE)
        mask = Prediction(merged(coarse, merge), (example.width, example.height)).mask()
        known = merge.looked_for(example.looked_for)
        matrix += confusion_matrix(mask, merged_mask(example, merge), class_count, known)
    return validation.scores_from(matrix, merge, len(scored), of)
