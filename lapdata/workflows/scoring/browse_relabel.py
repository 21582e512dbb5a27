"""The `relabel` tag, which sends a frame from the App back into review."""

from dataclasses import dataclass

from sqlalchemy import select

from lapdata.domain.errors import ReviewError
from lapdata.domain.patients import Side
from lapdata.integrations.fiftyone.app import App
from lapdata.integrations.fiftyone.layout import KEY
from lapdata.store.store import Store
from lapdata.store.tables import frames, patients
from lapdata.workflows.review.desk import Desk, open_desk

MODEL_INFLUENCE = "model influence"
"""The event of a frame outside train that somebody reopened on seeing a prediction for it."""

_SPELLINGS = ("relabel", "Relabel", "RELABEL")


@dataclass(frozen=True, slots=True)
class Relabelled:
    """`refusal` says why the frame was not sent back. `influenced` marks `MODEL_INFLUENCE`."""

    frame: str
    refusal: str | None = None
    influenced: bool = False


def take_relabel_tags(store: Store, app: App) -> list[Relabelled]:
    """Reopen each tagged frame, then clear its tag.

    A tag binds to the round and revision that its sample shows. Reopening starts a new round, so
    a tag that a killed browse failed to clear does nothing a second time.
    """
    tagged = app.tagged(_SPELLINGS, (KEY, "round", "revision", "run"))
    if not tagged:
        return []
    with open_desk(store) as desk:
        outcomes = [_reopen(desk, *sample) for sample in tagged]
    app.untag([outcome.frame for outcome in outcomes], _SPELLINGS)
    return outcomes


def _reopen(
    desk: Desk, frame: str, seen_round: int, seen_revision: int | None, run: str | None
) -> Relabelled:
    query = select(*frames.c["round", "revision_id"], patients.c.side).join_from(frames, patients)
    now = desk.connection.execute(query.where(frames.c.id == frame)).first()
    if now is None:
        return Relabelled(frame, "it is no longer in the workspace")
    if (now.round, now.revision_id) != (seen_round, seen_revision):
        return Relabelled(frame, "it has been sent back or changed since; tag it again if need be")
    try:
        desk.reopen(frame, "tagged relabel in FiftyOne")
    except ReviewError as refusal:
        return Relabelled(frame, str(refusal))
    influenced = run is not None and now.side not in (Side.TRAIN, Side.EXCLUDED)
    if influenced:
        desk.note(frame, MODEL_INFLUENCE, f'reopened beside the prediction of run "{run}"')
    return Relabelled(frame, influenced=influenced)
