"""`simulate`: replay selection on labelled frames, to see what each strategy would have saved."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

from lapdata.domain.arguments import one_or_many
from lapdata.domain.errors import LapdataError, UsageError
from lapdata.domain.patients import Side
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.spreadsheet import encode_csv
from lapdata.selection.strategies import Strategy
from lapdata.store.store import Store
from lapdata.store.tables import frames, patients
from lapdata.system.durable import write_whole
from lapdata.workflows.learning.examples import approved_examples, approved_frames, require_approved
from lapdata.workflows.review.assigning import WORTH_ANNOTATING
from lapdata.workflows.splits.splitting import fix_split

DEFAULT_LABELS = (10, 20, 40, 80, 160)
_MOST_SEEDS = 100


@dataclass(frozen=True, slots=True)
class Trial:
    """`labelled` is below `labels` where only near-duplicates were left."""

    strategy: Strategy
    seed: int
    labels: int
    labelled: int
    patients: int
    dice: float


@dataclass(frozen=True, slots=True)
class Curve:
    """Mean Dice over seeds at each number of labels, and its standard deviation."""

    strategy: Strategy
    mean: list[float]
    deviation: list[float | None]


@dataclass(frozen=True, slots=True)
class Simulation:
    """Dice is the quick recipe's, pooled over val frames: a mean of the classes that they show."""

    labels: list[int]
    seeds: list[int]
    pool_frames: int
    val_frames: int
    curves: list[Curve]
    trials: list[Trial]
    plot: Path
    table: Path


def simulate(
    store: Store,
    *,
    strategies: Sequence[str] = (),
    labels: Sequence[int] = (),
    seeds: int = 5,
    first_seed: int = 0,
    out: Path | str | None = None,
    device: str | None = None,
    progress: Progress = no_progress,
) -> Simulation:
    """Hide the training patients' labels, reveal them as they are chosen, and score on val.

    By default every strategy runs. This fixes the split; it records no selection and no run.
    """
    names = dict.fromkeys(one_or_many(strategies) or Strategy)
    plans = [Strategy.named(name, list(Strategy)) for name in names]
    if not 1 <= seeds <= _MOST_SEEDS or not 0 <= first_seed < 2**32:
        raise UsageError(f"--seeds must be from 1 to {_MOST_SEEDS}, and --first-seed 0 or more")
    if any(number < 1 for number in labels):
        raise UsageError("--labels must be 1 or more")
    folder = store.root / "simulation" if out is None else Path(out)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; the results need a folder")
    require_approved(store)
    fix_split(store)
    # First, since it also takes every approved frame through the privacy gate.
    val = [e for e in approved_examples(store, [Side.VAL], progress) if not e.biased]
    with store.reading() as connection:
        query = approved_frames().add_columns(frames.c.patient_id)
        rows = connection.execute(
            query.where(patients.c.side == Side.TRAIN, WORTH_ANNOTATING)
        ).all()
    if not rows or not val:
        raise LapdataError(
            "a simulation needs approved frames of training patients and of val patients; "
            "`lapdata status` shows where frames are"
        )
    budgets = sorted({min(number, len(rows)) for number in labels or DEFAULT_LABELS})
    seed_list = list(range(first_seed, first_seed + seeds))
    from lapdata.workflows.learning.simulate_replay import Replay

    replay, trials = Replay(store, rows, val, device, progress), []
    for plan, seed in product(plans, seed_list):
        for budget, step in zip(budgets, replay.steps(plan, seed, budgets), strict=True):
            trials.append(Trial(plan, seed, budget, *step))
            progress("Simulating", len(trials), len(plans) * seeds * len(budgets))
    curves = list(_curves(trials, plans, budgets))
    files = folder / "curves.png", folder / "trials.csv"
    result = Simulation(budgets, seed_list, len(rows), replay.val_frames, curves, trials, *files)
    _write(result)
    return result


def _curves(trials: list[Trial], plans: list[Strategy], budgets: list[int]) -> Iterator[Curve]:
    for plan in plans:
        dice = [[t.dice for t in trials if (t.strategy, t.labels) == (plan, n)] for n in budgets]
        deviations = [stdev(each) if len(each) > 1 else None for each in dice]
        yield Curve(plan, [fmean(each) for each in dice], deviations)


def _write(result: Simulation) -> None:
    from lapdata.formats import plots

    header = [field.name for field in fields(Trial)]
    write_whole(result.table, encode_csv(header, map(astuple, result.trials)), sync=False)
    spread = f": mean ± SD of {len(result.seeds)} seeds" * (len(result.seeds) > 1)
    curves = {str(curve.strategy): (curve.mean, curve.deviation) for curve in result.curves}
    plot = plots.learning_curves(f"Val Dice by labelled frames{spread}", result.labels, curves)
    write_whole(result.plot, plot, sync=False)
