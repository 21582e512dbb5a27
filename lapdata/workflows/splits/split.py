"""`split`: showing the split, setting it before it is fixed, and making it anew."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection, exists, select, update

from lapdata.domain.arguments import one_or_many
from lapdata.domain.confirmation import confirmation_code
from lapdata.domain.errors import SplitError, UsageError, did_you_mean
from lapdata.domain.patients import Side, name_key
from lapdata.domain.progress import Progress, no_progress
from lapdata.splits.plan import Plan, parse_ratios
from lapdata.store.patients import centre_names, read_patients
from lapdata.store.split_plan import read_plan, save_plan
from lapdata.store.store import Store
from lapdata.store.tables import patients
from lapdata.workflows.splits.leak_guard import match_footage
from lapdata.workflows.splits.split_summary import SplitSummary, spoiled_by, summarise
from lapdata.workflows.splits.splitting import HAS_FRAMES, IS_FIXED, give_sides


def split(
    store: Store,
    *,
    ratios: str | Sequence[float] | None = None,
    external: str | Sequence[str] | None = None,
    published: str | None = None,
    folds: int | None = None,
    seed: int | None = None,
    fix: bool = False,
    anew: bool = False,
    confirm: str | None = None,
    progress: Progress = no_progress,
) -> SplitSummary:
    """The split as it is, or as it would be if it were fixed now.

    What is given is kept as the plan for patients with no fixed side. `external` names centres,
    and "none" clears it or `published`. `fix` fixes the split now. `anew` says what a new split
    would spoil, and gives a code. It is made only when `confirm` is that code.
    """
    if confirm is not None and not anew:
        raise UsageError("--confirm belongs with --anew")
    with store.reading() as connection:
        _planned(connection, ratios, external, published, folds, seed)
    match_footage(store, progress)
    with store.writing() as connection:
        old = read_plan(connection)
        plan = _planned(connection, ratios, external, published, folds, seed)
        if anew:
            return _anew(connection, plan, confirm)
        is_fixed = bool(connection.scalar(select(exists().where(IS_FIXED))))
        if plan != old:
            _refuse_moves(connection, old, plan, is_fixed)
            save_plan(connection, plan)
        if plan.folds != old.folds:
            connection.execute(update(patients), {"fold": None})
        with connection.begin_nested() as trial:
            given = _count_given(connection, plan)
            try:
                leaks = give_sides(connection)
            except SplitError as error:
                if fix:
                    raise
                summary = summarise(connection, fixed=False, notes=[f"No split yet: {error}."])
                trial.rollback()
                return summary
            notes = [str(leak) for leak in leaks]
            if given and not is_fixed:
                notes.append(f"Patients who keep the side that a CSV gave them: {given}.")
            summary = summarise(connection, fixed=is_fixed or fix, notes=notes)
            if not summary.fixed:
                trial.rollback()
            return summary


def _planned(
    connection: Connection,
    ratios: str | Sequence[float] | None,
    external: str | Sequence[str] | None,
    published: str | None,
    folds: int | None,
    seed: int | None,
) -> Plan:
    plan = read_plan(connection)
    if ratios is not None:
        plan = replace(plan, ratios=parse_ratios(ratios))
    if external is not None:
        names = one_or_many(external)
        plan = replace(plan, external=_centres(connection, names))
    if published is not None:
        plan = replace(
            plan, published=None if name_key(published) == "none" else name_key(published)
        )
    return replace(
        plan, folds=plan.folds if folds is None else folds, seed=plan.seed if seed is None else seed
    )


def _centres(connection: Connection, names: Sequence[str]) -> tuple[str, ...]:
    known = centre_names(read_patients(connection))
    keys = {name_key(name): name for name in names}
    for key, name in keys.items():
        if key not in known and key != "none":
            hint = did_you_mean(name, known.values()) or "; give centres in the --patients CSV"
            raise UsageError(f'no patient is from a centre "{name}"{hint}')
    return tuple(known[key] for key in sorted(keys) if key in known)


def _refuse_moves(connection: Connection, old: Plan, new: Plan, is_fixed: bool) -> None:
    """A fixed split can still take other folds, or a new centre as external."""
    how = "`lapdata split --anew` with the same options says what a new split would spoil"
    if is_fixed and replace(new, folds=old.folds, external=old.external) != old:
        raise SplitError(f"the split is fixed; {how}")
    placed = (patients.c.side_fixed, patients.c.side != Side.EXCLUDED, HAS_FRAMES)
    for row in connection.execute(select(patients).where(*placed)):
        was, wanted = (plan.side_of(row.name, row.centre) for plan in (old, new))
        if wanted not in (was, row.side):
            raise SplitError(f'patient "{row.name}" is fixed in {row.side}; {how}')


def _count_given(connection: Connection, plan: Plan) -> int:
    given = select(patients).where(patients.c.side.is_not(None), ~patients.c.side_fixed, HAS_FRAMES)
    return sum(plan.side_of(row.name, row.centre) is None for row in connection.execute(given))


def _anew(connection: Connection, plan: Plan, confirm: str | None) -> SplitSummary:
    """Only those whom the researcher excluded keep their side."""
    before = {row.id: row.side for row in connection.execute(select(patients).where(IS_FIXED))}
    with connection.begin_nested() as trial:
        save_plan(connection, plan)
        freed = patients.c.side.is_distinct_from(Side.EXCLUDED)
        freed |= patients.c.side_reason.is_not(None)
        unplaced = dict.fromkeys(("side", "side_reason", "side_before", "fold"))
        connection.execute(update(patients).where(freed), {**unplaced, "side_fixed": False})
        notes = [str(leak) for leak in give_sides(connection)]
        summary = summarise(connection, fixed=confirm is not None, notes=notes)
        spoiled = spoiled_by(connection, before)
        sides = {side: found.patients for side, found in summary.sides.items()}
        code = confirmation_code((plan, sides, spoiled), confirm)
        summary = replace(summary, spoiled=spoiled, code=code)
        if confirm is None:
            trial.rollback()
    return summary
