"""`export`: approved frames as a data set, recorded as a release."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import compress
from pathlib import Path
from typing import Any

from sqlalchemy import func, select

from lapdata.domain.arguments import one_or_many
from lapdata.domain.classes import ClassSet
from lapdata.domain.clips import CLIP_FRAMES
from lapdata.domain.errors import InputError, LapdataError, SplitError, UsageError
from lapdata.domain.merging import Merge
from lapdata.domain.patients import USABLE_SIDES, Side
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.releases import (
    MANIFEST_FILE,
    RELEASE_FILE,
    Member,
    Rendering,
    Shown,
    centre_label,
)
from lapdata.domain.review import State
from lapdata.formats import nnunet
from lapdata.formats.croissant import CROISSANT_FILE, encode_croissant
from lapdata.formats.datasheet import DATASHEET_FILE, Facts, encode_datasheet
from lapdata.store.gate import NOT_HELD
from lapdata.store.patients import centre_names, centre_numbers, read_patients
from lapdata.store.releases import MEMBER_COLUMNS, listed
from lapdata.store.split_plan import read_plan
from lapdata.store.store import Store
from lapdata.store.tables import frames, patients, revisions
from lapdata.workflows.learning.clips import admitted_clips, usual_spacing
from lapdata.workflows.learning.examples import REVISED_FRAMES, admit_approved, approved_frames
from lapdata.workflows.publishing.export_facts import count_facts
from lapdata.workflows.publishing.export_files import Seal, free_folder, write_release
from lapdata.workflows.publishing.export_folder import replaceable_export
from lapdata.workflows.publishing.export_layout import FORMATS, SPLITS, Layout
from lapdata.workflows.splits.splitting import fix_split

_LONGEST_CLIP = 99
_MARKS = {
    "from_proposal": REVISED_FRAMES.selected_columns.from_proposal,
    "by_model": frames.c.chosen_by == "model",
    "unscreened": frames.c.sight.is_(None),
    "blacked": frames.c.blackout != "",
}


@dataclass(frozen=True, slots=True)
class ExportResult(Facts):
    """`centre_names` says which centre each label stands for. The export itself does not."""

    release: str
    folder: Path
    centre_names: dict[str, str]


def export(
    store: Store,
    out: Path | str | None = None,
    *,
    split: str = "by-patient",
    format: str | Sequence[str] = "masks",
    merge: Sequence[str] = (),
    only: Sequence[str] = (),
    clip_frames: int = CLIP_FRAMES,
    clip_spacing_s: float | None = None,
    progress: Progress = no_progress,
) -> ExportResult:
    """Write the approved frames to `out` (default: `exports/N`), whole or not at all.

    `merge` joins classes ("a,b"), and `only` keeps just the named ones. The only folder that is
    ever replaced is an unchanged export of this workspace.
    """
    formats = sorted(set(one_or_many(format)))
    _check_options(split, formats, clip_frames, clip_spacing_s)
    with store.lock("export"):
        folder = free_folder(store) if out is None else Path(out)
        old = replaceable_export(store, folder)
        classes = store.classes()
        merged = Merge.parse(merge, classes)
        kept = {int(merged.table[_only(classes, name)]) for name in one_or_many(only)}
        admit_approved(store, progress)
        if split != "none":
            _fix_split(store, split, progress)
        members, marks, centres = _approved_members(store, by_side=split != "none")
        choices = {"split": split, "formats": formats, "merge": list(one_or_many(merge))}
        searches = {member.looked_for for member in members}
        layout = Layout.of(choices | {"groups": merged.to_json()}, classes, kept, searches)
        left_out = {}
        if "yolo" in formats:
            members, left_out["partly known"] = _wholly_known(layout, members)
        if "clips" in formats:
            members = _with_clips(store, members, clip_frames, clip_spacing_s, progress)
        if not members:
            raise _nothing_approved()
        if split == "by-centre":
            _require_whole_centres(members)
        if "nnunet" in formats:
            _require_folds(members)
        left_out = _left_out(store) | left_out
        marked = {mark: [m for m in members if m.frame in ids] for mark, ids in marks.items()}
        counted: list[Facts] = []

        def sealer(renderings: Mapping[int, Rendering], checksums: Mapping[str, str]) -> Seal:
            counted.append(count_facts(layout, members, renderings, marked, left_out))
            nameless = _documents("", layout, counted[0], checksums)
            release = sha256(json.dumps([checksums, nameless]).encode()).hexdigest()[:12]
            return Seal(release, _documents(release, layout, counted[0], checksums))

        release = write_release(store, layout, members, folder, old, sealer, progress)
    facts: dict[str, Any] = {name: getattr(counted[0], name) for name in Facts.__match_args__}
    return ExportResult(**facts, release=release, folder=folder, centre_names=centres)


def _check_options(
    split: str, formats: Sequence[str], clip_frames: int, clip_spacing_s: float | None
) -> None:
    for option, given, known in (("split", [split], SPLITS), ("format", formats, FORMATS)):
        if not given or not set(given) <= set(known):
            raise UsageError(f"--{option} is one of: {', '.join(known)}")
    if "nnunet" in formats and split == "none":
        raise UsageError("--format nnunet needs a split: with none, nnU-Net would split by frame")
    if clip_frames not in range(3, _LONGEST_CLIP + 1, 2):
        raise UsageError(f"--clip-frames is an odd number from 3 to {_LONGEST_CLIP}")
    if clip_spacing_s is not None and not 0 < clip_spacing_s < float("inf"):
        raise UsageError("--clip-spacing is a number of seconds above 0")


def _only(classes: ClassSet, name: str) -> int:
    try:
        return classes.resolve(name)
    except InputError as error:
        raise UsageError(f"--only: {error}") from error


def _fix_split(store: Store, split: str, progress: Progress) -> None:
    # An export that cannot happen must not fix the split.
    external = select(patients.c.id).where(patients.c.side == Side.EXTERNAL)
    with store.reading() as connection:
        if connection.execute(approved_frames().order_by(None).limit(1)).first() is None:
            raise _nothing_approved()
        held_out = read_plan(connection).external or connection.execute(external).first()
    if split == "by-centre" and not held_out:
        raise _no_centre_held_out()
    fix_split(store, progress)


def _require_whole_centres(members: Sequence[Member]) -> None:
    external = {member.centre for member in members if member.side == Side.EXTERNAL}
    internal = {member.centre for member in members if member.side != Side.EXTERNAL}
    if not external or external & internal - {None}:
        raise _no_centre_held_out()


def _no_centre_held_out() -> UsageError:
    return UsageError(
        "--split by-centre needs approved frames of a centre that is held out whole; hold one out "
        "with `lapdata split --external CENTRE`"
    )


def _approved_members(
    store: Store, *, by_side: bool
) -> tuple[list[Member], dict[str, set[str]], dict[str, str]]:
    """The frames to export, the ids of those with each of `_MARKS`, and the centres by label."""
    query = approved_frames().with_only_columns(
        *frames.c["id", "revision_id", "patient_id", "time_s", "image", "sha256"],
        func.json_extract(frames.c.review, "$.basis"),
        *MEMBER_COLUMNS,
        *_MARKS.values(),
    )
    query = query.where(patients.c.side.in_(USABLE_SIDES) | patients.c.side.is_(None))
    with store.reading() as connection:
        everybody = read_patients(connection)
        rows = connection.execute(query).all()
    centres, numbers = centre_names(everybody), centre_numbers(everybody)
    placed = {
        row.id: (
            row.pseudonym,
            row.side if by_side else None,
            numbers.get(row.centre_key),
            row.fold if by_side and row.side in (Side.TRAIN, Side.VAL) else None,
        )
        for row in everybody.values()
        if row.side or not by_side  # Somebody may have come in since the split was fixed.
    }
    members, marks = [], {mark: set[str]() for mark in _MARKS}
    for frame, revision, patient, time_s, image, checksum, review, *rest in rows:
        width, height, looked_for, tags, *has_mark = rest
        if patient in placed:
            own = (Shown(frame, checksum, image[image.rindex(".") :]),)
            fields = (frame, revision, *placed[patient], time_s, review, width, height)
            members.append(Member(*fields, listed(looked_for), listed(tags), own))
            for mark in compress(_MARKS, has_mark):
                marks[mark].add(frame)
    if not members:
        raise _nothing_approved()
    return members, marks, {centre_label(numbers[key]): name for key, name in centres.items()}


def _wholly_known(layout: Layout, members: Sequence[Member]) -> tuple[list[Member], int]:
    """YOLO cannot say that a class is unknown, so such frames stay behind. Counts them too."""
    known = [member for member in members if not layout.unknown(member.looked_for)]
    if not known:
        raise UsageError(
            "YOLO cannot say that nobody looked for a class, and that is so of some class in "
            "every frame; name the classes to export with --only"
        )
    left_out = len(members) - len(known)
    # The formats share their pictures, and YOLO takes one with no labels for all background.
    if left_out and len(layout.formats) > 1:
        raise UsageError(
            "YOLO must leave out the frames in which nobody looked for some class "
            f"({left_out:,}), and the other formats would lose them too; export yolo by itself, "
            "or name the classes to export with --only"
        )
    return known, left_out


def _with_clips(
    store: Store,
    members: Sequence[Member],
    length: int,
    spacing_s: float | None,
    progress: Progress,
) -> list[Member]:
    ids = [member.frame for member in members]
    clips = admitted_clips(store, ids, spacing_s or usual_spacing(store, ids), length, progress)

    def pictures(member: Member) -> tuple[Shown, ...]:
        start = member.time_s or 0.0
        return tuple(
            Shown(one.frame, one.checksum, one.image.suffix, round((one.time_s or 0.0) - start, 6))
            for one in clips[member.frame]
        )

    # Screening a neighbour can hold the labelled frame itself.
    return [one._replace(pictures=pictures(one)) for one in members if one.frame in clips]


def _require_folds(members: Sequence[Member]) -> None:
    if len({member.fold for member in members if nnunet.is_fitted(member.side)}) < 2:
        raise SplitError(
            "--format nnunet needs approved frames of train or val patients in at least two "
            "folds; see `lapdata split`"
        )


def _left_out(store: Store) -> dict[str, int]:
    """How many approved frames cannot be exported, for each cause."""
    causes = {
        "held": ~NOT_HELD,
        "unusable": NOT_HELD & revisions.c.unusable,
        "excluded": NOT_HELD & ~revisions.c.unusable & (patients.c.side == Side.EXCLUDED),
    }
    counted = (
        select(*(func.count().filter(cause) for cause in causes.values()))
        .join_from(frames, patients)
        .join(revisions, revisions.c.id == frames.c.revision_id)
        .where(frames.c.state == State.APPROVED)
    )
    with store.reading() as connection:
        return dict(zip(causes, connection.execute(counted).one(), strict=True))


def _nothing_approved() -> LapdataError:
    return LapdataError("there is no approved, usable frame to export; see `lapdata status`")


def _documents(
    release: str, layout: Layout, facts: Facts, checksums: Mapping[str, str]
) -> dict[str, str]:
    counts = {"frames": facts.frames, "review": facts.review, "left_out": facts.left_out}
    summary = {"release": release, **layout.options, **counts}
    manifest = checksums[MANIFEST_FILE]
    return {
        RELEASE_FILE: json.dumps(summary, indent=1) + "\n",
        DATASHEET_FILE: encode_datasheet(release, facts, layout.formats),
        CROISSANT_FILE: encode_croissant(
            release, facts.summary, layout.classes, manifest, has_masks=layout.has_masks
        ),
    }
