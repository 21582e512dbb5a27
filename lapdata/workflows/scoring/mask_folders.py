"""Masks that somebody else wrote: finding them in a folder, and checking what they hold."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import IGNORE
from lapdata.domain.errors import InputError, UsageError
from lapdata.formats.folders import visible_files
from lapdata.formats.images import IMAGE_SUFFIXES


def find_masks(folder: Path) -> dict[str, list[Path]]:
    """The pictures in a folder and below it, by their relative path without its suffix."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    found = defaultdict(list)
    for path in visible_files(folder):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            found[path.relative_to(folder).with_suffix("").as_posix()].append(path)
    return dict(found)


def only_mask(paths: list[Path], folder: Path) -> Path:
    """The one file of a name, out of those found for it in `folder`."""
    if not paths:
        raise InputError(f"has no mask in {folder}")
    if len(paths) > 1:
        raise InputError(f"has several masks: {', '.join(map(str, paths))}")
    return paths[0]


def check_ids(mask: Mask, class_count: int) -> None:
    highest = int((mask + np.uint8(1)).max()) - 1  # 255 wraps round to 0.
    if highest >= class_count:
        raise InputError(
            f"holds the value {highest}, but the classes are 0 to {class_count - 1}, and {IGNORE}"
        )


def check_size_is(predicted: Mask, width: int, height: int) -> None:
    if predicted.shape != (height, width):
        raise InputError(
            f"is {predicted.shape[1]}×{predicted.shape[0]}, but its truth is {width}×{height}; "
            "masks are never resized"
        )
