"""Fitting a network to examples, for a number of epochs or within a time budget."""

import copy
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.examples import Example
from lapdata.metrics.overlap import Tally
from lapdata.models import run_files, schedule, validation
from lapdata.models.architectures import build_network
from lapdata.models.checkpoints import Position, State, restore, state_of
from lapdata.models.devices import choose_device, mixed_precision, on_device, seeded
from lapdata.models.predictor import Predictor
from lapdata.models.ranks import ALONE, Ranks
from lapdata.models.reports import Outcome, TrainingStatus, Watch, no_watch
from lapdata.models.run_files import RunCard
from lapdata.models.samples import Sample, Samples, as_batch
from lapdata.models.segmenter import Segmenter, Size, Truth

Stopwatch = Callable[[], float]
"""Seconds since the command began."""

_CHECKPOINT_SECONDS = 60
_CLOSING_SECONDS = 3
"""For what no stopwatch in here sees: starting Python, the last writes and leaving."""
_SCORING_SHARE = 0.15
_WATCHING_SHARE = 0.025
_PROBE_FRAMES = 4
_STAND_IN_FRAMES = 32
_RECENT_STEPS = 40


def starting_network(card: RunCard, weights: Path | None, parent: Path | None) -> Segmenter:
    """The seeded network, with a parent run's weights or else the recipe's pretrained ones."""
    with seeded(torch.device("cpu"), card.seed):
        network = build_network(card.recipe.network, len(card.classes))
        if parent is not None:
            _inherit(network, parent)
        elif card.recipe.network.pretrained:
            network.load_pretrained(weights)
    return network


def _inherit(network: Segmenter, parent: Path) -> None:
    """Classes added since the parent keep their fresh rows."""
    added = len(run_files.read_card(parent).classes)
    theirs = run_files.read_tensors(parent / run_files.WEIGHTS)
    ours = network.state_dict()
    if ours.keys() != theirs.keys() or any(
        value.shape != ours[name].shape
        and (value.shape[1:] != ours[name].shape[1:] or len(value) != added)
        for name, value in theirs.items()
    ):
        raise UsageError(f'run "{parent.name}" has another network; give the --model that it had')
    for name, value in theirs.items():
        if not name.startswith("objective."):
            ours[name][tuple(map(slice, value.shape))] = value


def _optimiser(network: Segmenter, card: RunCard) -> torch.optim.Optimizer:
    training = card.recipe.training
    backbone = set(network.backbone.parameters())
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trained if (p in backbone) == inside], "peak_rate": rate}
        for inside, rate in ((True, training.backbone_rate), (False, training.rate))
    ]
    return torch.optim.AdamW(groups, weight_decay=training.weight_decay, fused=True)


@dataclass(frozen=True, slots=True)
class _Briefing:
    """All that the other processes need of the first, but for the frames' files."""

    folder: Path
    card: RunCard
    fitted: Sequence[Example]
    device: str
    state: State


def follow(ranks: Ranks) -> object:
    """Take the steps that the first process calls, if any. Returns what it tells after them."""
    told = ranks.hear()
    if not isinstance(told, _Briefing):
        return told
    network = build_network(told.card.recipe.network, len(told.card.classes))
    device = ranks.own(choose_device(told.device))
    Trainer(
        told.folder, told.card, network, told.fitted, (), device, time.monotonic, ranks, told.state
    ).follow()
    return ranks.hear()


