"""Ready-made class lists. Those of public data sets keep their published ids."""

from dataclasses import replace

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import UsageError
from lapdata.domain.patients import Side

DEFAULT_PRESET = "liver"

# A slash separates a name from its aliases.
_PRESETS = {
    "liver": "background, Glissonean pedicle/Glisson pedicle/Glissonian pedicle, hepatic vein",
    "cholecseg8k": (
        "black background, abdominal wall, liver, gastrointestinal tract, fat, grasper,"
        " connective tissue, blood, cystic duct, L-hook/L-hook electrocautery, gallbladder,"
        " hepatic vein, liver ligament"
    ),
    "endoscapes": (
        "background, cystic_plate, calot_triangle/hepatocystic triangle, cystic_artery,"
        " cystic_duct, gallbladder, tool"
    ),
    "dsad": (
        "background, abdominal_wall, colon, inferior_mesenteric_artery, intestinal_veins, liver,"
        " pancreas, small_intestine, spleen, stomach, ureter, vesicular_glands"
    ),
}

_CHOLECSEG8K_TRAIN = (1, 9, 12, 17, 18, 20, 24, 25, 26, 27, 28, 35, 37, 48)
_DSAD_VAL, _DSAD_TEST = (3, 21, 26), (2, 7, 11, 13, 14, 18, 20, 32)

PUBLISHED_SPLITS: dict[str, dict[Side, tuple[int, ...]]] = {
    # The AMAY-Net paper prints 55 as its test video, but its frame counts fit 52.
    "cholecseg8k": {Side.TRAIN: (*_CHOLECSEG8K_TRAIN, 52), Side.VAL: (43,), Side.TEST: (55,)},
    "cholecseg8k-test52": {
        Side.TRAIN: (*_CHOLECSEG8K_TRAIN, 55),
        Side.VAL: (43,),
        Side.TEST: (52,),
    },
    "dsad": {
        Side.TRAIN: tuple(n for n in range(1, 33) if n not in _DSAD_VAL + _DSAD_TEST),
        Side.VAL: _DSAD_VAL,
        Side.TEST: _DSAD_TEST,
    },
    # All 201 videos of Endoscapes2023. The 50 that have masks keep these sides.
    "endoscapes": {
        Side.TRAIN: tuple(range(1, 121)),
        Side.VAL: tuple(range(121, 162)),
        Side.TEST: tuple(range(162, 202)),
    },
}
"""Each side's patients, by the number in their names."""


def preset_classes(preset: str) -> ClassSet:
    if preset.lower() not in _PRESETS:
        raise UsageError(f'unknown preset "{preset}"; there are: {", ".join(_PRESETS)}')
    spellings = [entry.split("/") for entry in _PRESETS[preset.lower()].split(", ")]
    classes = ClassSet.from_names([names[0] for names in spellings])
    return ClassSet(replace(item, aliases=tuple(spellings[item.id][1:])) for item in classes)
