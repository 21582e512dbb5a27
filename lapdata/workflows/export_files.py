"""The files of an export: pictures, masks, COCO and the manifest."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE, LabelClass
from lapdata.domain.errors import LapdataError, UsageError
from lapdata.domain.merging import Merge
from lapdata.domain.patients import Side
from lapdata.domain.progress import Progress
from lapdata.domain.shapes import Annotation
from lapdata.formats.coco import CocoImage, coco_regions, encode_coco
from lapdata.formats.masks import encode_mask
from lapdata.formats.spreadsheet import encode_csv
from lapdata.geometry.rasterise import rasterise
from lapdata.store.reviews import read_annotations
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow
from lapdata.system.durable import write_whole
from lapdata.system.parallel import in_threads

FORMATS = ("masks", "coco")

_BATCH = 256
_MANIFEST = (
    *("frame", "patient", "split", "image", "mask", "time_s"),
    *("revision", "review", "tags", "unknown_classes"),
)


@dataclass(frozen=True, slots=True)
class Layout:
    """What an export holds and where. `classes` start with the background."""

    merge: Merge
    classes: tuple[LabelClass, ...]
    formats: Sequence[str]
    by_side: bool

    @classmethod
    def of(
        cls,
        rows: Sequence[AnyRow],
        merge: Merge,
        only: set[int],
        formats: Sequence[str],
        *,
        by_side: bool,
    ) -> "Layout":
        """A class that nobody has looked for in any of these frames is no part of the data set."""
        searched = set().union(*(merge.looked_for(row.looked_for) for row in rows))
        kept = searched & only if only else searched
        if not kept:
            raise UsageError("nobody has looked for those classes in any approved frame")
        classes = tuple(item for item in merge.classes if item.id in (BACKGROUND, *kept))
        return cls(merge, classes, formats, by_side)

    def side(self, row: AnyRow) -> str:
        return str(row.side) if self.by_side else "none"

    def path(self, side: str, name: str) -> str:
        return f"{side}/{name}" if self.by_side else name

    def unknown(self, row: AnyRow) -> list[int]:
        searched = self.merge.looked_for(row.looked_for)
        return [item.id for item in self.classes[1:] if item.id not in searched]

    def paint(self, row: AnyRow, annotation: Annotation) -> Mask:
        kept = np.isin(self.merge.table, [IGNORE, *(item.id for item in self.classes)])
        table = np.where(kept, self.merge.table, BACKGROUND).astype(np.uint8)
        if self.unknown(row):
            # The unknown class may lie anywhere in the background, which so cannot be asserted.
            table[BACKGROUND] = IGNORE
        mask = rasterise(annotation.shapes, row.width, row.height)
        return np.asarray(cv2.LUT(mask, table), np.uint8)


def write_files(
    store: Store, rows: Sequence[AnyRow], layout: Layout, folder: Path, progress: Progress
) -> dict[str, str]:
    """Write everything, and return each file's SHA-256 by its path."""
    checksums: dict[str, str] = {}

    def write(name: str, content: bytes) -> str:
        write_whole(folder / name, content)
        checksums[name] = hashlib.sha256(content).hexdigest()
        return name

    def write_frame(item: tuple[AnyRow, Annotation]) -> tuple[Sequence[object], CocoImage]:
        row, side = item[0], layout.side(item[0])
        name, mask, unknown = (
            row.id + Path(row.image).suffix,
            layout.paint(*item),
            layout.unknown(row),
        )
        image = write(layout.path(side, f"images/{name}"), (store.root / row.image).read_bytes())
        if checksums[image] != row.sha256:
            raise LapdataError(f"{store.root / row.image} has changed since it was taken in")
        mask_file = ""
        if "masks" in layout.formats:
            mask_file = write(layout.path(side, f"masks/{row.id}.png"), encode_mask(mask))
        regions = coco_regions(mask) if "coco" in layout.formats else []
        extra = {"patient": row.pseudonym, "unknown_category_ids": unknown}
        line = (
            *(row.id, row.pseudonym, side, image, mask_file, row.time_s),
            *(row.revision, row.review["basis"], "|".join(row.tags), "|".join(map(str, unknown))),
        )
        return line, CocoImage(name, row.width, row.height, regions, extra)

    manifest = []
    usual = (Side.TRAIN, Side.VAL, Side.TEST) if layout.by_side else ()
    by_side: dict[str, list[CocoImage]] = {side: [] for side in usual}
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        with store.reading() as connection:
            annotations = read_annotations(connection, (row.revision for row in batch))
        written = in_threads(write_frame, [(row, annotations[row.revision]) for row in batch])
        for row, (line, coco_image) in zip(batch, written, strict=True):
            manifest.append(line)
            by_side.setdefault(layout.side(row), []).append(coco_image)
            progress("Exporting", len(manifest), len(rows))
    for side, images in by_side.items():
        for kind in {"images", "masks"} & {"images", *layout.formats}:
            (folder / layout.path(side, kind)).mkdir(parents=True, exist_ok=True)
        if "coco" in layout.formats:
            write(layout.path(side, "annotations.json"), encode_coco(layout.classes, images))
    write("manifest.csv", encode_csv(_MANIFEST, manifest))
    return dict(sorted(checksums.items()))
