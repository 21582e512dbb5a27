"""Label Studio's JSON export: a list of tasks, or one task."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from lapdata.domain.classes import ClassSet, label_key
from lapdata.domain.errors import InputError, Problem, naming
from lapdata.formats.annotated import AnnotatedImage, Reading
from lapdata.formats.images import check_size, picture_size
from lapdata.formats.json_file import keys_in, read_json, whole_number
from lapdata.formats.label_studio_pictures import address_of
from lapdata.formats.label_studio_regions import Entry, entries_of, is_region, read_regions
from lapdata.formats.picture_files import NOT_FOUND, PictureFinder

REJECT = "reject"
UNUSABLE = "unusable"

Record = dict[str, Any]


def is_label_studio(file: Path) -> bool:
    return bool(keys_in(file, "from_name", "total_annotations", "annotation_id"))


def read_label_studio(
    source: Path, classes: ClassSet, root: Path, encoding: str | None = None
) -> Iterator[Reading | Problem]:
    """Each task that somebody submitted. Skips, drafts and predictions never count.

    `flags` are the choices ticked for the whole picture, with any wording of a rejection as
    `reject` and of an unusable picture as `unusable`. `notes` are the texts that people wrote.
    """
    tasks = _tasks(read_json(source, encoding))
    addresses = [address_of(task) for task in tasks]
    finder = PictureFinder(source, root, filter(None, addresses))
    any_submitted = False
    for number, (task, address) in enumerate(zip(tasks, addresses, strict=True), 1):
        title = f"task {task.get('id', number)}" + (f" ({address.name})" if address else "")
        try:
            if not (annotation := _submitted(task)):
                continue
            if address is None:
                raise InputError("its data names no picture file")
            image = finder.find(address)
            read = partial(_read_task, source, task, annotation, address.name, image, classes)
            yield Reading(source, image or address.beside(source), naming(title)(read))
        except InputError as error:
            yield Problem(str(source), f"{title}: {error}")
        any_submitted = True
    if not any_submitted:
        raise InputError("has no submitted annotation; skips, drafts and predictions do not count")


def _tasks(document: Any) -> list[Record]:
    if isinstance(document, dict):
        document = document.get("tasks", [document])
    if isinstance(document, list) and all(isinstance(task, dict) for task in document):
        if all(isinstance(task.get("data"), dict) for task in document):
            return document
        if any("annotation_id" in task for task in document):
            raise InputError(
                "is a JSON_MIN export, which loses the order of overlapping regions and does not "
                "mark skipped tasks; export the project as JSON"
            )
    raise InputError('is not a Label Studio export: each task needs its "data"')


def _submitted(task: Record) -> Record | None:
    annotations = task.get("annotations") or []
    if not isinstance(annotations, list) or not all(isinstance(a, dict) for a in annotations):
        raise InputError("its annotations are not a list of annotations")
    live = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    chosen = [annotation for annotation in live if annotation.get("ground_truth")] or live
    if len(chosen) > 1:
        raise InputError(f"has {len(live)} annotations; delete all but one, and export again")
    return chosen[0] if chosen else None


def _read_task(
    source: Path,
    task: Record,
    annotation: Record,
    name: str,
    image: Path | None,
    classes: ClassSet,
) -> AnnotatedImage:
    entries = entries_of(annotation.get("result"))
    drawn = [entry for entry in entries if is_region(entry)]
    if len({(str(entry.get("to_name")), str(entry.get("item_index"))) for entry in drawn}) > 1:
        raise InputError("has regions on several pictures; only one picture a task can be read")
    flags = frozenset(
        _flag(choice)
        for entry in entries
        if not is_region(entry)
        for choice in _texts(entry["value"], "choices")
    )
    # Label Studio shows a bare picture when the project is set to another model's predictions.
    unseen = task.get("predictions") and not annotation.get("parent_prediction")
    if unseen and not drawn and "approve" in map(label_key, flags):
        raise InputError("was approved with no region, and its predictions may not have been shown")
    width, height = _size(image, drawn)
    shapes = tuple(region.shape for region in read_regions(entries, classes, width, height))
    notes = tuple(
        note
        for entry in entries
        for note in (*_texts(entry["value"], "text"), *_texts(entry.get("meta"), "text"))
    )
    return AnnotatedImage(source, name, image, width, height, shapes, flags, notes)


def _size(image: Path | None, drawn: list[Entry]) -> tuple[int, int]:
    if image:
        with naming(image):
            return picture_size(image)
    for entry in drawn:
        width, height = (
            whole_number(entry.get(f"original_{side}")) for side in ("width", "height")
        )
        if width and height:
            check_size(width, height)
            return width, height
    raise InputError(f"states no picture size, and its picture {NOT_FOUND}")


def _flag(choice: str) -> str:
    return next((flag for flag in (REJECT, UNUSABLE) if label_key(choice).startswith(flag)), choice)


def _texts(holder: object, key: str) -> list[str]:
    texts = holder.get(key) if isinstance(holder, dict) else None
    listed = texts if isinstance(texts, list) else [texts]
    return [text.strip() for text in listed if isinstance(text, str) and text.strip()]
