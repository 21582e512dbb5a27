"""One strategy's rounds of select, reveal and train. Importing this loads torch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lapdata.domain.errors import LapdataError
from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.domain.progress import Progress
from lapdata.metrics.overlap import Counts, confusion_matrix
from lapdata.models.patch_head import LabelledPatches, PatchHead, cell_mask, fit_head
from lapdata.models.quick_training import MOST_SCORED, labelled_patches, source_of
from lapdata.models.samples import read_truth
from lapdata.models.validation import spread
from lapdata.selection.spacing import Lineup
from lapdata.selection.strategies import DEFAULT_POOL, Strategy, choose
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow
from lapdata.workflows.learning.examples import examples_of
from lapdata.workflows.learning.select_pool import Looking, Roster


class Replay:
    """A frame's mask is read only once a strategy has chosen it."""

    def __init__(
        self,
        store: Store,
        rows: Sequence[AnyRow],
        val: Sequence[Example],
        device: str | None,
        progress: Progress,
    ) -> None:
        self._progress = progress
        self._merge, self._class_count = Merge((), store.classes()), len(store.classes())
        self._examples = examples_of(store, rows, progress)
        roster = Roster.of((r.id, r.patient_id, r.sequence, r.time_s, True, False) for r in rows)
        self._patients = roster.lineup.patients
        self._looking = Looking(store, roster, None, DEFAULT_POOL, device, progress)
        self._features = self._looking.features
        self._val = [(e, cell_mask(read_truth(e, self._merge))) for e in spread(val, MOST_SCORED)]
        self._features.fill([source_of(example) for example, _ in self._val], progress)
        self.val_frames = len(self._val)

    def steps(
        self, strategy: Strategy, seed: int, budgets: Sequence[int]
    ) -> Iterator[tuple[int, int, float]]:
        """At each budget: the frames labelled, their patients, and the Dice on val."""
        evidence, taken = self._looking.evidence(), np.zeros(len(self._examples), bool)
        revealed: list[LabelledPatches] = []
        for budget in budgets:
            # Patient after patient must meet the patients in the same order every round.
            rounds_own = 0 if strategy is Strategy.PATIENT_BY_PATIENT else len(revealed)
            random = np.random.default_rng([seed, rounds_own])
            lineup = Lineup(self._patients, ~taken, taken)
            picks = choose(strategy, lineup, budget - len(revealed), evidence, random)
            places = [pick.place for pick in picks]
            taken[places] = True
            chosen = [self._examples[place] for place in places]
            revealed += labelled_patches(
                chosen, self._features, self._merge, self._class_count, self._progress
            )
            head = fit_head(revealed)
            summarise = partial(self._looking.summarise_with, head, self._merge)
            evidence = replace(evidence, summarise=summarise)
            yield len(revealed), len(set(self._patients[taken])), self._dice(head)

    def _dice(self, head: PatchHead) -> float:
        matrix = np.zeros((self._class_count, self._class_count), np.int64)
        for example, truth in self._val:
            patches = self._features.get(source_of(example)).patches
            guess = head.probabilities(patches, (truth.shape[1], truth.shape[0])).argmax(0)
            known = example.looked_for
            matrix += confusion_matrix(guess.astype(np.uint8), truth, self._class_count, known)
        # The same classes count in every trial, whatever a head wrongly finds.
        shown = matrix[1:].any(1)
        if not shown.any():
            raise LapdataError("the val frames show no class, so there is nothing to score")
        return float(Counts.from_confusion(matrix).dice[1:][shown].mean())
