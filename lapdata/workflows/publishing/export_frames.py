"""Each frame's own files in an export, painted from its revision."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import astuple, replace
from hashlib import sha256
from itertools import batched, dropwhile, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from sqlalchemy import select

from lapdata.domain.classes import BACKGROUND, IGNORE, ClassSet
from lapdata.domain.errors import naming
from lapdata.domain.progress import Progress
from lapdata.domain.releases import Member, Rendering, Shown
from lapdata.domain.shapes import Shape
from lapdata.formats import nnunet
from lapdata.formats.clips import clip_files
from lapdata.formats.coco import coco_regions
from lapdata.formats.images import encode_png, read_picture
from lapdata.formats.labelme import encode_labelme
from lapdata.formats.masks import encode_mask
from lapdata.formats.yolo import encode_yolo
from lapdata.geometry.rasterise import class_areas, rasterise
from lapdata.store.recorded import read_sound
from lapdata.store.releases import rendering_row, save_renderings
from lapdata.store.reviews import among, read_annotations
from lapdata.store.store import Store
from lapdata.store.tables import frames
from lapdata.system.durable import sync_early
from lapdata.system.parallel import in_threads
from lapdata.workflows.publishing.export_layout import Layout, image_file, mask_file, side_folder

_READ_TOGETHER = 256
_SAVED_TOGETHER = 4096

_Job = tuple[Member, Sequence[Shape], Mapping[str, str]]


class Staging:
    """The folder that is being filled. `written` has what must be synced."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.written: list[str] = []
        self._made: set[str] = set()

    def path(self, name: str) -> str:
        path = f"{self.folder}/{name}"
        if (inner := path.rpartition("/")[0]) not in self._made:
            os.makedirs(inner, exist_ok=True)  # noqa: PTH103
            self._made.add(inner)
        self.written.append(path)
        sync_early(len(self.written))
        return path

    def write(self, name: str, content: bytes) -> None:
        with open(self.path(name), "wb") as file:  # noqa: PTH123
            file.write(content)


def render_frames(
    store: Store, layout: Layout, members: Sequence[Member], staging: Staging, progress: Progress
) -> dict[int, Rendering]:
    """Write these frames' files and record them. The result is by revision."""
    done: dict[int, Rendering] = {}
    results = in_threads(lambda job: _render(store, layout, staging, *job), _jobs(store, members))
    with closing(results):  # No thread may still be writing when a failed export is cleared away.
        while len(done) < len(members):
            rows = []
            for rendering, row in islice(results, _SAVED_TOGETHER):
                done[row["revision_id"]] = rendering
                rows.append(row)
                progress("Exporting", len(done), len(members))
            with store.writing() as connection:
                save_renderings(connection, rows)
    return done


def _jobs(store: Store, members: Sequence[Member]) -> Iterator[_Job]:
    for batch in batched(members, _READ_TOGETHER):
        shown = among(frames.c.id, {one.frame for member in batch for one in member.pictures})
        with store.reading() as connection:
            annotations = read_annotations(connection, (member.revision for member in batch))
            rows = connection.execute(select(*frames.c["id", "image"]).where(shown))
            images = {row.id: row.image for row in rows}
        yield from ((member, annotations[member.revision].shapes, images) for member in batch)


def _render(
    store: Store,
    layout: Layout,
    staging: Staging,
    member: Member,
    shapes: Sequence[Shape],
    images: Mapping[str, str],
) -> tuple[Rendering, dict[str, Any]]:
    frame, side, own = member.frame, member.side, member.picture
    files: dict[str, str] = {}

    def write(name: str, content: bytes, checksum: str | None = None) -> None:
        staging.write(name, content)
        files[name] = checksum or sha256(content).hexdigest()

    pictures = {one: _picture(store.root / images[one.frame], one) for one in set(member.pictures)}
    write(image_file(side, frame, own.suffix), pictures[own], own.sha256)
    values, lost = layout.values(member.looked_for), 0
    mask = np.asarray(cv2.LUT(rasterise(shapes, member.width, member.height), values), np.uint8)
    if layout.has_masks:
        write(mask_file(side, frame), encode_mask(mask))
    if "yolo" in layout.formats:
        labels = encode_yolo(mask, [item.id for item in layout.classes[1:]])
        write(f"{side_folder(side)}labels/{frame}.txt", labels.content)
        lost = labels.lost
    if "nnunet" in layout.formats:
        channels, truth = nnunet.case_files(frame, side)
        write(channels, encode_png(read_picture(pictures[own])))
        write(truth, encode_mask(np.asarray(cv2.LUT(mask, layout.consecutive), np.uint8)))
    if "labelme" in layout.formats:
        write(image_file(side, frame, ".json"), _labelme(layout, member, shapes, values))
    if "clips" in layout.formats:
        for name, one in zip(clip_files(member), member.pictures, strict=True):
            write(side_folder(side) + name, pictures[one], one.sha256)
    regions = [astuple(one) for one in coco_regions(mask)] if "coco" in layout.formats else []
    return rendering_row(member, files, class_areas(mask), lost, regions)


def _picture(file: Path, shown: Shown) -> bytes:
    with naming(file):
        return read_sound(file, shown.sha256)


def _labelme(layout: Layout, member: Member, shapes: Sequence[Shape], values: np.ndarray) -> bytes:
    """The shapes as they were drawn. One of a class that is left out still covers those below."""
    whole = Shape(BACKGROUND, "rectangle", ((0, 0), (member.width - 1, member.height - 1)))
    places = np.where(values == IGNORE, IGNORE, layout.consecutive[values]).tolist()
    relabelled = (replace(shape, class_id=places[shape.class_id]) for shape in (whole, *shapes))
    return encode_labelme(
        member.frame + member.picture.suffix,
        member.width,
        member.height,
        dropwhile(lambda shape: shape.class_id == BACKGROUND, relabelled),
        ClassSet.from_names(["_background_", *layout.names]),
        dict.fromkeys(member.tags, True),
        {},
    )
