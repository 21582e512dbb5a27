"""`lapdata.Dataset`. Importing this module loads torch, so no command does."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import IGNORE
from lapdata.domain.errors import InputError, UsageError, naming
from lapdata.domain.patients import USABLE_SIDES
from lapdata.domain.releases import MANIFEST_FILE, RELEASE_FILE
from lapdata.formats.clips import CLIPS_FILE
from lapdata.formats.coco_segmentation import joined_shape, rle_runs
from lapdata.formats.images import check_size
from lapdata.formats.json_file import read_json
from lapdata.formats.masks import read_mask
from lapdata.formats.picture_files import NOT_FOUND, is_within_reach
from lapdata.formats.text import read_text
from lapdata.geometry.rasterise import rasterise
from lapdata.models.dataset import FrameDataset, Item, LabelledFrame
from lapdata.store.recorded import require_sound
from lapdata.store.settings import SETTINGS_FILE
from lapdata.store.store import Store
from lapdata.store.tables import revisions
from lapdata.workflows.learning.examples import approved_examples, approved_frames, mend_masks
from lapdata.workflows.publishing.export_layout import Layout
from lapdata.workflows.splits.splitting import fix_split

_Read = tuple[list[LabelledFrame], dict[int, str]]


class Dataset(FrameDataset):
    """One side's approved frames, from a workspace or from an export with masks or COCO.

    An item has `image` (3, height, width; 0 to 1), `mask` (class ids; 255 is ignore), `frame` and
    `patient`, and from an export of clips also `clip`. `classes` has each id's name.
    """

    def __init__(
        self,
        source: Store | Path | str,
        split: str = "train",
        transform: Callable[[Item], Any] | None = None,
    ) -> None:
        if isinstance(source, Store):
            found = _from_workspace(source, split)
        elif Path(source, SETTINGS_FILE).is_file():
            found = _from_workspace(Store.open(source), split)
        elif Path(source, RELEASE_FILE).is_file():
            found = _from_export(Path(source).resolve(), split)
        else:
            raise UsageError(f"{source} is neither a workspace nor an export")
        super().__init__(*found, transform)


def _from_workspace(store: Store, split: str) -> _Read:
    if split not in USABLE_SIDES:
        raise UsageError(f"split is one of: {', '.join(USABLE_SIDES)}")
    fix_split(store)
    if not (examples := approved_examples(store, [split])):
        raise UsageError(f"there is no approved, usable frame in {split}; see `lapdata status`")
    require_sound((example.image, example.checksum) for example in examples)
    mend_masks(store, examples)
    # Of all sides, so that they have the same classes.
    distinct = approved_frames().with_only_columns(revisions.c.looked_for).order_by(None).distinct()
    with store.reading() as connection:
        searches = set(map(tuple, connection.scalars(distinct)))
    layout = Layout.of({"formats": ["masks"], "groups": []}, store.classes(), (), searches)
    values = {frozenset(search): layout.values(search) for search in searches}
    frames = [
        LabelledFrame(e.frame, e.patient, e.image, partial(_mapped, e.mask, values[e.looked_for]))
        for e in examples
    ]
    return frames, {item.id: item.name for item in layout.classes}


def _from_export(folder: Path, split: str) -> _Read:
    def reached(file: Path) -> Path:
        if not is_within_reach(file, folder):
            raise InputError(f"{folder} lists {file}, which {NOT_FOUND}")
        return file

    try:
        with naming(folder / RELEASE_FILE):
            release = read_json(folder / RELEASE_FILE)
        everything = _rows(folder / MANIFEST_FILE)
        if not (rows := [row for row in everything if row["split"] == split]):
            sides = ", ".join(sorted({row["split"] for row in everything}))
            raise UsageError(f'{folder} has no frame in "{split}"; it has: {sides}')
        side, formats = reached(folder / rows[0]["image"]).parent.parent, release["formats"]
        masks: Mapping[str, Callable[[], Mask]]
        if rows[0]["mask"]:
            masks = {
                row["frame"]: partial(read_mask, reached(folder / row["mask"])) for row in rows
            }
        elif "coco" in formats:
            masks = _coco_masks(side / "annotations.json")
        else:
            raise UsageError(f"{folder} holds no masks; export with `--format masks` as well")
        clips = defaultdict(list)
        for row in _rows(side / CLIPS_FILE) if "clips" in formats else ():
            clips[row["frame"]].append(reached(side / row["image"]))
        named = ((row["frame"], row["patient"], reached(folder / row["image"])) for row in rows)
        frames = [LabelledFrame(*one, masks[one[0]], clips[one[0]]) for one in named]
        return frames, {item["id"]: item["name"] for item in release["classes"]}
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{folder} was changed after the export, and lacks {error}; see `lapdata releases`"
        ) from error


def _rows(file: Path) -> list[dict[str, str]]:
    with naming(file):
        return list(csv.DictReader(io.StringIO(read_text(file), newline="")))


def _coco_masks(file: Path) -> dict[str, Callable[[], Mask]]:
    with naming(file):
        document = read_json(file)
    regions = defaultdict(list)
    for one in document["annotations"]:
        regions[one["image_id"]].append((one["category_id"], one["segmentation"]))
    for image in document["images"]:
        if "ignore" in image:
            regions[image["id"]].append((IGNORE, image["ignore"]))
    return {
        Path(image["file_name"]).stem: partial(
            _painted, (image["height"], image["width"]), regions[image["id"]]
        )
        for image in document["images"]
    }


def _mapped(file: Path, values: Mask) -> Mask:
    return values[read_mask(file)]


def _painted(size: tuple[int, int], regions: Sequence[tuple[int, Any]]) -> Mask:
    height, width = size
    check_size(width, height)
    shapes = (joined_shape(value, [rle_runs(rle, width, height)], height) for value, rle in regions)
    return rasterise([shape for shape in shapes if shape], width, height)
