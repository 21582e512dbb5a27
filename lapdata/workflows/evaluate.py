"""`evaluate`: a run, or another tool's masks, scored on held-out patients."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select

from lapdata.domain.arrays import Picture
from lapdata.domain.classes import IGNORE, ClassSet
from lapdata.domain.errors import (
    InputError,
    LapdataError,
    Problem,
    SplitError,
    UsageError,
    naming,
)
from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.domain.patients import Side
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.images import read_picture
from lapdata.formats.masks import read_mask
from lapdata.metrics.frames import Conventions
from lapdata.metrics.speed import frames_per_second
from lapdata.metrics.summary import Summary, summarise
from lapdata.splits.groups import connected_groups
from lapdata.store.store import Store
from lapdata.store.tables import frames, releases
from lapdata.system.parallel import in_threads
from lapdata.workflows.evaluation import Evaluation, Speed
from lapdata.workflows.examples import approved_examples
from lapdata.workflows.judging import Judge, Judged, Totals
from lapdata.workflows.mask_folders import check_ids, check_size_is, find_masks, only_mask
from lapdata.workflows.runs import Run, find_run, used_patients
from lapdata.workflows.splitting import fix_split

if TYPE_CHECKING:
    from lapdata.models.predictor import Predictor

_HELD_OUT = (Side.VAL, Side.TEST, Side.EXTERNAL)
_TIMED_FRAMES = 16


def evaluate(
    store: Store,
    *,
    run: str | None = None,
    split: str = "val",
    predictions: Path | str | None = None,
    merge: Sequence[str] = (),
    include_model_chosen: bool = False,
    tolerance: float = Conventions().tolerance,
    pooled_hd95: bool = False,
    seed: int = 0,
    device: str | None = None,
    csv: Path | str | None = None,
    out: Path | str | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Score a run (default: the latest) on a held-out side, at the frames' own size.

    With `predictions`, score that folder's masks instead, which are named by frame id as in an
    export. `seed` is the bootstrap's. `out` gets tables and plots. This fixes the split.
    """
    if split not in _HELD_OUT:
        raise UsageError(f"--split is one of: {', '.join(_HELD_OUT)}")
    if run is not None and predictions is not None:
        raise UsageError("give --run or --predictions, not both")
    if seed < 0:
        raise UsageError("--seed must be 0 or more")
    classes = store.classes()
    conventions = Conventions(tolerance, pooled_hd95)
    judge = Judge(Merge.parse(merge, classes), len(classes), classes.foreground_ids, conventions)
    source = find_run(store, run) if predictions is None else _Folder(store, Path(predictions))
    notes: list[str] = []
    problems: list[Problem] = []
    examples = _held_out(store, split, include_model_chosen, notes, progress)
    tuning = split == Side.VAL

    if isinstance(source, Run):
        _refuse_fitted(store, source, examples)
        tuning |= not used_patients(store, source, "tuned").isdisjoint(e.patient for e in examples)
        predictor, judge = _load(source, device, len(examples), judge, classes, notes)
        outcomes: Iterable[Judged | Problem] = _predicted(predictor, judge, examples)
    else:
        problems += source.strays
        outcomes = source.judged(judge, examples, notes)
    totals = Totals(judge, examples)
    for done, outcome in enumerate(outcomes, 1):
        if isinstance(outcome, Problem):
            problems.append(outcome)
        else:
            totals.add(outcome)
        progress("Scoring", done, len(examples))

    def by(groups_of: Callable[[Example], Iterable[str]]) -> dict[str, Summary]:
        groups = defaultdict(list)
        for example, score in totals.frames:
            for group in groups_of(example):
                groups[group].append((score, example.patient))
        return {
            name: summarise([s for s, _ in members], judge.names, [p for _, p in members], seed)
            for name, members in sorted(groups.items())
        }

    result = Evaluation(
        run=source.name if isinstance(source, Run) else None,
        split=split,
        tuning=tuning,
        conventions=conventions,
        frames=totals.frames,
        summary=by(lambda _: [split]).get(split) or summarise([], judge.names),
        by_patient=by(lambda example: [example.patient]),
        by_centre=by(lambda example: [example.centre]),
        by_tag=by(lambda example: example.tags),
        confusion=totals.confusion(),
        confidence=totals.confidence() if isinstance(source, Run) else None,
        over_time=totals.over_time(),
        speed=_speed(predictor, examples) if isinstance(source, Run) else None,
        problems=problems,
        notes=notes,
    )
    if csv is not None:
        result.write_csv(Path(csv))
    if out is not None:
        result.write(Path(out))
    return result


