"""`evaluate`: a run, or another tool's masks, scored on held-out patients."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import LapdataError, Problem, SplitError, UsageError, naming
from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.domain.patients import HELD_OUT_SIDES, Side
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.images import read_picture
from lapdata.metrics.frames import Conventions
from lapdata.metrics.speed import frames_per_second
from lapdata.metrics.summary import Summary, summarise
from lapdata.store.recorded import require_sound
from lapdata.store.store import Store
from lapdata.store.tables import events
from lapdata.system.executor import Once
from lapdata.system.parallel import in_threads
from lapdata.workflows.executors import open_executor
from lapdata.workflows.learning.clips import sound_clips
from lapdata.workflows.learning.examples import approved_examples, mend_masks, require_approved
from lapdata.workflows.learning.predict_frames import RunModel, clip_files
from lapdata.workflows.learning.runs import Run, find_run, used_patients
from lapdata.workflows.scoring.browse_relabel import MODEL_INFLUENCE
from lapdata.workflows.scoring.evaluate_folder import MaskFolder
from lapdata.workflows.scoring.evaluation import Evaluation, Speed
from lapdata.workflows.scoring.evaluation_record import Recorder
from lapdata.workflows.scoring.judging import JUDGED_AT_ONCE, Judge, Judged, Totals
from lapdata.workflows.scoring.score_tables import check_destinations
from lapdata.workflows.splits.splitting import fix_split

if TYPE_CHECKING:
    from lapdata.models.predictor import Predictor

_TIMED_FRAMES = 16


def evaluate(
    store: Store,
    *,
    run: str | None = None,
    split: str = "val",
    predictions: Path | str | None = None,
    export: Path | str | None = None,
    merge: Sequence[str] = (),
    include_model_chosen: bool = False,
    tolerance: float = Conventions().tolerance,
    pooled_hd95: bool = False,
    seed: int = 0,
    device: str | None = None,
    ray: str | None = None,
    csv: Path | str | None = None,
    out: Path | str | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Score a run (default: the latest) on a held-out side, at the frames' own size.

    With `predictions`, score that folder's masks instead, which are named by frame id as in an
    export, on that export's classes. Where exports differ, `export` gives its folder or id.
    `seed` is the bootstrap's. `out` gets tables and plots. This fixes the split.
    `ray` is the address of a cluster to work on.
    """
    _check_split(split)
    if run is not None and predictions is not None:
        raise UsageError("give --run or --predictions, not both")
    if export is not None and predictions is None:
        raise UsageError("--export says what --predictions were made for; give both")
    check_destinations(csv, out)
    if seed < 0:
        raise UsageError("--seed must be 0 or more")
    classes = store.classes()
    conventions = Conventions(tolerance, pooled_hd95)
    judge = Judge(Merge.parse(merge, classes), len(classes), classes.foreground_ids, conventions)
    source = (
        find_run(store, run)
        if predictions is None
        else MaskFolder(store, Path(predictions), export)
    )
    notes: list[str] = []
    problems: list[Problem] = []
    examples = held_out(store, split, include_model_chosen, notes, progress)
    tuning = split == Side.VAL

    if isinstance(source, Run):
        refuse_fitted(store, source, examples)
        tuning |= not used_patients(store, source, "tuned").isdisjoint(e.patient for e in examples)
        model = RunModel(source.folder, device, len(examples))
        judge = judge.for_run(model.merge, classes, notes)
        cluster = open_executor(ray, workspace=store.root, networks=True, device=device)
    else:
        problems += source.strays
        judge, examples = source.as_exported(judge, examples, notes)
        cluster = open_executor(ray, files=source.files, workspace=store.root)
    totals, recorder, speed = Totals(judge, examples), Recorder(), None
    with cluster as executor:
        outcomes: Iterable[Judged | Problem] = (
            model.predict(
                executor,
                judge.prediction,
                clips_for(store, model, examples, progress),
                batch=JUDGED_AT_ONCE,
            )
            if isinstance(source, Run)
            else source.judged(judge, examples, notes, executor)
        )
        for done, outcome in enumerate(outcomes, 1):
            if isinstance(outcome, Problem):
                problems.append(outcome)
            else:
                totals.add(outcome)
                recorder.add(outcome)
            progress("Scoring", done, len(examples))
        if isinstance(source, Run):
            [speed] = executor.run(partial(_speeds, model.predictor), [examples], 1)
    relabelled = note_relabelled(store, [example for example, _ in totals.frames], notes)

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
        speed=speed,
        relabelled=relabelled,
        problems=problems,
        notes=notes,
    )
    recorder.keep(store, result, judge.merge)
    if csv is not None:
        result.write_csv(Path(csv))
    if out is not None:
        result.write(Path(out))
    return result


