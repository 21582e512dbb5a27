"""`qc check`: ranking annotations by how likely they are to be wrong."""

import math
from collections import Counter
from dataclasses import dataclass

from sqlalchemy import func

from lapdata.domain.errors import InputError, Problem
from lapdata.domain.findings import NOTABLE, Finding
from lapdata.domain.progress import Progress, no_progress
from lapdata.store.findings import IN_TRAINING, IS_NOTABLE, is_checked, read_findings
from lapdata.store.gate import NOT_HELD
from lapdata.store.store import Store
from lapdata.store.tables import checks, findings
from lapdata.workflows.quality.qc_model import TooFewPatientsError, check_by_model
from lapdata.workflows.quality.qc_rules import CHECKABLE, Pass, check_rules, read_thresholds

_WORST = 10


@dataclass(frozen=True, slots=True)
class CheckResult:
    """`findings` are the most suspect first. The rules cover `frames`, and the model `by_model` of
    them. `not_checked` says what was left out, and why."""

    findings: list[Finding]
    frames: int
    by_model: int
    not_checked: list[str]
    problems: list[Problem]


@dataclass(frozen=True, slots=True)
class FindingSummary:
    """Counts of frames. Only notable findings of latest revisions count."""

    annotated: int
    checked_by_rules: int
    checked_by_model: int
    suspect: int
    by_rule: dict[str, int]
    by_class: dict[str, int]
    by_state: dict[str, int]
    worst: list[Finding]


def check(
    store: Store, *, model: bool = True, device: str | None = None, progress: Progress = no_progress
) -> CheckResult:
    """Check each frame's latest revision, in any state. No annotation or state changes.

    The model judges training patients only, so it fixes the split. What has not changed since the
    last check is not checked again.
    """
    limits, judged, not_checked = read_thresholds(store), Pass(0, []), []
    with store.lock("qc-check"):
        ruled = check_rules(store, progress=progress)
        if model and ruled.frames:
            try:
                judged = check_by_model(store, limits, device, progress)
            except (InputError, TooFewPatientsError) as error:
                not_checked.append(
                    f"No model looked for missing, swapped or shifted masks: {error}."
                )
    if 0 < judged.frames < ruled.frames:
        not_checked.append(
            f"Only the rules checked the {ruled.frames - judged.frames:,} frames outside the "
            "training side, since no model may shape held-out truth."
        )
    with store.reading() as connection:
        found = read_findings(connection, NOT_HELD, *([] if model else [~findings.c.by_model]))
    ranking = _without_weakest(found, math.ceil(limits.ranked_share * judged.frames))
    problems = list(dict.fromkeys(ruled.problems + judged.problems))
    return CheckResult(ranking, ruled.frames, judged.frames, not_checked, problems)


def _without_weakest(found: list[Finding], wanted: int) -> list[Finding]:
    """Every frame has a weakest sign. Keep those that it takes to rank `wanted` frames."""
    kept, ranked = [], set[str]()
    for finding in found:
        if finding.suspicion >= NOTABLE or not finding.by_model or len(ranked) < wanted:
            kept.append(finding)
            if finding.by_model:
                ranked.add(finding.frame)
    return kept


def summarise_findings(store: Store) -> FindingSummary:
    """What earlier checks found and still stands. It checks nothing."""
    counted = CHECKABLE.with_only_columns(func.count()).order_by(None)
    by_rules = counted.join(checks, is_checked(by_model=False))
    by_model = counted.join(checks, is_checked(by_model=True)).where(IN_TRAINING)
    with store.reading() as connection:
        annotated, ruled, judged = (
            connection.scalar(q) or 0 for q in (counted, by_rules, by_model)
        )
        found = read_findings(connection, NOT_HELD, IS_NOTABLE)

    def frames_by(field: str) -> dict[str, int]:
        pairs = dict.fromkeys((getattr(finding, field), finding.frame) for finding in found)
        return dict(Counter(str(value) for value, _ in pairs if value).most_common())

    return FindingSummary(
        annotated,
        ruled,
        judged,
        suspect=len({finding.frame for finding in found}),
        by_rule=frames_by("rule"),
        by_class=frames_by("class_name"),
        by_state=frames_by("state"),
        worst=found[:_WORST],
    )
