"""Seeing what is in a workspace."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import count, say, show_json, show_json_list, show_table, suggest, warn
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace
from lapdata.cli.review import show_awaited
from lapdata.domain.segments import clock

if TYPE_CHECKING:
    from lapdata.workflows.status import Status

app = typer.Typer()

_FRAMES_SHOWN = 200


@app.command()
def status(json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show where the work stands, and what to do next.

    Example: `lapdata status`
    """
    opened = open_workspace(workspace)
    found = opened.status()
    if json:
        return show_json(found)
    say(f"Workspace {opened.root}")
    say(
        f"{count(found.frames, 'frame')} of {count(found.patients, 'patient')}, "
        f"{count(found.videos, 'video')}, {count(found.runs, 'run')}, "
        f"{count(found.releases, 'release')}; protocol {found.protocol}\n"
    )
    show_table(list(found.states), [[f"{number:,}" for number in found.states.values()]])
    if found.held or found.unusable:
        say(f"Left out: {found.held:,} held at the privacy gate, {found.unusable:,} unusable")
    if found.queues:
        _show_team(found)
    if found.aside:
        warn(f"{count(found.aside, 'doubtful answer')} kept aside")
    show_awaited(found.awaited)
    return suggest(found.next_step)


@app.command()
def frames(
    state: Annotated[str | None, typer.Option(help="Only frames in this state.")] = None,
    split: Annotated[str | None, typer.Option(help="Only frames on this side.")] = None,
    patient: Annotated[str | None, typer.Option(help="Only this patient's frames.")] = None,
    flag: Annotated[str | None, typer.Option(help="Only frames with this flag.")] = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """List frames.

    Example: `lapdata frames --state in_review`
    """
    opened = open_workspace(workspace)
    listed = partial(opened.frames, state=state, split=split, flag=flag)
    if json:
        if patient is None and (everybody := opened.patients()):
            return show_json_list(listed(patient=one.pseudonym) for one in everybody)
        return show_json(listed(patient=patient))
    found = listed(patient=patient, limit=_FRAMES_SHOWN)
    if not found:
        say("No frame fits." if state or split or patient or flag else "There is no frame yet.")
        return suggest("lapdata status")
    rows = (
        (f.id, f.patient, f.source, _clock(f.time_s), f.state, f.split, " ".join(f.flags))
        for f in found
    )
    show_table(("id", "patient", "source", "time", "state", "split", "flags"), rows)
    more = f"; the first {_FRAMES_SHOWN} are shown, and --json gives all"
    total = opened.count_frames(state=state, split=split, patient=patient, flag=flag)
    say(count(total, "frame") + more * (total > _FRAMES_SHOWN))
    return suggest("lapdata log FRAME")


@app.command()
def log(
    frame: Annotated[str, typer.Argument(help="A frame's id, or its start.")],
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show a frame's whole history.

    Example: `lapdata log 3fa9`
    """
    history = open_workspace(workspace).log(frame)
    if json:
        return show_json(history)
    info = history.frame
    place = f"{info.source} {_clock(info.time_s)}".strip()
    say(f"{info.id}: {place}, patient {info.patient}, from {info.chosen_by}, now {info.state}")
    for entry in history.entries:
        about = (entry.tier, entry.revision and f"revision {entry.revision}", entry.channel)
        who = entry.person and f"{'to' if entry.event == 'assigned' else 'by'} {entry.person}"
        known = ", ".join(str(part) for part in about if part)
        words = (entry.at[:19].replace("T", " "), "UTC ", entry.event, who, known and f"({known})")
        say(" ".join(filter(None, words)) + (entry.detail and f": {entry.detail}"))
    if info.state == "approved":
        return suggest(f"lapdata status; or, if it is wrong, lapdata review reopen {info.id[:8]}")
    return suggest("lapdata status")


def _show_team(found: Status) -> None:
    def shown(value: float | None, style: str) -> str:
        return "" if value is None else format(value, style)

    say("")
    show_table(
        ("person", "tier", "waiting", "done", "a day", "median s", "rejected"),
        (
            (
                *(queue.person, queue.tier, queue.waiting, queue.pace.done),
                shown(queue.pace.per_day, ".0f"),
                shown(queue.pace.median_seconds, ".0f"),
                shown(queue.pace.rejected, ".0%"),
            )
            for queue in found.queues
        ),
    )
    say("")
    for tier, pace in found.tiers.items():
        if pace.corrected is not None:
            extent = (
                "" if pace.changed is None else f" ({pace.changed:.0%} of labelled pixels each)"
            )
            rejects, corrects = shown(pace.rejected, ".0%"), shown(pace.corrected, ".0%")
            say(f"The {tier} tier rejects {rejects}, and corrects {corrects} of the rest{extent}.")
    for use in found.proposals:
        say(
            f"Of {count(use.frames, 'proposal')} from {use.source}, annotators kept "
            f"{use.untouched:,} as they were, and changed {use.changed:.0%} of labelled pixels."
        )
    if found.hours_left_in_all:
        say(
            f"Hours left at this pace: {found.hours_left:.1f} for the frames begun, "
            f"{found.hours_left_in_all:.1f} for all."
        )


def _clock(seconds: float | None) -> str:
    return "" if seconds is None else clock(seconds, 2)
