"""nnU-Net v2's raw data set, for its reader of natural pictures."""

import json
from collections.abc import Mapping, Sequence

from lapdata.domain.patients import Side

FOLDER = "Dataset501_Lapdata"
"""nnU-Net finds a data set by this form of name, in the folder that `nnUNet_raw` names."""

_ENDINGS: dict[str | None, str] = {Side.TEST: "Ts", Side.EXTERNAL: "External"}


def is_fitted(side: str | None) -> bool:
    """nnU-Net cross-validates over train and val together."""
    return side not in _ENDINGS


def case_files(case: str, side: str | None) -> tuple[str, str]:
    """The paths of a case's picture and labels. One RGB PNG holds all three channels."""
    ending = _ENDINGS.get(side, "Tr")
    return f"{FOLDER}/images{ending}/{case}_0000.png", f"{FOLDER}/labels{ending}/{case}.png"


def dataset_files(
    names: Sequence[str], folds: Mapping[str, int | None], *, has_ignore: bool
) -> dict[str, bytes]:
    """`names` are those of the labels from 1 up, and `folds` has every case that is fitted."""
    labels = ["background", *names, *["ignore"] * has_ignore]
    dataset = {
        "channel_names": {"0": "R", "1": "G", "2": "B"},
        "labels": {name: value for value, name in enumerate(labels)},
        "numTraining": len(folds),
        "file_ending": ".png",
        "overwrite_image_reader_writer": "NaturalImage2DIO",
    }
    splits = [
        {
            "train": [case for case, its in folds.items() if its != fold],
            "val": [case for case, its in folds.items() if its == fold],
        }
        for fold in sorted({fold for fold in folds.values() if fold is not None})
    ]
    return {
        f"{FOLDER}/dataset.json": json.dumps(dataset, indent=1).encode("ascii"),
        f"{FOLDER}/splits_final.json": json.dumps(splits).encode("ascii"),
    }
