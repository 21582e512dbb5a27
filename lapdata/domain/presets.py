"""Ready-made class lists. Those of public data sets keep their published ids."""

from dataclasses import replace

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import UsageError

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


def preset_classes(preset: str) -> ClassSet:
    if preset.lower() not in _PRESETS:
        raise UsageError(f'unknown preset "{preset}"; there are: {", ".join(_PRESETS)}')
    spellings = [entry.split("/") for entry in _PRESETS[preset.lower()].split(", ")]
    classes = ClassSet.from_names([names[0] for names in spellings])
    return ClassSet(replace(item, aliases=tuple(spellings[item.id][1:])) for item in classes)
