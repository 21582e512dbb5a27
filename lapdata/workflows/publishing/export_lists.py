"""The files of an export that list many frames."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, starmap

from lapdata.domain.classes import IGNORE
from lapdata.domain.patients import Side
from lapdata.domain.releases import MANIFEST_FILE, Member, Rendering, centre_label, side_label
from lapdata.formats import nnunet
from lapdata.formats.clips import CLIPS_FILE, encode_clips
from lapdata.formats.coco import CocoImage, CocoRegion, encode_coco
from lapdata.formats.manifest import MANIFEST_COLUMNS
from lapdata.formats.spreadsheet import encode_csv
from lapdata.formats.yolo import encode_data_yaml
from lapdata.store.releases import read_regions
from lapdata.store.store import Store
from lapdata.workflows.publishing.export_layout import Layout, image_file, mask_file, side_folder

_BATCH = 1024


def list_files(
    store: Store, layout: Layout, members: Sequence[Member], renderings: Mapping[int, Rendering]
) -> Iterator[tuple[str, Iterable[bytes]]]:
    """Each file's path, and its content in pieces."""
    by_side: dict[str | None, list[Member]] = {side: [] for side in layout.usual_sides}
    for member in members:
        by_side.setdefault(member.side, []).append(member)
    rows = (_manifest_row(layout, member) for member in members)
    yield MANIFEST_FILE, [encode_csv(list(MANIFEST_COLUMNS), rows)]
    for side, theirs in by_side.items():
        if "coco" in layout.formats:
            images = _coco_images(store, layout, theirs, renderings)
            yield side_folder(side) + "annotations.json", encode_coco(layout.classes, images)
        if "clips" in layout.formats:
            yield side_folder(side) + CLIPS_FILE, [encode_clips(theirs)]
    if "yolo" in layout.formats:
        filled = (side for side, theirs in by_side.items() if theirs)
        folders = {str(side or Side.TRAIN): side_folder(side) + "images" for side in filled}
        yield "data.yaml", [encode_data_yaml(layout.names, folders)]
    if "labelme" in layout.formats:
        yield "labels.txt", ["\n".join(["__ignore__", "_background_", *layout.names, ""]).encode()]
    if "nnunet" in layout.formats:
        folds = {member.frame: member.fold for member in members if nnunet.is_fitted(member.side)}
        ignores = any(value == IGNORE for one in renderings.values() for value, _ in one.areas)
        for name, content in nnunet.dataset_files(layout.names, folds, has_ignore=ignores).items():
            yield name, [content]


def _manifest_row(layout: Layout, member: Member) -> Sequence[object]:
    frame, side = member.frame, member.side
    return (
        *(frame, member.pseudonym, side_label(side)),
        image_file(side, frame, member.picture.suffix),
        mask_file(side, frame) if layout.has_masks else None,
        *(member.time_s, member.revision, member.review, "|".join(member.tags) or None),
        "|".join(map(str, layout.unknown(member.looked_for))) or None,
        *(centre_label(member.centre) or None, member.fold),
    )


def _coco_images(
    store: Store, layout: Layout, members: Sequence[Member], renderings: Mapping[int, Rendering]
) -> Iterator[CocoImage]:
    for batch in batched(members, _BATCH):
        digests = {member.revision: renderings[member.revision].digest for member in batch}
        with store.reading() as connection:
            regions = read_regions(connection, digests)
        for member in batch:
            unknown = layout.unknown(member.looked_for)
            yield CocoImage(
                member.frame + member.picture.suffix,
                member.width,
                member.height,
                list(starmap(CocoRegion, regions[member.revision])),
                {"patient": member.pseudonym, "unknown_category_ids": unknown},
            )
