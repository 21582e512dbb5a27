"""Patients: recording them, listing them, and correcting whose footage is whose."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, exists, false, func, literal, or_, select, update
from sqlalchemy.dialects.sqlite import insert

from lapdata.domain.arguments import one_or_many
from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.patients import USABLE_SIDES, Placement, Side, name_key
from lapdata.store import tables
from lapdata.store.blackouts import keep_regions
from lapdata.store.reviews import among, frames_starting
from lapdata.store.store import Store, place_in
from lapdata.store.tables import frames, run_patients, videos
from lapdata.workflows.splits.links import (
    Leak,
    carry_links,
    enforce_links,
    exclude,
    leak_of,
    read_links,
    sides_used,
)

_PATIENTS = tables.patients


@dataclass(frozen=True, slots=True)
class PatientInfo:
    """`name` and `videos` identify the patient. Only the pseudonym may leave the workspace."""

    pseudonym: str
    name: str
    centre: str
    procedure: str
    split: str | None
    split_reason: str | None
    frames: int
    videos: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class MoveResult:
    pseudonym: str
    frames: int
    leaks: list[Leak]


def patients(store: Store) -> list[PatientInfo]:
    """Everybody who has frames."""
    with store.reading() as connection:
        return list(describe_patients(connection).values())


def describe_patients(connection: Connection) -> dict[int, PatientInfo]:
    counted = select(frames.c.patient_id, func.count()).group_by(frames.c.patient_id)
    counts = defaultdict(int, {row[0]: row[1] for row in connection.execute(counted)})
    known = {
        p.id: PatientInfo(
            p.pseudonym, p.name, p.centre, p.procedure, p.side, p.side_reason, counts[p.id]
        )
        for p in connection.execute(select(_PATIENTS).order_by(_PATIENTS.c.id))
    }
    for video in connection.execute(select(*videos.c["patient_id", "path"]).order_by("path")):
        known[video.patient_id].videos.append(Path(video.path).name)
    for first, second, reason in read_links(connection):
        known[first].links.append(f"{known[second].name} ({reason})")
        known[second].links.append(f"{known[first].name} ({reason})")
    return {key: patient for key, patient in known.items() if patient.frames}


def find_patient(connection: Connection, name: str, centre: str = "") -> int | None:
    """The patient with this id or pseudonym. A centre that either side omits fits any."""
    named = (_PATIENTS.c.name_key == name_key(name)) | (_PATIENTS.c.pseudonym == name.lower())
    rows = connection.execute(select(_PATIENTS).where(named)).all()
    fitting = [row for row in rows if row.centre_key == name_key(centre)] or [
        row for row in rows if not (row.centre_key and centre)
    ]
    if len(fitting) > 1:
        centres = " and ".join(row.centre for row in fitting)
        raise InputError(f'patient "{name}" is known in {centres}; give the centre')
    return int(fitting[0].id) if fitting else None


def record_patient(connection: Connection, placement: Placement) -> int:
    """Find or add a patient, and keep what the placement says of them."""
    patient_id = find_patient(connection, placement.patient, placement.centre)
    if patient_id is None:
        names = {"name": placement.patient, "name_key": name_key(placement.patient)}
        blank = dict.fromkeys(("centre", "centre_key", "procedure"), "")
        added = insert(_PATIENTS).values(pseudonym=f"p{secrets.token_hex(5)}", **names, **blank)
        patient_id = int(connection.execute(added.returning(_PATIENTS.c.id)).scalar_one())
    this = _PATIENTS.c.id == patient_id
    known = connection.execute(select(_PATIENTS).where(this)).one()
    said: dict[str, str | None] = {"procedure": placement.procedure}
    if placement.centre and not known.centre:
        said |= {"centre": placement.centre, "centre_key": name_key(placement.centre)}
        keep_regions(connection, frames.c.patient_id == patient_id, name_key(placement.centre))
    # The researcher's own exclusion replaces a link's, which `unlink` or a new split would undo.
    if placement.side is Side.EXCLUDED or placement.side not in (None, known.side):
        if not known.side_fixed or placement.side is Side.EXCLUDED:
            said |= {"side": placement.side, "side_reason": None, "side_before": None}
        elif known.side != Side.EXCLUDED:
            raise InputError(
                f'patient "{known.name}" is fixed in {known.side}; it cannot be {placement.side}'
            )
    if news := {
        key: value for key, value in said.items() if value not in ("", known._mapping[key])
    }:
        connection.execute(update(_PATIENTS).where(this), news)
    return patient_id


def move(store: Store, sources: Sequence[str], *, to: str, centre: str = "") -> MoveResult:
    """Give footage to the right patient, who may be new.

    A source is a video's name or path, a still's name, a frame's id (for a video's frame, all of
    that video moves), or a patient, all of whose footage moves.
    """
    if not to.strip():
        raise UsageError("name the patient to move the footage to")
    with store.writing() as connection:
        chosen = [_footage(store.root, connection, source) for source in one_or_many(sources)]
        target = record_patient(connection, Placement(to.strip(), centre.strip()))
        moving = [frames.c.patient_id != target, or_(false(), *chosen)]
        count = connection.scalar(select(func.count()).select_from(frames).where(*moving)) or 0
        for old in connection.scalars(select(frames.c.patient_id).where(*moving).distinct()).all():
            carry_links(connection, old, target, keep=True)
        leaks = move_frames(connection, moving[1], target) + enforce_links(connection)
        pseudonym = select(_PATIENTS.c.pseudonym).where(_PATIENTS.c.id == target)
        return MoveResult(connection.execute(pseudonym).scalar_one(), count, leaks)


def is_footage(key: str) -> ColumnElement[bool]:
    """The frames of the video, or the one still, with this id."""
    return (frames.c.video_id == key) | (frames.c.id == key)


def _footage(root: Path, connection: Connection, source: str) -> ColumnElement[bool]:
    at_path = select(videos.c.id).where(videos.c.path == place_in(root, Path(source).resolve()))
    named = (frames.c.source == source) | frames.c.video_id.in_(at_path)
    files = select(func.coalesce(frames.c.video_id, frames.c.id)).distinct()
    found = connection.scalars(files.where(named)).all()
    if not found:
        if (patient_id := find_patient(connection, source)) is not None:
            return frames.c.patient_id == patient_id
        found = connection.scalars(files.where(frames_starting(source))).all()
    if len(found) > 1:
        raise UsageError(f'{len(found)} files are named "{source}"; give a path or a frame\'s id')
    if found:
        return is_footage(found[0])
    raise UsageError(f'"{source}" is no file, frame or patient here; see `lapdata patients list`')


def move_frames(connection: Connection, chosen: ColumnElement[bool], target_id: int) -> list[Leak]:
    """Move frames to a patient. What they were used for on their old side goes with them."""
    execute = connection.execute
    moving = (chosen, frames.c.patient_id != target_id)
    old_ids = set(connection.scalars(select(frames.c.patient_id).where(*moving).distinct()))
    if not old_ids:
        return []
    used = select(run_patients.c.run_id, literal(target_id), run_patients.c.use).where(
        among(run_patients.c.patient_id, old_ids)
    )
    exposed = sides_used(connection, old_ids, moving[0] & moving[1])
    old = execute(select(_PATIENTS).where(among(_PATIENTS.c.id, old_ids))).all()

    execute(insert(run_patients).prefix_with("OR IGNORE").from_select(run_patients.c.keys(), used))
    centre = select(_PATIENTS.c.centre_key).where(_PATIENTS.c.id == target_id)
    keep_regions(connection, chosen, execute(centre).scalar_one())
    their_videos = videos.c.id.in_(select(frames.c.video_id).where(*moving))
    execute(update(videos).where(their_videos), {"patient_id": target_id})
    execute(update(frames).where(*moving), {"patient_id": target_id})

    # Somebody with nothing left was the same patient under another name.
    has_frames = exists().where(frames.c.patient_id == _PATIENTS.c.id)
    renamed = execute(select(_PATIENTS).where(among(_PATIENTS.c.id, old_ids), ~has_frames)).all()
    for patient in renamed:
        carry_links(connection, patient.id, target_id, keep=False)
        execute(update(_PATIENTS).where(_PATIENTS.c.id == patient.id), {"renamed_to": target_id})

    this = _PATIENTS.c.id == target_id
    target = execute(select(_PATIENTS).where(this)).one()
    side, fixed = target.side, target.side_fixed or bool(exposed)
    if side is None:
        inherited = exposed | {patient.side for patient in old if patient.side_fixed}
        fixed = bool(inherited)
        inherited = inherited or {patient.side for patient in renamed}
        side = next((one for one in Side if one in inherited), None)
        if giver := next((patient for patient in old if patient.side == side), None):
            kept = {key: giver._mapping[key] for key in ("side_reason", "side_before", "fold")}
            execute(update(_PATIENTS).where(this), kept)
    if side is not None:
        execute(update(_PATIENTS).where(this), {"side": side, "side_fixed": fixed})
    crossed = [one for one in USABLE_SIDES if one in exposed and one != side]
    if not crossed or side not in USABLE_SIDES:
        return []
    reason = f"footage that was used in {crossed[0]} belongs to {target.pseudonym} of {side}"
    spoiled = USABLE_SIDES.index(crossed[0]) < USABLE_SIDES.index(side)
    if spoiled:
        exclude(connection, target_id, reason, None)
    return [leak_of(connection, {target_id}, [target.pseudonym] if spoiled else [], reason)]
