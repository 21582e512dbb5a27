"""nnU-Net v2's raw data sets of pictures: `imagesTr/CASE_0000.png` with `labelsTr/CASE.png`."""

from pathlib import Path

from lapdata.domain.errors import InputError, naming
from lapdata.domain.label_map import LabelMap
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.images import IMAGE_SUFFIXES
from lapdata.formats.json_file import read_json, whole_number
from lapdata.formats.mask_labels import read_labelled_mask, size_with_image
from lapdata.geometry.bitmaps import shapes_from_mask

_DESCRIPTION = "dataset.json"


def nnunet_sources(path: Path, files: list[Path]) -> list[Path]:
    tops = {file.parent for file in files if file.name == _DESCRIPTION}
    return [
        file
        for file in (files if tops else ())
        if file.parent.name.startswith("labels")
        and file.parent.parent in tops
        and file.suffix.lower() in IMAGE_SUFFIXES
    ]


def is_nnunet(source: Path) -> bool:
    return _channel(source, 0).exists()


def read_nnunet(source: Path, labels: LabelMap, root: Path, encoding: str | None) -> AnnotatedImage:
    if _channel(source, 1).exists():
        raise InputError("has a file for each channel; only whole pictures can be read")
    with naming(_DESCRIPTION):
        names = _names(read_json(source.parent.parent / _DESCRIPTION, encoding))
    image = _channel(source, 0)
    mask = read_labelled_mask(source, labels, names)
    return AnnotatedImage(
        *(source, source.name, image, *size_with_image(mask, image), shapes_from_mask(mask)),
        looked_for=labels.looked_for(names.values()),
    )


def _names(description: object) -> dict[int, str]:
    listed = description.get("labels") if isinstance(description, dict) else None
    pairs = listed.items() if isinstance(listed, dict) else ()
    names = {value: name for name, written in pairs if (value := whole_number(written)) is not None}
    if not names or len(names) != len(pairs):
        raise InputError('its "labels" do not give each name one value of its own')
    return names


def _channel(source: Path, number: int) -> Path:
    images = source.parent.with_name(source.parent.name.replace("labels", "images", 1))
    return images / f"{source.stem}_{number:04}{source.suffix}"
