"""Training a run on the approved frames of the training patients."""

import hashlib
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from lapdata.domain.errors import InputError, LapdataError, UsageError
from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.domain.progress import Progress, no_progress
from lapdata.models.reports import Outcome, TrainingStatus, Watch, no_watch
from lapdata.store.recorded import require_sound
from lapdata.store.store import Store
from lapdata.system import torchrun
from lapdata.workflows.learning import runs
from lapdata.workflows.learning.clips import find_clips, sound_clips, usual_spacing
from lapdata.workflows.learning.examples import approved_examples, mend_masks, require_approved
from lapdata.workflows.learning.runs import Run
from lapdata.workflows.splits.splitting import fix_split

if TYPE_CHECKING:
    from lapdata.models.run_files import RunCard
    from lapdata.models.segmenter import Segmenter

DEFAULT_RECIPE = "amay-net"
DEFAULT_MINUTES = 10
_MOST_MINUTES = 1_000_000


@dataclass(frozen=True, slots=True)
class TrainResult:
    """`frames` and `patients` count what the run was fitted on.

    A run that sees several `clip_frames` has a `spacing_s`, unless all its frames were stills.
    """

    run: str
    recipe: str
    folder: Path
    resumed: bool
    frames: int
    patients: int
    outcome: Outcome
    clip_frames: int = 1
    spacing_s: float | None = None


@dataclass(frozen=True, slots=True)
class _Request:
    recipe: str
    minutes: float | None
    epochs: int | None
    seed: int
    merged: list[list[int]]
    start_from: str | None


def train(
    store: Store,
    recipe: str = DEFAULT_RECIPE,
    *,
    minutes: float | None = None,
    epochs: int | None = None,
    name: str | None = None,
    seed: int = 0,
    device: str | None = None,
    merge: Sequence[str] = (),
    start_from: str | None = None,
    progress: Progress = no_progress,
    watch: Watch = no_watch,
) -> TrainResult:
    """Train a new run, or resume the unfinished one called `name`. This fixes the split.

    With no `name`, it resumes a run that the same call began on the same frames.
    `minutes` is wall time for the whole call, scoring included. With only `epochs`, a seed gives
    the same run every time. Each of `merge` is classes between commas, to be trained as one.
    Under torchrun every process calls this, the first one's options count, and all get its result.
    """
    if torchrun.rank():
        return follow()
    began = time.monotonic()
    if minutes is not None and not 0 < minutes <= _MOST_MINUTES:
        raise UsageError(f"--minutes must be above 0 and at most {_MOST_MINUTES:,}")
    if epochs is not None and epochs < 1:
        raise UsageError("--epochs must be 1 or more")
    if not 0 <= seed < 2**32:
        raise UsageError(f"--seed must be from 0 to {2**32 - 1}")
    merged = Merge.parse(merge, store.classes()).to_json()
    request = _Request(recipe, minutes, epochs, seed, merged, start_from)
    if name is None:
        name = _cut_short(store, request, progress) or _free_name(store, recipe)

    def stopwatch() -> float:
        return time.monotonic() - began

    def report(status: TrainingStatus) -> None:
        progress("Training", status.done, 1)
        watch(status)

    with _only_trainer_of(store, name):
        run = next((known for known in runs.list_runs(store) if known.name == name), None)
        if run is not None and run.finished:
            raise UsageError(f'run "{name}" is finished; give another --name')
        from lapdata.models.accurate import AccurateNet
        from lapdata.models.accurate_training import EncodeOnceTrainer
        from lapdata.models.devices import choose_device
        from lapdata.models.encoder import FeatureCache
        from lapdata.models.quick import QuickNet
        from lapdata.models.quick_training import train_quick
        from lapdata.models.ranks import Ranks
        from lapdata.models.run_files import remove_checkpoint
        from lapdata.models.training import Trainer

        ranks, resumed = Ranks.join(), run is not None
        chosen = ranks.own(choose_device(device))
        if run:
            run, card, network = _resume(store, run, request)
            _check_can_be_shared(card, ranks.count, chosen.type)
        else:
            card = _card(store, request)
            _check_can_be_shared(card, ranks.count, chosen.type)
            run, card, network = _begin(store, name, card, request, progress)
        fitted = runs.run_examples(store, run, "fitted")
        # A link or a correction found since may have put a val patient among the fitted ones.
        seen = runs.used_patients(store, run, "fitted")
        tuned = [
            example
            for example in runs.run_examples(store, run, "tuned")
            if example.split == "val" and example.patient not in seen and not example.biased
        ]
        if network.clip_frames > 1 and not card.outcome:
            card = _with_spacing(store, run, card, fitted)
            fitted, tuned = (_with_clips(store, card, each, progress) for each in (fitted, tuned))
        elif not card.outcome:
            require_sound(((e.image, e.checksum) for e in fitted + tuned), progress)
        mend_masks(store, fitted + tuned, progress)
        if not fitted:
            raise LapdataError(
                f'every frame of run "{name}" is now held or erased; give another --name'
            )
        if card.outcome:
            outcome = card.outcome
            remove_checkpoint(run.folder)
        elif isinstance(network, QuickNet):
            features = FeatureCache(store.root, store.settings.weights, device=device)
            outcome = train_quick(
                run.folder, card, network, fitted, tuned, features, stopwatch, progress
            )
        elif isinstance(network, AccurateNet) and chosen.type == "cpu":
            once = EncodeOnceTrainer(run.folder, card, network, fitted, tuned, chosen, stopwatch)
            once.encode(store.root, progress)
            outcome = once.run(report)
        else:
            trainer = Trainer(run.folder, card, network, fitted, tuned, chosen, stopwatch, ranks)
            outcome = trainer.run(report)
        runs.finish_run(store, run)
    patients = len({example.patient for example in fitted})
    clips = network.clip_frames, card.spacing_s
    result = TrainResult(
        name, run.recipe, run.folder, resumed, len(fitted), patients, outcome, *clips
    )
    ranks.tell(result)
    return result


