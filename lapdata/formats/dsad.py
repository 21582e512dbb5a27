"""The Dresden Surgical Anatomy Dataset.

`ORGAN/SURGERY/imageNN.png` has the binary `maskNN.png`, and `multilabel/SURGERY/imageNN.png` has
a `maskNN_ORGAN.png` for each of several organs. An organ with no mask is unknown, not absent.
"""

import re
from pathlib import Path

import numpy as np

from lapdata.domain.classes import BACKGROUND, IGNORE, label_key
from lapdata.domain.errors import InputError, naming
from lapdata.domain.label_map import LabelMap
from lapdata.domain.patients import Placement
from lapdata.domain.presets import preset_classes
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.mask_labels import size_with_image
from lapdata.formats.masks import read_mask
from lapdata.geometry.bitmaps import shapes_from_mask

_FILE = re.compile(r"(?:image|mask)(\d+)(?:_\w+)?\.png")
_SURGERY = re.compile(r"[0-9]{1,9}")
_MULTILABEL = "multilabel"
_ORGANS = preset_classes("dsad").names[1:]
_ORGAN_OF = {label_key(organ): organ for organ in _ORGANS}


def dsad_sources(path: Path, files: list[Path]) -> list[Path]:
    """Every image, also one that has only its mask, a surgery at a time."""
    images = {
        file.with_name(f"image{name[1]}.png"): None
        for file in files
        if (name := _FILE.fullmatch(file.name))
        and _SURGERY.fullmatch(file.absolute().parent.name)
        and _folder(file) in (*_ORGAN_OF, _MULTILABEL)
    }
    return sorted(images, key=_surgery)


def is_dsad(image: Path) -> bool:
    return bool(_masks(image))


def read_dsad(source: Path, labels: LabelMap, root: Path, encoding: str | None) -> AnnotatedImage:
    masks = _masks(source)
    if not masks:
        raise InputError(f"has no mask ({source.stem.replace('image', 'mask')}*.png)")
    regions = []
    for organ, file in masks.items():
        with naming(file.name):
            values = read_mask(file)
            width, height = size_with_image(values, source)
            if (brightest := values.max()) and (class_id := labels.resolve(organ)) != BACKGROUND:
                regions.append((class_id, values > brightest // 2))
    looked_for = labels.looked_for(masks, set(_ORGANS) - masks.keys())
    # Where --map makes one class of several organs, the others may be anywhere else.
    is_partial = any(class_id not in (*looked_for, IGNORE) for class_id, _ in regions)
    mask = np.full((height, width), IGNORE if is_partial else BACKGROUND, np.uint8)
    for class_id, region in regions:
        mask[region] = class_id
    return AnnotatedImage(
        *(source, source.name, source, width, height, shapes_from_mask(mask)),
        looked_for=looked_for,
        placement=Placement(f"surgery{_surgery(source):02}"),
    )


def _folder(file: Path) -> str:
    return label_key(file.absolute().parent.parent.name)


def _surgery(file: Path) -> int:
    return int(file.absolute().parent.name)


def _masks(image: Path) -> dict[str, Path]:
    stem = image.stem.replace("image", "mask")
    if (folder := _folder(image)) == _MULTILABEL:
        names = {organ: f"{stem}_{organ}.png" for organ in _ORGANS}
    else:
        names = {_ORGAN_OF[folder]: f"{stem}.png"}
    files = {organ: image.with_name(name) for organ, name in names.items()}
    return {organ: file for organ, file in files.items() if file.exists()}
