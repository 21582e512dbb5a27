"""What one of lapdata's own exports says about its files, when it is read again."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from lapdata.domain.errors import InputError, naming
from lapdata.domain.label_map import LabelMap
from lapdata.domain.patients import Placement, Side
from lapdata.domain.releases import MANIFEST_FILE, RELEASE_FILE
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.json_file import read_json
from lapdata.formats.table import table_rows
from lapdata.formats.text import read_text

_COLUMNS = dict.fromkeys(("frame", "patient", "split", "unknown_classes"), ())
_SIDES = {side.value: side for side in Side}


@dataclass(frozen=True, slots=True)
class OwnExport:
    """`names` are those of the masks' values. `frames` have their patient and unknown values."""

    names: dict[int, str]
    frames: dict[str, tuple[Placement, frozenset[str]]]

    def describe(self, file: AnnotatedImage, labels: LabelMap) -> AnnotatedImage:
        if (frame := self.frames.get(Path(file.name).stem)) is None:
            return file
        placement, unknown = frame
        unsearched = [name for value, name in self.names.items() if str(value) in unknown]
        looked_for = labels.looked_for(self.names.values(), unsearched)
        return replace(file, placement=placement, looked_for=looked_for)


def own_export(folder: Path) -> OwnExport | None:
    """The export that this folder is, or is a side of."""
    for top in (folder.absolute(), *folder.absolute().parents[:2]):
        if (top / RELEASE_FILE).is_file() and (top / MANIFEST_FILE).is_file():
            changed = max((top / name).stat().st_mtime_ns for name in (RELEASE_FILE, MANIFEST_FILE))
            return _read(top, changed)
    return None


@lru_cache(maxsize=1)
def _read(top: Path, changed_ns: int) -> OwnExport | None:
    with naming(top / RELEASE_FILE):
        summary = read_json(top / RELEASE_FILE)
        if not isinstance(summary, dict) or not summary.keys() >= {"release", "classes"}:
            return None
        try:
            names = {int(item["id"]): str(item["name"]) for item in summary["classes"]}
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise InputError("its classes have been changed since the export") from error
    with naming(top / MANIFEST_FILE):
        frames = {
            row["frame"]: (
                Placement(row["patient"], side=_SIDES.get(row["split"])),
                frozenset(row["unknown_classes"].split("|")),
            )
            for _, row in table_rows(read_text(top / MANIFEST_FILE), _COLUMNS, ("frame", "patient"))
            if row["patient"]
        }
    return OwnExport(names | {0: "background"}, frames)