def follow() -> TrainResult:
    """`train` in each of torchrun's processes but the first. It opens no workspace."""
    from lapdata.models import training
    from lapdata.models.ranks import Ranks

    result = training.follow(Ranks.join())
    assert isinstance(result, TrainResult)
    return result


def _check_can_be_shared(card: RunCard, processes: int, device: str) -> None:
    architecture, batch = card.recipe.network.architecture, card.recipe.training.batch
    if processes > 1 and (architecture == "quick" or (architecture, device) == ("accurate", "cpu")):
        raise UsageError(
            f'"{card.recipe_name}" is fitted to cached features in one process; '
            "run `lapdata train` without torchrun"
        )
    if processes > batch:
        raise UsageError(
            f'"{card.recipe_name}" has batches of {batch}, too few for {processes} processes; '
            "start fewer, or raise `batch` in a recipe that extends it"
        )


def _with_spacing(store: Store, run: Run, card: RunCard, fitted: Sequence[Example]) -> RunCard:
    """The recipe's spacing or else the frames' own. It is settled before the first step."""
    from lapdata.models.clip_segmenter import ClipOptions
    from lapdata.models.run_files import CHECKPOINT, write_card

    options, ids = card.recipe.network, [example.frame for example in fitted]
    assert isinstance(options, ClipOptions)
    if (run.folder / CHECKPOINT).exists():
        return card
    spacing_s = options.spacing_s or usual_spacing(store, ids)
    # A network that never saw motion would be misled by it.
    if all(len(set(clip)) == 1 for clip in find_clips(store, ids, spacing_s).values()):
        spacing_s = None
    card = card.model_copy(update={"spacing_s": spacing_s})
    write_card(run.folder, card)
    return card


def _with_clips(
    store: Store, card: RunCard, examples: Sequence[Example], progress: Progress
) -> list[Example]:
    """Less any example that the screening of its neighbours holds."""
    ids, frames = [example.frame for example in examples], card.recipe.network.clip_frames
    clips = sound_clips(store, ids, card.spacing_s, frames, progress)
    return [
        replace(example, clip=tuple(one.image for one in clips[example.frame]))
        for example in examples
        if example.frame in clips
    ]


def _cut_short(store: Store, request: _Request, progress: Progress) -> str | None:
    """The last unnamed run of this recipe, if it was stopped and a new one would be the same."""
    unnamed = rf"{re.escape(request.recipe)}-\d+"
    known = runs.list_runs(store)
    run = next((run for run in reversed(known) if re.fullmatch(unnamed, run.name)), None)
    if run is None or run.finished or run.withdrawn_at:
        return None
    from lapdata.models.run_files import CARD, read_card

    card, parent = (
        _card(store, request),
        {one.id: one.name for one in known}.get(run.parent_id or 0),
    )
    try:
        with _only_trainer_of(store, run.name):
            begun = read_card(run.folder) if (run.folder / CARD).exists() else card
    except UsageError, InputError:
        return None
    settled = {"outcome": None, "spacing_s": None, "seed": run.seed, "parent": parent}
    if begun.model_copy(update=settled) != card:
        return None
    used = runs.run_examples(store, run, "fitted"), runs.run_examples(store, run, "tuned")
    return run.name if used == _examples_for(store, card, progress) else None