def _held_out(
    store: Store, split: str, include_model_chosen: bool, notes: list[str], progress: Progress
) -> list[Example]:
    fix_split(store)
    approved = approved_examples(store, [split], progress)
    if not approved:
        raise LapdataError(f"{split} has no approved frames; see `lapdata status`")
    evenly_sampled = [example for example in approved if not example.chosen_by_model]
    chosen = len(approved) - len(evenly_sampled)
    if include_model_chosen:
        notes += [f"Frames that a model chose, which bias these scores: {chosen}."] * bool(chosen)
        return approved
    if not evenly_sampled:
        raise LapdataError(
            f"a model chose all the approved frames of {split}, which biases a score; "
            "approve evenly sampled ones, or give --include-model-chosen"
        )
    notes += [f"Frames left out because a model chose them: {chosen}."] * bool(chosen)
    return evenly_sampled


def _refuse_fitted(store: Store, run: Run, examples: Sequence[Example]) -> None:
    if leaked := used_patients(store, run, "fitted") & {example.patient for example in examples}:
        raise SplitError(
            f'run "{run.name}", or a run that it started from, was fitted on footage of '
            f"{', '.join(sorted(leaked))}, so it cannot be scored on {examples[0].split}; "
            "train a new run"
        )


def _load(
    run: Run, device: str | None, frames: int, judge: Judge, classes: ClassSet, notes: list[str]
) -> tuple["Predictor", Judge]:
    """The run's network, and a judge that keeps to the run's merge and to its classes."""
    from lapdata.models.predictor import Predictor

    predictor = Predictor.load(run.folder, device, frames)
    trained = predictor.merge
    links = (pair for group in (*trained.groups, *judge.merge.groups) for pair in pairwise(group))
    knows = frozenset(item.id for item in trained.classes).union(*trained.groups)
    if newer := [item.name for item in classes if item.id not in knows]:
        notes.append(f"Not scored, because the run is older than they are: {', '.join(newer)}.")
    merge = Merge(connected_groups(links), classes)
    return predictor, Judge(merge, len(classes), knows, judge.conventions)


def _picture(example: Example) -> tuple[Example, Picture]:
    with naming(example.image):
        return example, read_picture(example.image)


def _predicted(
    predictor: "Predictor", judge: Judge, examples: Sequence[Example]
) -> Iterator[Judged]:
    predictions = predictor.predict_each(in_threads(_picture, examples))
    return in_threads(lambda pair: judge.prediction(*pair), predictions)


def _speed(predictor: "Predictor", examples: Sequence[Example]) -> Speed:
    """Timed apart from the scoring, which would take its share of the cores."""
    from lapdata.models.hardware import describe_hardware

    size = (examples[0].width, examples[0].height)
    timed = [example for example in examples if (example.width, example.height) == size]
    pictures = list(in_threads(_picture, timed[:_TIMED_FRAMES]))
    rate = frames_per_second(
        lambda batch: (prediction.mask() for _, prediction in predictor.predict_each(batch)),
        pictures,
    )
    hardware = f"{describe_hardware(predictor.device)}, in {predictor.runtime}"
    return Speed(rate, len(pictures), hardware, predictor.size, size)


class _Folder:
    """Another tool's masks. `strays` are the files that are named after no frame."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, list[Path]] = defaultdict(list)
        for paths in find_masks(folder).values():
            self._files[paths[0].stem] += paths
        with store.reading() as connection:
            unknown = self._files.keys() - set(connection.scalars(select(frames.c.id)))
            self._exports = connection.scalars(select(releases.c.options)).all()
        if len(unknown) == len(self._files):
            raise UsageError(
                f"no mask in {folder} is named after a frame; give each the name of its picture "
                "in the export"
            )
        self.strays = [
            Problem(str(self._files[stem][0]), "is named after no frame")
            for stem in sorted(unknown)
        ]

    def judged(
        self, judge: Judge, examples: Sequence[Example], notes: list[str]
    ) -> Iterator[Judged | Problem]:
        def attempt(example: Example) -> Judged | Problem:
            try:
                file = only_mask(self._files.get(example.frame, []), self._folder)
                with naming(file):
                    predicted = read_mask(file)
                    check_ids(predicted, judge.class_count)
                    check_size_is(predicted, example.width, example.height)
            except InputError as error:
                return Problem(f"frame {example.frame}", str(error))
            return judge.mask(example, predicted)

        abstaining = 0
        for outcome in in_threads(attempt, examples):
            if isinstance(outcome, Judged):
                abstaining += bool(
                    ((outcome.predicted == IGNORE) & (outcome.truth != IGNORE)).any()
                )
            yield outcome
        if abstaining:
            notes.append(f"Predictions with {IGNORE}, which counts as background: {abstaining}.")
        if not judge.merge.groups and any(options["merge"] for options in self._exports):
            notes.append("If these masks are for the export with merged classes, give its --merge.")
        if any(options["split"] == "none" for options in self._exports):
            notes.append(
                "An export had no split: a model that was fitted on it knows these patients."
            )
