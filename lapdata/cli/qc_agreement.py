"""Agreement between annotators."""

from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import count, progress_bar, say, show_json, show_table, suggest
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace
from lapdata.cli.qc import qc_app
from lapdata.cli.review import show_awaited
from lapdata.cli.score_views import number

if TYPE_CHECKING:
    from lapdata.metrics.agreement import Agreement, AgreementScores
    from lapdata.metrics.summary import Estimate
    from lapdata.workflows.quality.agreement import RaterAgreement


@qc_app.command()
def agreement(
    tolerance: Annotated[
        float, typer.Option(help="How near, in pixels, two borders agree: for surface Dice.")
    ] = 5.0,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Report how far annotators agree, with each other and with approved frames.

    Example: `lapdata qc agreement --tolerance 3`
    """
    with progress_bar() as progress:
        report = open_workspace(workspace).agreement(tolerance=tolerance, progress=progress)
    if json:
        return show_json(report)
    if not report.pairs and not report.calibration:
        say("No frame has been read twice, and nobody has done a calibration round.")
        show_awaited(report.awaited)
        if report.awaited:
            return suggest("lapdata review assign")
        return suggest(
            'set protocol = "agreement" in lapdata.toml, or lapdata review assign --calibration'
        )
    for pair in report.pairs:
        _show_raters(" and ".join(pair.people), pair)
    if report.all_pairs:
        _show("All pairs", report.all_pairs)
    for person in report.calibration:
        _show_raters(f"{person.people[0]} and the approved frames", person)
    say("both, one: the frames in which both sides drew the class, or only one.")
    say("Dice and kappa pool all pixels. Presence is the kappa of which frames hold the class.")
    say(f"Surface Dice is a mean over frames, within {report.tolerance:g} px.")
    say("95% intervals draw whole patients; a score that rests on under six has none.")
    say("– is undefined: neither side drew the class or, for presence, both always did.")
    show_awaited(report.awaited)
    return suggest("lapdata status")


def _show_raters(title: str, raters: RaterAgreement) -> None:
    one, both = raters.unusable_by_one, raters.unusable_by_both
    unusable = f"Left out as unusable: {count(one, 'frame')} by one side, {both:,} by both."
    _show(title, raters.agreement, *([unusable] if one or both else []))


def _show(title: str, found: Agreement, *notes: str) -> None:
    rows = [(item.name, item.both, item.one, *_cells(item.scores)) for item in found.classes]
    say(f"{title}: {count(found.frames, 'frame')} of {count(found.patients, 'patient')}")
    show_table(
        ("class", "both", "one", "Dice", "surface Dice", "kappa", "presence"),
        [*rows, ("mean", None, None, *_cells(found.mean))],
    )
    for item in found.classes:
        if item.unknown:
            say(f"{item.name} is left out of {count(item.unknown, 'frame')}: not looked for.")
    for note in (*notes, ""):
        say(note)


def _cells(scores: AgreementScores) -> list[str]:
    return [*map(_cell, (scores.dice, scores.surface_dice, scores.kappa, scores.presence_kappa))]


def _cell(score: Estimate) -> str:
    """Four intervals do not fit beside their scores in 80 columns."""
    interval = "\n[{:.2f},{:.2f}]".format(*score.interval) if score.interval else ""
    return number(score.value) + interval