def _examples_for(
    store: Store, card: RunCard, progress: Progress
) -> tuple[list[Example], list[Example]]:
    """Those that a new run is fitted on, and those that it is scored on."""
    from lapdata.models.quick import MOST_FITTED, QuickOptions
    from lapdata.models.validation import spread

    fix_split(store)
    examples = approved_examples(store, ["train", "val"], progress)
    fitted = [example for example in examples if example.split == "train"]
    if isinstance(card.recipe.network, QuickOptions):
        fitted = spread(fitted, MOST_FITTED)
    return fitted, [example for example in examples if example.split == "val"]


def _free_name(store: Store, recipe: str) -> str:
    taken = {run.name.casefold() for run in runs.list_runs(store)}
    taken |= {folder.name.casefold() for folder in store.root.glob("runs/*")}
    names = (f"{recipe}-{number}" for number in count(1))
    return next(name for name in names if name.casefold() not in taken)


@contextmanager
def _only_trainer_of(store: Store, name: str) -> Iterator[None]:
    # Hashed, because nothing has yet checked that the name can be a file's.
    key = hashlib.sha256(ascii(name.casefold()).encode()).hexdigest()[:16]
    try:
        with FileLock(store.root / "runs" / ".locks" / key, timeout=0):
            yield
    except Timeout as error:
        raise UsageError(f'run "{name}" is being trained now; give another --name') from error


def _card(store: Store, request: _Request) -> RunCard:
    from lapdata.models.recipes import load_recipe
    from lapdata.models.run_files import RunCard

    recipe = load_recipe(request.recipe, store.root)
    training = recipe.training.model_copy(
        update={"epochs": request.epochs or recipe.training.epochs}
    )
    return RunCard(
        recipe_name=request.recipe,
        recipe=recipe.model_copy(update={"training": training}),
        classes=store.classes().names,
        merged=request.merged,
        seed=request.seed,
        minutes=request.minutes or (None if training.epochs else DEFAULT_MINUTES),
        parent=request.start_from,
    )


def _begin(
    store: Store, name: str, card: RunCard, request: _Request, progress: Progress
) -> tuple[Run, RunCard, Segmenter]:
    from lapdata.models.quick import QuickOptions
    from lapdata.models.run_files import write_card
    from lapdata.models.training import starting_network

    is_quick = isinstance(card.recipe.network, QuickOptions)
    if is_quick and request.start_from is not None:
        raise UsageError("a quick run fits its head afresh; leave out --start-from")
    parent = None if request.start_from is None else runs.find_run(store, request.start_from)
    if name in {folder.name for folder in store.root.glob("runs/*")}:
        raise UsageError(f"{store.root / 'runs' / name} exists already; give another --name")
    require_approved(store)
    fitted, tuned = _examples_for(store, card, progress)
    if not fitted:
        raise LapdataError(
            "no training patient has an approved frame; `lapdata status` shows where frames are"
        )
    # Before the record, so that weights which cannot be had leave no run behind.
    network = starting_network(card, store.settings.weights, parent.folder if parent else None)
    run = runs.begin_run(store, name, request.recipe, request.seed, fitted, tuned, parent)
    write_card(run.folder, card)
    return run, card, network


def _resume(store: Store, run: Run, request: _Request) -> tuple[Run, RunCard, Segmenter]:
    from lapdata.models import run_files
    from lapdata.models.architectures import build_network
    from lapdata.models.training import starting_network

    run.warn_if_withdrawn()
    parent = next((known for known in runs.list_runs(store) if known.id == run.parent_id), None)
    if not (run.folder / run_files.CARD).exists():  # Killed just after it was recorded.
        recorded = _Request(
            run.recipe,
            request.minutes,
            request.epochs,
            run.seed,
            request.merged,
            parent.name if parent else None,
        )
        run_files.write_card(run.folder, _card(store, recorded))
    card = run_files.read_card(run.folder)
    _check_same_options(run, card, request)
    if card.outcome or (run.folder / run_files.CHECKPOINT).exists():
        return run, card, build_network(card.recipe.network, len(card.classes))
    network = starting_network(card, store.settings.weights, parent.folder if parent else None)
    return run, card, network


def _check_same_options(run: Run, card: RunCard, request: _Request) -> None:
    """An option that is left out keeps the run's own value. One that differs is a mistake."""
    for option, given, default, own in (
        ("model", request.recipe, DEFAULT_RECIPE, card.recipe_name),
        ("minutes", request.minutes, None, card.minutes),
        ("epochs", request.epochs, None, card.recipe.training.epochs),
        ("seed", request.seed, 0, card.seed),
        ("merge", request.merged, [], card.merged),
        ("start-from", request.start_from, None, card.parent),
    ):
        if given not in (default, own):
            raise UsageError(
                f'run "{run.name}" is unfinished and began with another --{option}; '
                "leave that out to resume it, or give another --name"
            )
