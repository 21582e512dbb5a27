"""Packs: a person's queue as a LabelMe folder, and reading their answers from it."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import count
from pathlib import Path

from sqlalchemy import ColumnElement, select, true

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, UsageError, naming
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import Channel, Decision, Person, Tier
from lapdata.domain.shapes import Annotation
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.json_file import read_json
from lapdata.formats.labelme import encode_labelme
from lapdata.store.recorded import read_sound
from lapdata.store.reviews import NOT_EXCLUDED, find_person, read_annotations
from lapdata.store.store import Store
from lapdata.store.tables import assignments
from lapdata.system.durable import staged_folder, write_whole
from lapdata.workflows.review.answers import Answer
from lapdata.workflows.review.assigning import assign
from lapdata.workflows.review.desk import Desk, open_desk
from lapdata.workflows.review.proposals import read_proposals
from lapdata.workflows.review.queues import SETTLE, Task, open_tasks
from lapdata.workflows.review.readings import read_readings

PACK_KEY = "lapdata"

_FILE_NAME = re.compile(r"\d{4,}[AB]?_([0-9a-f]{16})\.\w+")
_NOTHING = "nothing to label"
_UNCHANGED = "no change needed"
_UNUSABLE = "unusable frame"
_TAG = "tag: "
_REASON = "reject: "
_REASONS = ("a structure is missing", "an outline is wrong", "a class is wrong")

_INSTRUCTIONS = f"""\
Open this folder in LabelMe:  labelme . --labels labels.txt
Save each frame, then send the whole folder back. Earlier comments are in the Flags panel.

To annotate
  Draw the structures. Later shapes cover earlier ones; __ignore__ marks what cannot be judged.
  If there are none, tick "{_NOTHING}". If the picture is of no use, tick "{_UNUSABLE}".
  To send earlier or proposed shapes on as they are, tick "{_UNCHANGED}".
  To ask the reviewer something, write it in a shape's description.

To review or audit
  Correct the shapes if you wish, then tick "{Decision.APPROVE}".
  Or tick "{Decision.REJECT}" with a reason: tick one, or write it in a shape's description.
  A frame with neither tick stays in your queue.
  A frame that two people drew comes twice, as A and B. Correct and tick only the better one.
"""


@dataclass(frozen=True, slots=True)
class PackResult:
    folder: Path
    person: str
    frames: list[str]


class NoAnswer(StrEnum):
    """A version is passed over if the other version of its frame has the verdict."""

    NOT_YET = "not yet"
    PASSED_OVER = "passed over"


def pack(
    store: Store, person: str, out: Path | str | None = None, *, progress: Progress = no_progress
) -> PackResult:
    """Write a person's queue to a new folder. An empty queue is first filled, as by `assign`."""
    with open_desk(store) as desk:
        who = find_person(desk.connection, person)
        desk.take_back(~NOT_EXCLUDED)
    with store.lock("pack"):
        return _pack(store, who, out, progress)


def _pack(store: Store, who: Person, out: Path | str | None, progress: Progress) -> PackResult:
    folder = _free_folder(store, who) if out is None else Path(out)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not empty and may hold somebody's work; name a new folder")
    theirs = assignments.c.person_id == who.id
    tasks = open_tasks(store, theirs)
    if not tasks:
        assign(store, to=who.name, progress=progress)
        tasks = open_tasks(store, theirs)
    if not tasks:
        raise UsageError(f"no frame is waiting for {who.name}; `lapdata status` shows the queues")
    classes = store.classes()
    with staged_folder(folder) as staging:
        labels = ["__ignore__", "_background_", *(item.name for item in classes.foreground)]
        write_whole(staging / "labels.txt", "\n".join([*labels, ""]).encode())
        write_whole(staging / "README.txt", _INSTRUCTIONS.encode())
        for number, task in enumerate(tasks, 1):
            with naming(task.image):
                picture = read_sound(task.image, task.checksum)
            for version, shown in _versions(task).items():
                image = staging / f"{number:04}{version}_{task.frame}{task.image.suffix}"
                write_whole(image, picture)
                content = _encode(shown, version, image.name, classes, store.settings.tags)
                write_whole(image.with_suffix(".json"), content)
    return PackResult(folder, who.name, [task.frame for task in tasks])


def _free_folder(store: Store, person: Person) -> Path:
    stem = re.sub(r"\W+", "-", person.name)
    return next(f for n in count(1) if not (f := store.root / "packs" / f"{stem}-{n}").exists())


def _versions(task: Task) -> dict[str, Task]:
    """Each version of a frame that was read twice is a file of its own, next to the other."""
    if task.second is None:
        return {"": task}
    return {"A": task, "B": replace(task, base=task.second)}


def _encode(
    task: Task, version: str, image_name: str, classes: ClassSet, tags: tuple[str, ...]
) -> bytes:
    # LabelMe has no place for a comment, but shows every flag's name beside the picture.
    remarks, earlier = list(task.remarks), task.base_revision is not None
    if task.tier is Tier.ANNOTATOR:
        choices = [_NOTHING, *([_UNCHANGED] if earlier or task.shown.shapes else [])]
    else:
        choices = [*map(str, Decision), *(_REASON + reason for reason in _REASONS)]
    if earlier and not task.base.shapes and not task.base.unusable:
        remarks.append("The annotator found nothing to label.")
    if task.proposal and task.proposal.shapes:
        remarks.append("These shapes are a model's proposal. Check every one.")
    if task.settling:
        remarks.append(SETTLE)
    if version:
        remarks.append(f"Two people drew this frame. This is {version}. Tick only the better one.")
    flags = dict.fromkeys([*(f"note: {remark}" for remark in remarks), *choices], False)
    flags[_UNUSABLE] = task.base.unusable
    flags |= {_TAG + tag: tag in task.base.tags for tag in (*tags, *sorted(task.base.tags))}
    ticket = {
        "assignment": task.assignment,
        "frame": task.frame,
        "tier": task.tier,
        "base_revision": task.base_revision,
        "proposal": task.proposal and task.proposal.id,
    } | ({"version": version} if version else {})
    size = task.width, task.height
    return encode_labelme(image_name, *size, task.shown.shapes, classes, flags, {PACK_KEY: ticket})


