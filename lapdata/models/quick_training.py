"""Training a quick run: only its head is fitted, on cached features."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.domain.progress import Progress, no_progress
from lapdata.models import run_files, validation
from lapdata.models.encoder import FEATURE_SIZE, FeatureCache
from lapdata.models.patch_head import LabelledPatches, fit_head
from lapdata.models.predictor import Prediction, merged
from lapdata.models.quick import QuickNet
from lapdata.models.reports import Outcome
from lapdata.models.run_files import RunCard
from lapdata.models.samples import read_truth
from lapdata.store.cache import Source
from lapdata.system.parallel import in_threads

MOST_SCORED = 200


def source_of(example: Example) -> Source:
    return Source(example.image, example.checksum)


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
            read_truth(example, merge),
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
    merge, class_count = card.merge, len(card.classes)
    network.head = fit_head(labelled_patches(fitted, features, merge, class_count))
    run_files.write_tensors(folder / run_files.WEIGHTS, network.state_dict())

    def predicted(example: Example) -> Prediction:
        patches = features.get(source_of(example)).patches
        coarse = merged(network.head.probabilities(patches, FEATURE_SIZE), merge)
        return Prediction(coarse, (example.width, example.height))

    scores = None
    if tuned:
        predictions = map(predicted, scored)
        scores = validation.scores_of(scored, predictions, merge, class_count, len(tuned))
    outcome = Outcome(FEATURE_SIZE, 1, 1, stopwatch(), "cpu", scores)
    run_files.write_card(folder, card.model_copy(update={"outcome": outcome}))
    return outcome
