"""Approved frames: the only ones that training, scores and exports may use."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from sqlalchemy import Select, select

from lapdata.domain.errors import InputError, LapdataError
from lapdata.domain.examples import Example
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import State
from lapdata.formats.masks import encode_mask, read_mask
from lapdata.geometry.rasterise import class_areas, rasterise
from lapdata.store.gate import NOT_HELD, PASSES_GATE
from lapdata.store.reviews import FROM_PROPOSAL, TIME_ORDER, among, read_annotations
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames, patients, revisions
from lapdata.system.durable import write_whole
from lapdata.system.parallel import in_threads
from lapdata.workflows.privacy.screening import admit_where

_BATCH = 256

REVISED_FRAMES = select(
    *frames.c[
        "id", "image", "sha256", "width", "height", "chosen_by", "sequence", "time_s", "review"
    ],
    *patients.c["pseudonym", "side", "centre"],
    revisions.c.id.label("revision"),
    FROM_PROPOSAL.label("from_proposal"),
    *revisions.c["looked_for", "tags", "digest", "areas"],
).join_from(frames, patients)
"""Columns for `examples_of`. Join `revisions` to it."""

IS_USABLE = (frames.c.state == State.APPROVED) & NOT_HELD & ~revisions.c.unusable


def admit_approved(store: Store, progress: Progress = no_progress) -> None:
    admit_where(store, frames.c.state == State.APPROVED, progress=progress)


def require_approved(store: Store) -> None:
    """Call it before `fix_split`: a command that comes too early must leave the split open."""
    latest = select(frames.c.id).join(revisions, revisions.c.id == frames.c.revision_id)
    with store.reading() as connection:
        if connection.scalar(latest.where(IS_USABLE).limit(1)) is None:
            raise LapdataError(
                "there is no approved, usable frame yet; `lapdata status` says what to do next"
            )


def approved_frames() -> Select[*tuple[Any, ...]]:
    """Call `admit_approved` first."""
    latest = REVISED_FRAMES.join(revisions, revisions.c.id == frames.c.revision_id)
    return latest.where(IS_USABLE, PASSES_GATE).order_by(*TIME_ORDER)


def approved_examples(
    store: Store, splits: Sequence[str], progress: Progress = no_progress
) -> list[Example]:
    """The approved, usable frames of these sides. Call `fix_split` first."""
    admit_approved(store, progress)
    with store.reading() as connection:
        rows = connection.execute(approved_frames().where(patients.c.side.in_(splits))).all()
    return examples_of(store, rows, progress)


def examples_of(
    store: Store, rows: Sequence[AnyRow], progress: Progress = no_progress
) -> list[Example]:
    """Rows of `REVISED_FRAMES` as examples, with any mask that is missing painted."""
    examples = [
        Example(
            frame=row.id,
            revision=row.revision,
            patient=row.pseudonym,
            split=row.side,
            image=store.root / row.image,
            mask=store.root / mask_name(row.id, row.digest),
            width=row.width,
            height=row.height,
            looked_for=frozenset(row.looked_for),
            centre=row.centre,
            tags=frozenset(row.tags),
            chosen_by_model=row.chosen_by == "model",
            from_proposal=row.from_proposal,
            sequence=row.sequence or None,
            time_s=row.time_s,
            checksum=row.sha256,
        )
        for row in rows
    ]
    missing = [example for example in examples if not example.mask.exists()]
    for start in range(0, len(missing), _BATCH):
        _paint(store, missing[start : start + _BATCH])
        progress("Painting masks", min(start + _BATCH, len(missing)), len(missing))
    return examples


def mend_masks(store: Store, examples: Sequence[Example], progress: Progress = no_progress) -> None:
    """Paint again each mask that is damaged, or has other areas than its revision."""

    def is_wrong(example: Example) -> bool:
        try:
            found = class_areas(read_mask(example.mask))
        except InputError:
            return True
        return found != {int(value): area for value, area in areas[example.revision].items()}

    for start in range(0, len(examples), _BATCH):
        batch = examples[start : start + _BATCH]
        theirs = among(revisions.c.id, (example.revision for example in batch))
        with store.reading() as connection:
            rows = connection.execute(select(*revisions.c["id", "areas"]).where(theirs))
            areas = {row.id: row.areas for row in rows}
        _paint(store, list(compress(batch, in_threads(is_wrong, batch))))
        progress("Checking masks", start + len(batch), len(examples))


def mask_name(frame_id: str, digest: str) -> str:
    """The path, from the workspace, of the mask of a frame's revision."""
    return f"masks/{frame_id[:2]}/{frame_id}-{digest[:16]}.png"


def _paint(store: Store, examples: Sequence[Example]) -> None:
    with store.reading() as connection:
        annotations = read_annotations(connection, (example.revision for example in examples))

    def paint(example: Example) -> None:
        mask = rasterise(annotations[example.revision].shapes, example.width, example.height)
        write_whole(example.mask, encode_mask(mask))

    list(in_threads(paint, examples))
