"""`report`: one page from which a paper's methods section can be written.

The page leaves the hospital, so its facts hold no source name, path, date or comment.
"""

import logging
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import exists, func, select

from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.releases import centre_label
from lapdata.domain.review import Protocol
from lapdata.formats.report_page import encode_report
from lapdata.store.pages import REPORT_PAGE
from lapdata.store.patients import centre_names, centre_numbers, read_patients
from lapdata.store.reviews import read_team
from lapdata.store.store import Store
from lapdata.store.tables import withdrawals
from lapdata.system.durable import write_whole
from lapdata.workflows.publishing.report_classes import Labels, count_labels
from lapdata.workflows.publishing.report_footage import (
    Footage,
    LeakCheck,
    leak_check,
    measure_footage,
)
from lapdata.workflows.publishing.report_frames import (
    Cohort,
    Flow,
    count_cohort,
    count_flow,
    tally_frames,
)
from lapdata.workflows.publishing.report_scores import LatestEvaluation, latest_scores
from lapdata.workflows.publishing.report_team import Work, count_work, role_labels, with_labels
from lapdata.workflows.quality.agreement import AgreementReport, agreement
from lapdata.workflows.quality.qc_check import FindingSummary, summarise_findings
from lapdata.workflows.review.pace import ProposalUse, proposal_use
from lapdata.workflows.splits.leak_guard import match_footage
from lapdata.workflows.splits.split_summary import summarise
from lapdata.workflows.splits.splitting import IS_FIXED


@dataclass(frozen=True, slots=True)
class SplitFacts:
    """`ratios` are of train, val and test. `excluded` has the reason for each pseudonym."""

    fixed: bool
    ratios: tuple[float, ...]
    published: str | None
    seed: int
    folds: int
    excluded: dict[str, str]
    notes: list[str]


@dataclass(frozen=True, slots=True)
class Facts:
    """All that the page says. Patients who were withdrawn are in no other count."""

    version: str
    cohort: Cohort
    withdrawals: int
    split: SplitFacts
    footage: Footage | None
    labels: Labels
    flow: Flow
    screen: bool
    proposals: list[ProposalUse]
    protocol: Protocol
    work: list[Work]
    agreement: AgreementReport
    findings: FindingSummary
    leak_check: LeakCheck
    evaluation: LatestEvaluation | None
    never_evaluated: list[str]


@dataclass(frozen=True, slots=True)
class Report:
    """`key` says which centre or person each label stands for. The page itself does not."""

    page: Path
    facts: Facts
    key: dict[str, str]


def report(
    store: Store,
    out: Path | str | None = None,
    *,
    names: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Write the page to `out`, a file or a folder (default: the workspace).

    Team members appear by role and number, or with `names` by name. This compares new footage
    for the leak check, but neither fixes the split nor runs a model's predictions.
    """
    page = _destination(Path(out or store.root))
    try:
        match_footage(store, progress)
    except InputError as error:
        logging.getLogger("lapdata").warning("warning: the leak check did not finish: %s", error)
    protocol, agreed = store.protocol(), agreement(store, progress=progress)
    scores = latest_scores(store)  # Before the counts, as the gate may hold one of its frames.
    findings = replace(summarise_findings(store), worst=[])
    progress("Counting", 0, 1)
    with store.reading() as connection:
        patients = read_patients(connection)
        centres = {key: centre_label(n) for key, n in centre_numbers(patients).items()}
        team = read_team(connection)
        labels = {key: one.name for key, one in team.items()} if names else role_labels(team)
        split = summarise(
            connection, fixed=bool(connection.scalar(select(exists().where(IS_FIXED))))
        )
        plan, folds, tally = split.plan, len(set(split.folds.values())), tally_frames(connection)
        facts = Facts(
            version=version("lapdata"),
            cohort=count_cohort(tally, patients, centres),
            withdrawals=connection.scalar(select(func.count()).select_from(withdrawals)) or 0,
            split=SplitFacts(
                split.fixed,
                plan.ratios,
                plan.published,
                plan.seed,
                folds,
                split.excluded,
                split.notes,
            ),
            footage=measure_footage(connection),
            labels=count_labels(connection, patients),
            flow=count_flow(tally, patients),
            screen=store.settings.screen,
            proposals=proposal_use(connection, latest=None),
            protocol=protocol,
            work=count_work(connection, labels),
            agreement=with_labels(agreed, {team[key].name: labels[key] for key in team}),
            findings=findings,
            leak_check=leak_check(connection, split, patients),
            evaluation=scores.latest,
            never_evaluated=scores.never_evaluated,
        )
    write_whole(page, encode_report(facts, scores.overlays), sync=False)
    key = {centres[centre]: name for centre, name in centre_names(patients).items()}
    return Report(page, facts, key | ({} if names else {labels[k]: team[k].name for k in team}))


def _destination(out: Path) -> Path:
    if out.is_dir():
        return out / REPORT_PAGE
    if out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out: {out} is not a folder; give the page a name that ends in .html")
    return out