class Trainer:
    """One sitting of a run. It goes on from `state`, or from the folder's checkpoint if there
    is one. Of several `ranks`, the first calls `run` and the others `follow`."""

    def __init__(
        self,
        folder: Path,
        card: RunCard,
        network: Segmenter,
        fitted: Sequence[Example],
        tuned: Sequence[Example],
        device: torch.device,
        stopwatch: Stopwatch,
        ranks: Ranks = ALONE,
        state: State | None = None,
    ) -> None:
        self._folder, self._card, self._device, self._ranks = folder, card, device, ranks
        self._fitted, self._tuned, self._left_out = fitted, tuned, 0
        self._training, self._merge = card.recipe.training, card.merge
        self._class_count = len(card.classes)
        self._budget = math.inf if card.minutes is None else 60 * card.minutes
        self._stopwatch, self._earlier_seconds = stopwatch, 0.0
        # Frozen random layers would be of no use.
        if self._training.freeze_first_stage and (card.recipe.network.pretrained or card.parent):
            network.freeze_first_stage()
        self._network = on_device(network, device)
        self._optimiser = _optimiser(network, card)
        self._recent: deque[tuple[float, Tally]] = deque(maxlen=_RECENT_STEPS)
        self._val_dice: float | None = None
        self._checkpoint = folder / run_files.CHECKPOINT
        if state is None and self._checkpoint.exists():
            state = run_files.read_tensors(self._checkpoint)
        if state is not None:
            self._position = restore(state, network, self._optimiser)
            self._earlier_seconds = self._position.seconds
        else:
            self._position = Position(size=self._input_size())
        self._predictor = Predictor(network, self._position.size, self._merge, device)

    @property
    def _steps_per_epoch(self) -> int:
        return math.ceil(len(self._fitted) / self._training.batch)

    def _seconds(self) -> float:
        return self._earlier_seconds + self._stopwatch()

    def _samples(self, size: Size) -> Samples:
        return Samples(self._fitted, self._merge, self._card.recipe, size, self._card.seed)

    def _input_size(self) -> Size:
        aspect = 1 if self._training.square else schedule.usual_aspect(self._fitted)
        if self._card.minutes is None or not self._training.fit_width:
            return schedule.size_for(self._training.width, aspect)
        # Time a few steps of a copy. The first one also builds kernels.
        cpu_width = 192 if self._network.clip_frames == 1 else 96
        size = schedule.size_for(cpu_width if self._device.type == "cpu" else 448, aspect)
        samples = next(self._samples(size).for_steps([(0, size)]))
        network, times = copy.deepcopy(self._network).train(), []
        for _ in range(3):
            before = self._seconds()
            self._backward(network, samples, ALONE)
            times.append(self._seconds() - before)
        pixels_a_second = len(samples) * size[0] * size[1] / min(times)
        return schedule.fitted_size(
            pixels_a_second * (self._budget - self._seconds()), aspect, self._fitted
        )

    def _backward(
        self, network: Segmenter, samples: list[Sample], ranks: Ranks
    ) -> tuple[float, Tally]:
        pictures, truth = as_batch(
            samples, self._merge, self._class_count, self._device, network.clip_frames
        )
        with mixed_precision(self._device), ranks.sharing():
            loss, log_probabilities = self._loss(network, samples, pictures, truth)
        torch.autograd.backward(loss)
        ranks.average_gradients(network)
        return loss.item(), validation.batch_confusion(log_probabilities, truth)

    def _loss(
        self, network: Segmenter, samples: Sequence[Sample], pictures: Tensor, truth: Truth
    ) -> tuple[Tensor, Tensor]:
        return network.loss(pictures, truth)

    def _step(self, samples: list[Sample]) -> None:
        factor = schedule.rate_factor(self._position, self._training)
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak_rate"] * factor
        # As the weights settle, average more batches: a few small ones give noisy statistics.
        for module in self._network.train().modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = max(0.1 * factor, 0.02, 5 / (self._position.step + 10))
        self._optimiser.zero_grad()
        # Dropout, too, depends only on seed and step.
        with seeded(self._device, hash((self._card.seed, self._position.step)) ^ self._ranks.rank):
            loss, matrix = self._backward(self._network, samples, self._ranks)
        if self._ranks.leads and not math.isfinite(loss):
            raise InputError("the loss is no longer a number; lower the recipe's rates")
        self._optimiser.step()
        self._recent.append((loss, matrix))
        self._position.step += 1

    def _seconds_to_score_a_frame(self) -> float:
        if not self._tuned:
            return 0
        times = []
        for _ in range(2):  # The first pass also builds kernels.
            before = self._seconds()
            probe = validation.tuning_scores(
                self._predictor, self._tuned, self._class_count, _PROBE_FRAMES
            )
            times.append((self._seconds() - before) / probe.frames)
        return min(times)

    def _validate(self, watched: Sequence[Example]) -> float:
        """The loss on these val frames. With no val side, a few training frames stand in."""
        examples = watched or validation.spread(self._fitted, _STAND_IN_FRAMES)
        loss, dice = validation.loss_and_dice(
            self._predictor, examples, self._class_count, self._training.batch
        )
        self._val_dice = dice if watched else None
        return loss

    def _status(self) -> TrainingStatus:
        losses, matrices = zip(*self._recent, strict=True)
        position = self._position
        return TrainingStatus(
            self._folder.name,
            position.done,
            self._seconds(),
            position.step / self._steps_per_epoch,
            fmean(losses),
            validation.mean_dice(np.sum(matrices, axis=0)),
            self._val_dice,
        )

    def _state(self) -> State:
        return state_of(self._network, self._optimiser, self._position)

    @property
    def _last_step(self) -> float:
        return (self._training.epochs or math.inf) * self._steps_per_epoch

    def _batches(self, done_at: Callable[[int], float]) -> Iterator[list[Sample]]:
        """From the present step on. `done_at` is asked only if the clock has a say."""
        first, size = self._position.step, self._position.size

        def steps() -> Iterator[tuple[int, Size]]:
            for step in count(first):
                done = done_at(step) if self._card.minutes else step / self._last_step
                yield step, schedule.size_at(done, size, self._training)

        return self._samples(size).for_steps(steps(), self._ranks)

    def follow(self) -> None:
        """The clock, validation and files are the first process's alone."""
        self._ranks.connect(self._device)
        for samples in self._batches(lambda _: self._position.done):
            if (position := self._ranks.hear()) is None:
                return
            self._position = position
            self._step(samples)

    def _fit_until(self, deadline: float, watched: Sequence[Example], watch: Watch) -> None:
        position, training, last_step = self._position, self._training, self._last_step
        if self._ranks.count > 1:
            device = self._device.type
            self._ranks.tell(
                _Briefing(self._folder, self._card, self._fitted, device, self._state())
            )
            self._ranks.connect(self._device)
        began, done_before = self._seconds(), position.done

        def done_at(step: int) -> float:
            spent = (self._seconds() - began) / max(deadline - began, 1e-9)
            return min(1, max(step / last_step, done_before + (1 - done_before) * spent))

        batches, saved = self._batches(done_at), began
        plateau = training.schedule == "plateau"
        while position.done < 1:
            self._ranks.tell(position)
            self._step(next(batches))
            epoch_ends = position.step % self._steps_per_epoch == 0
            if plateau and epoch_ends and done_at(position.step) < 1:
                schedule.note_epoch_loss(position, self._validate(watched))
            position.done = max(position.done, done_at(position.step))
            if self._seconds() - saved >= self._checkpoint_seconds and position.done < 1:
                if watched and not plateau:
                    self._validate(watched)
                saved = position.seconds = self._seconds()
                run_files.write_tensors(self._checkpoint, self._state())
            watch(self._status())
        self._ranks.tell(None)

    @property
    def _checkpoint_seconds(self) -> float:
        return min(max(self._budget / 10, 10), _CHECKPOINT_SECONDS)

    def run(self, watch: Watch = no_watch) -> Outcome:
        """Fit, score on val, and leave the weights and the finished card in the folder."""
        frame_seconds = max(self._seconds_to_score_a_frame(), 1e-6)

        def affordable(seconds: float) -> float:
            return min(max(seconds / frame_seconds, _PROBE_FRAMES), len(self._tuned))

        scored = affordable(_SCORING_SHARE * self._budget)
        # The plateau schedule acts on the val loss. For the display, a few frames are enough.
        watched = affordable(_WATCHING_SHARE * self._checkpoint_seconds)
        if self._training.schedule == "plateau":
            watched = scored
        deadline = self._budget - _CLOSING_SECONDS - (1.3 * scored + watched) * frame_seconds
        self._fit_until(deadline, validation.spread(self._tuned, watched), watch)

        run_files.write_tensors(self._folder / run_files.WEIGHTS, self._network.state_dict())
        scores = None
        if self._tuned:
            scores = validation.tuning_scores(
                self._predictor, self._tuned, self._class_count, scored
            )
        position, device = self._position, str(self._device)
        epochs = position.step / self._steps_per_epoch
        outcome = Outcome(
            position.size, position.step, epochs, self._seconds(), device, scores, self._left_out
        )
        run_files.write_card(self._folder, self._card.model_copy(update={"outcome": outcome}))
        run_files.remove_checkpoint(self._folder)
        return outcome