def frame_in_name(name: str) -> str | None:
    """The frame that a file of this name shows, if it is a pack's."""
    found = _FILE_NAME.fullmatch(name)
    return found[1] if found else None


def is_pack(folder: Path) -> bool:
    return (folder / "labels.txt").is_file() and any(
        frame_in_name(file.name) for file in folder.glob("*.json")
    )


def read_answer(
    desk: Desk, file: AnnotatedImage, by: Person | None, notes: list[str]
) -> Answer | NoAnswer:
    """What a pack's file answers."""
    ticket = file.extra.get(PACK_KEY)
    which: ColumnElement[bool]
    if ticket is None:
        theirs = (assignments.c.person_id == by.id) if by else true()
        which = theirs & (assignments.c.frame_id == frame_in_name(file.name))
    else:
        key = ticket.get("assignment") if isinstance(ticket, dict) else ""
        which = assignments.c.id == str(key)
    latest = select(assignments).where(which).order_by(assignments.c.created_at.desc())
    asked = desk.connection.execute(latest).first()
    if asked is None:
        whose = f" for {by.name}" if by else ""
        raise InputError(f"is from no pack that this workspace wrote{whose}")
    key, owner = asked.id, desk.team[asked.person_id]
    if by is None or by.id != owner.id:
        raise InputError(f'is from the pack of {owner.name}; import it with --by "{owner.name}"')
    frame = desk.frame(asked.frame_id)
    if frame.id not in file.name or frame.id not in file.source.stem:
        raise InputError(f"was made for frame {frame.id}, and has been renamed or copied")
    if (file.width, file.height) != (frame.width, frame.height):
        raise InputError(f"is {file.width}×{file.height}, not {frame.width}×{frame.height} as sent")

    tags = frozenset(flag.removeprefix(_TAG) for flag in file.flags if flag.startswith(_TAG))
    annotation = Annotation(file.shapes, tags, _UNUSABLE in file.flags)
    if ticket is None:
        doubt = "it was made afresh, so it does not say which revision it rests on"
        return Answer(key, Channel.LABELME, annotation, doubt=doubt)
    bases = read_annotations(desk.connection, filter(None, [asked.base_revision_id]))
    base = bases.get(asked.base_revision_id, Annotation())
    if asked.tier == Tier.ANNOTATOR:
        if (shown := ticket.get("proposal")) is not None:
            proposal = isinstance(shown, int) and read_proposals(desk.connection, [shown]).get(
                shown
            )
            if not proposal or proposal.frame != frame.id:
                raise InputError("names a proposal that was not made for its frame")
            base = Annotation(proposal.shapes)
        if not _is_annotated(annotation, base, file.flags):
            return NoAnswer.NOT_YET
        question = "; ".join(file.notes)
        return Answer(key, Channel.LABELME, annotation, comment=question, proposal=shown)
    if asked.second_id and ticket.get("version") == "B":
        base = read_readings(desk.connection, [asked.second_id])[asked.second_id]
    reasons = sorted(flag.removeprefix(_REASON) for flag in file.flags if flag.startswith(_REASON))
    approved, rejected = Decision.APPROVE in file.flags, Decision.REJECT in file.flags or reasons
    comment = "; ".join([*reasons, *file.notes])
    if approved and rejected:
        raise InputError("has both approve and reject ticked")
    if rejected and not comment:
        raise InputError(
            "is rejected with no reason; tick one, write it in a shape's description, or run "
            f'`lapdata review reject {frame.id} --by "{owner.name}" --comment TEXT`'
        )
    other_is_judged = asked.second_id and _other_version_is_judged(file, frame.id)
    if not approved and not rejected:
        if annotation != base or comment:
            notes.append(f"{file.title}: has changes but no verdict, so they were not taken")
        return NoAnswer.PASSED_OVER if other_is_judged else NoAnswer.NOT_YET
    if other_is_judged:
        raise InputError("has a verdict in both versions, A and B; leave only one of them ticked")
    decision = Decision.APPROVE if approved else Decision.REJECT
    return Answer(key, Channel.LABELME, annotation, decision, comment)


def _other_version_is_judged(file: AnnotatedImage, frame_id: str) -> bool:
    verdicts = (*Decision, _REASON)
    for other in set(file.source.parent.glob(f"*[AB]_{frame_id}.json")) - {file.source}:
        with naming(other):
            content = read_json(other)
        flags = content.get("flags") if isinstance(content, dict) else None
        if isinstance(flags, dict) and any(flags[f] for f in flags if f.startswith(verdicts)):
            return True
    return False


def _is_annotated(annotation: Annotation, base: Annotation, flags: frozenset[str]) -> bool:
    if _NOTHING in flags and annotation.shapes:
        raise InputError(f'has shapes, but "{_NOTHING}" is ticked')
    if _NOTHING in flags or (_UNCHANGED in flags and annotation == base):
        return True
    if annotation != base and not annotation.shapes and not annotation.unusable:
        raise InputError(f'has no shapes; if there are none to draw, tick "{_NOTHING}"')
    return annotation != base
