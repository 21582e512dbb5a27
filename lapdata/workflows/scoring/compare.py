"""`compare`: several models, trained alike and scored on the same held-out frames."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from lapdata.domain.errors import InputError, Problem, UsageError
from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.domain.patients import Side
from lapdata.domain.progress import Progress, no_progress
from lapdata.metrics.frames import Conventions, FrameScore
from lapdata.metrics.summary import paired_difference, summarise
from lapdata.models.reports import Watch, no_watch
from lapdata.store.store import Store
from lapdata.system.durable import write_whole
from lapdata.system.parallel import in_threads
from lapdata.workflows.learning.run_tools import describe_runs
from lapdata.workflows.learning.runs import Run, used_patients
from lapdata.workflows.scoring.compare_entrants import (
    Entrants,
    Terms,
    find_entrants,
    plan_runs,
    trained,
)
from lapdata.workflows.scoring.comparison import Compared, Comparison, Cost
from lapdata.workflows.scoring.comparison_tables import as_csv, as_markdown
from lapdata.workflows.scoring.evaluate import (
    clips_for,
    held_out,
    measure_speed,
    note_relabelled,
    refuse_fitted,
)
from lapdata.workflows.scoring.evaluate_folder import MaskFolder
from lapdata.workflows.scoring.evaluation import OverTime, Speed
from lapdata.workflows.scoring.judging import Judge, Judged, Totals
from lapdata.workflows.scoring.score_tables import check_destinations

if TYPE_CHECKING:
    from lapdata.models.predictor import Predictor

_TIMING_SECONDS, _MOST_TIMINGS = 1.5, 5


@dataclass(frozen=True, slots=True)
class _Scored:
    frames: list[FrameScore]
    over_time: OverTime | None
    cost: Cost | None = None


def compare(
    store: Store,
    models: Sequence[Path | str],
    *,
    minutes: float | None = None,
    epochs: int | None = None,
    split: str = "val",
    merge: Sequence[str] = (),
    export: Path | str | None = None,
    seed: int = 0,
    device: str | None = None,
    out: Path | str | None = None,
    progress: Progress = no_progress,
    watch: Watch = no_watch,
) -> Comparison:
    """Score recipes, finished runs and folders of masks alike. The first is the baseline.

    Each recipe is trained for `minutes` or `epochs`, unless an earlier call has done just that.
    `out` gets comparison.md and comparison.csv. This fixes the split.
    """
    if isinstance(models, str) or len(models) < 2:
        raise UsageError("give two or more models; `lapdata evaluate` scores one")
    if not 0 <= seed < 2**32:
        raise UsageError(f"--seed must be from 0 to {2**32 - 1}")
    check_destinations(None, out)
    terms = Terms(minutes, epochs, seed, merge, device)
    entrants = find_entrants(store, models, terms)
    if export is not None and not entrants.folders:
        raise UsageError("--export says what a folder of masks was made for; give that folder too")
    notes: list[str] = []
    field = _Field(store, entrants, split, merge, export, notes, progress)
    run_names = plan_runs(store, entrants.recipes, terms, progress)
    scored = {name: field.score_folder(name) for name in entrants.folders}
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)

    runs, problems = dict(entrants.runs), []
    for recipe in entrants.recipes:
        try:
            runs[recipe] = trained(store, recipe, run_names[recipe], terms, watch)
        except InputError as error:
            if recipe == entrants.names[0]:
                raise
            problems.append(Problem(recipe, str(error)))
    # Only now, so that all are timed one after the other, on a machine in one state.
    scored |= {name: field.score_run(name, run, device) for name, run in runs.items()}
    notes += _unequal_training(store, runs.values())

    patients = [example.patient for example in field.examples]
    baseline = scored[entrants.names[0]]
    rows = [
        Compared(
            name,
            summarise(own.frames, field.classes, patients, seed),
            None
            if own is baseline
            else paired_difference(own.frames, baseline.frames, field.classes, patients, seed),
            own.over_time,
            own.cost,
        )
        for name in entrants.names
        if (own := scored.get(name))
    ]
    tuned = (used_patients(store, run, "tuned") for run in runs.values())
    tuning = split == Side.VAL or any(not used.isdisjoint(patients) for used in tuned)
    unique = list(dict.fromkeys(notes))
    result = Comparison(split, tuning, len(patients), len(set(patients)), rows, unique, problems)
    if out is not None:
        write_whole(Path(out, "comparison.md"), as_markdown(result).encode(errors="replace"))
        write_whole(Path(out, "comparison.csv"), as_csv(result))
    return result


class _Field:
    """The frames and classes that every entrant can be scored on, and scoring on them."""

    def __init__(
        self,
        store: Store,
        entrants: Entrants,
        split: str,
        merge: Sequence[str],
        export: Path | str | None,
        notes: list[str],
        progress: Progress,
    ) -> None:
        from lapdata.models.run_files import read_card

        self._store, self._notes, self._progress = store, notes, progress
        classes = store.classes()
        asked = Merge.parse(merge, classes)
        judge = Judge(asked, len(classes), classes.foreground_ids, Conventions())
        self.examples = held_out(store, split, False, notes, progress)
        self._folders = {
            name: MaskFolder(store, folder, export) for name, folder in entrants.folders.items()
        }
        # Each judge's merge takes in the one before, so the last has every entrant's.
        self._knows = dict.fromkeys(entrants.recipes, judge.knows)
        for name, run in entrants.runs.items():
            refuse_fitted(store, run, self.examples)
            judge = judge.for_run(read_card(run.folder).merge, classes, [])
            self._knows[name] = judge.knows
        for name, folder in self._folders.items():
            judge = replace(judge, knows=classes.foreground_ids)
            judge, self.examples = folder.as_exported(judge, self.examples, notes)
            self._knows[name] = judge.knows
            notes.append(
                f"lapdata cannot check which patients the tool behind {name} was fitted on."
            )
        self._judge = judge
        self.classes = replace(judge, knows=frozenset.intersection(*self._knows.values())).names
        if not self.classes:
            raise UsageError("these models have no class in common")
        if judge.merge.groups != asked.groups:
            notes.append("Classes that one model cannot tell apart are merged for all.")
        if rest := [c.name for c in judge.merge.classes[1:] if c.id not in self.classes]:
            notes.append(f"Not scored, because a model does not know them: {', '.join(rest)}.")
        note_relabelled(store, self.examples, notes)

    def score_folder(self, name: str) -> _Scored:
        folder, judge = self._folders[name], replace(self._judge, knows=self._knows[name])
        if folder.strays:
            self._notes.append(
                f"Files in {name} that are named after no frame: {len(folder.strays)}."
            )
        return self._total(name, folder.judged(judge, self.examples, self._notes))

    def score_run(self, name: str, run: Run, device: str | None) -> _Scored:
        from lapdata.models.predictor import Predictor

        refuse_fitted(self._store, run, self.examples)
        record = next(known for known in describe_runs(self._store) if known.name == run.name)
        predictor = Predictor.load(run.folder, device, onnx=False)
        judge = replace(self._judge, knows=self._knows[name])
        clips = clips_for(self._store, predictor, self.examples, self._progress)
        predictions = predictor.predict_files(clips)
        judged = in_threads(lambda pair: judge.mask(pair[0], pair[1].mask()), predictions)
        scored, network, outcome = self._total(name, judged), predictor.network, record.outcome
        if outcome is None:
            raise InputError(f"{run.folder}: this run is not finished")
        only_in_loss = set(network.objective.parameters())
        cost = Cost(
            run.name,
            run.recipe,
            record.frames,
            outcome.seconds / 60,
            outcome.epochs,
            outcome.device,
            sum(values.numel() for values in network.parameters() if values not in only_in_loss),
            _median_speed(predictor, self.examples),
        )
        return replace(scored, cost=cost)

    def _total(self, name: str, outcomes: Iterable[Judged | Problem]) -> _Scored:
        totals = Totals(self._judge, self.examples)
        for done, outcome in enumerate(outcomes, 1):
            # Leaving out the frames that a tool failed on would flatter it.
            if isinstance(outcome, Problem):
                raise InputError(
                    f"{name}: {outcome}. A comparison needs every frame's mask; "
                    "`lapdata evaluate --predictions` lists all that are wrong"
                )
            totals.add(outcome)
            self._progress(f"Scoring {name}", done, len(self.examples))
        if over_time := totals.over_time():
            kept = [item for item in over_time.classes if item.id in self.classes]
            over_time = replace(over_time, classes=kept)
        return _Scored([score for _, score in totals.frames], over_time)


def _median_speed(predictor: Predictor, examples: Sequence[Example]) -> Speed:
    """A quick network is timed several times, since one short timing is mostly noise."""
    first = measure_speed(predictor, examples)
    count = min(int(_TIMING_SECONDS * first.frames_per_second / first.frames), _MOST_TIMINGS)
    speeds = [first, *(measure_speed(predictor, examples) for _ in range(count - 1))]
    return sorted(speeds, key=lambda speed: speed.frames_per_second)[len(speeds) // 2]


def _unequal_training(store: Store, runs: Iterable[Run]) -> list[str]:
    from lapdata.models.run_files import read_card

    cards = {run.name: read_card(run.folder) for run in runs}
    records = [record for record in describe_runs(store) if record.name in cards]
    budgets = {(c.minutes, c.minutes or c.recipe.training.epochs, c.parent) for c in cards.values()}
    notes = []
    if len(budgets) > 1:
        notes.append("These runs had unequal budgets, or one started from another run.")
    if len({(record.frames, record.patients) for record in records}) > 1:
        notes.append("These runs were fitted on different frames.")
    return notes
