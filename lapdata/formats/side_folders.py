"""Anybody's train, val and test folders: which side a file is on, and whether it is a label."""

import re
from pathlib import PurePath

from lapdata.domain.patients import Side

_SIDE_WORDS = {
    Side.TRAIN: r"train(ing)?|imagestr",
    Side.VAL: r"val|valid(ation)?|dev|tun(e|ing)|imagesval?",
    Side.TEST: r"test(ing)?|holdout|imagests",
    Side.EXTERNAL: r"external",
}
_LABEL_WORDS = re.compile(
    r"masks?|labels?|labelst[rs]|labelids|annotations?|gt|gtfine|(ground)?truth|semseg|insseg"
    r"|segmentations?|segmentationclass|segmentationobject|overlays?"
)


def side_of(path: PurePath) -> Side | None:
    """By the innermost folder that names one: `train/images/`, `images/val2017/`, `Test set/`."""
    for folder in reversed(path.parent.parts):
        words = _words(folder)
        named = [s for s, word in _SIDE_WORDS.items() if any(re.fullmatch(word, w) for w in words)]
        if len(named) == 1 or Side.EXTERNAL in named:
            return named[-1]
    return None


def is_label(path: PurePath) -> bool:
    """By the last word of its name, or of a folder's."""
    names = (*path.parent.parts, path.stem)
    return any(_LABEL_WORDS.fullmatch(words[-1]) for name in names if (words := _words(name)))


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", name.lower())
