"""CholecSeg8k: `videoNN/videoNN_SSSSS/frame_N_endo.png`, whose truth is its watershed mask."""

import re
from pathlib import Path

from lapdata.domain.errors import InputError, naming
from lapdata.domain.label_map import LabelMap
from lapdata.domain.patients import Placement
from lapdata.domain.presets import preset_classes
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.mask_labels import read_labelled_mask, size_with_image
from lapdata.geometry.bitmaps import shapes_from_mask

_FILE = re.compile(r"(frame_(\d{1,9})_endo)(_watershed_mask)?\.png")
_VIDEO = re.compile(r"video(\d{1,9})(?:_\d+)?", re.IGNORECASE)
_FRAMES_A_SECOND = 25  # Of Cholec80's videos, which the numbers count in.

_ORGANS = preset_classes("cholecseg8k").names[1:]
_GREY_OF_ORGAN = (11, 21, 13, 12, 31, 23, 24, 25, 32, 22, 33, 5)
_NAMES = {50: "background", 0: "ignore"} | dict(zip(_GREY_OF_ORGAN, _ORGANS, strict=True))


def cholecseg8k_sources(path: Path, files: list[Path]) -> list[Path]:
    """Every frame, also one that has only its mask, so that it gets named."""
    found = ((file, _FILE.fullmatch(file.name)) for file in files)
    return list(dict.fromkeys(file.with_name(f"{name[1]}.png") for file, name in found if name))


def is_cholecseg8k(image: Path) -> bool:
    return _mask_of(image).exists()


def read_cholecseg8k(
    source: Path, labels: LabelMap, root: Path, encoding: str | None
) -> AnnotatedImage:
    truth = _mask_of(source)
    if not truth.exists():
        raise InputError(f"has no {truth.name}, and the other masks are not the truth")
    with naming(truth.name):
        mask = read_labelled_mask(truth, labels, _NAMES)
        width, height = size_with_image(mask, source)
    placement = None
    folders = (_VIDEO.fullmatch(folder.name) for folder in source.absolute().parents[:2])
    if video := next(filter(None, folders), None):
        name, frame = f"video{int(video[1]):02}", int(source.name.split("_")[1])
        placement = Placement(name, sequence=name, time_s=frame / _FRAMES_A_SECOND)
    return AnnotatedImage(
        *(source, source.name, source, width, height, shapes_from_mask(mask)),
        looked_for=labels.looked_for(_ORGANS),
        placement=placement,
    )


def _mask_of(image: Path) -> Path:
    return image.with_name(f"{image.stem}_watershed_mask.png")