def _check_split(split: str) -> None:
    if split not in HELD_OUT_SIDES:
        raise UsageError(f"--split is one of: {', '.join(HELD_OUT_SIDES)}")


def held_out(
    store: Store, split: str, include_model_chosen: bool, notes: list[str], progress: Progress
) -> list[Example]:
    """The frames of a held-out side that a score may use. This fixes the split."""
    _check_split(split)
    require_approved(store)
    fix_split(store)
    approved = approved_examples(store, [split], progress)
    if not approved:
        raise LapdataError(
            f"{split} has no approved frames; `lapdata split` shows if it has patients, and "
            "`lapdata status` what to do next"
        )
    chosen = sum(example.chosen_by_model for example in approved)
    unbiased = [example for example in approved if not example.biased]
    proposed = len(approved) - len(unbiased) - chosen
    if not (unbiased or include_model_chosen):
        raise LapdataError(
            f"a model chose or pre-annotated all the approved frames of {split}, which biases a "
            "score; approve evenly sampled ones, or give --include-model-chosen"
        )
    outcome = "that bias these scores" if include_model_chosen else "left out"
    for cause, biased in (
        ("a model chose them", chosen),
        ("their truth began as a proposal", proposed),
    ):
        if biased:
            notes.append(f"Frames {outcome} because {cause}: {biased}.")
    scored = approved if include_model_chosen else unbiased
    mend_masks(store, scored, progress)
    return scored


def note_relabelled(store: Store, examples: Sequence[Example], notes: list[str]) -> list[str]:
    query = select(events.c.frame_id).where(events.c.kind == MODEL_INFLUENCE)
    with store.reading() as connection:
        influenced = set(connection.scalars(query))
    relabelled = [example.frame for example in examples if example.frame in influenced]
    if relabelled:
        notes.append(
            "Frames that were relabelled after being seen beside a prediction, which flatters "
            f"these scores: {len(relabelled)}."
        )
    return relabelled


def refuse_fitted(store: Store, run: Run, examples: Sequence[Example]) -> None:
    if leaked := used_patients(store, run, "fitted") & {example.patient for example in examples}:
        raise SplitError(
            f'run "{run.name}", or a run that it started from, was fitted on footage of '
            f"{', '.join(sorted(leaked))}, so it cannot be scored on {examples[0].split}; "
            "train a new run"
        )


def _picture(example: Example) -> tuple[Example, Picture]:
    with naming(example.image):
        return example, read_picture(example.image)


def clips_for(
    store: Store, model: RunModel | Predictor, examples: Sequence[Example], progress: Progress
) -> Iterator[tuple[Example, list[Path]]]:
    """Neighbours pass the gate as in training, so that a clip is blacked out in all its frames."""
    if model.spacing_s:
        ids = [example.frame for example in examples]
        sound_clips(store, ids, model.spacing_s, model.clip_frames, progress)
    else:
        require_sound(((e.image, e.checksum) for e in examples), progress)
    return clip_files(store, model, ((e, e.frame, e.image) for e in examples))


def _speeds(predictor: Once[Predictor], sets: Iterable[Sequence[Example]]) -> Iterator[Speed]:
    return (measure_speed(predictor(), examples) for examples in sets)


def measure_speed(predictor: Predictor, examples: Sequence[Example]) -> Speed:
    """Timed apart from the scoring, which would take its share of the cores.

    A clip costs the same whatever its frames, so a still's time is that of a sliding clip.
    """
    from lapdata.models.devices import describe_hardware

    size = (examples[0].width, examples[0].height)
    timed = [example for example in examples if (example.width, example.height) == size]
    pictures = list(in_threads(_picture, timed[:_TIMED_FRAMES]))
    rate = frames_per_second(
        lambda batch: (prediction.mask() for _, prediction in predictor.predict_each(batch)),
        pictures,
    )
    hardware = f"{describe_hardware(predictor.device)}, in {predictor.runtime}"
    hardware += ", with sliding clips" * (predictor.clip_frames > 1)
    return Speed(rate, len(pictures), hardware, predictor.size, size)
