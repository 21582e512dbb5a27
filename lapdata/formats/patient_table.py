"""The `--patients` CSV, as people save it."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from lapdata.domain.errors import InputError, naming
from lapdata.domain.patients import Placement, Side, name_key
from lapdata.domain.segments import parse_seconds, parse_segment
from lapdata.formats.table import table_rows
from lapdata.formats.text import read_text

_COLUMNS = {
    "file": ("filename",),
    "patient": ("patientid",),
    "centre": ("center",),
    "procedure": (),
    "split": (),
    "start": (),
    "end": (),
    "video": (),
    "time": (),
}
_SIDES = {side.value: side for side in Side} | {
    "training": Side.TRAIN,
    "valid": Side.VAL,
    "validation": Side.VAL,
    "testing": Side.TEST,
}
_SPREADSHEET_NUMBER = re.compile(r"\d[.,]\d+E\+\d+")


@dataclass(frozen=True, slots=True)
class PatientRow:
    line: int
    file: str
    placement: Placement

    @property
    def whose(self) -> tuple[str, str]:
        return name_key(self.placement.centre), name_key(self.placement.patient)


def path_key(path: object) -> tuple[str, ...]:
    """A path's parts, whatever its slashes or case."""
    return tuple(name_key(part) for part in re.split(r"[\\/]", str(path)) if part not in ("", "."))


def read_patient_table(path: Path, encoding: str | None) -> list[PatientRow]:
    """One row for each file. A doubtful table is refused whole, as one wrong row can leak."""
    by_file: dict[tuple[str, ...], PatientRow] = {}
    sides: dict[tuple[str, str], tuple[Side, int]] = {}
    with naming(path):
        for line, cells in table_rows(read_text(path, encoding), _COLUMNS, ("file", "patient")):
            with naming(f"line {line}"):
                row = PatientRow(line, cells["file"], _placement(cells))
                key = path_key(row.file)
                by_file[key] = _joined(by_file[key], row) if key in by_file else row
                if side := row.placement.side:
                    first_side, first_line = sides.setdefault(row.whose, (side, line))
                    if side != first_side:
                        raise InputError(
                            f'patient "{row.placement.patient}" is in {side} here and in '
                            f"{first_side} on line {first_line}; a patient has one side"
                        )
    return list(by_file.values())


def _placement(cells: dict[str, str]) -> Placement:
    for needed in ("file", "patient"):
        if not cells[needed]:
            raise InputError(f"the {needed} is empty")
    if _SPREADSHEET_NUMBER.fullmatch(cells["patient"]):
        raise InputError(
            f'a spreadsheet has rounded the patient to "{cells["patient"]}"; save ids as text'
        )
    if cells["split"] and cells["split"].lower() not in _SIDES:
        raise InputError(f'the split "{cells["split"]}" is not one of: {", ".join(Side)}')
    has_times = cells["start"] or cells["end"]
    return Placement(
        patient=cells["patient"],
        centre=cells["centre"],
        procedure=cells["procedure"],
        side=_SIDES.get(cells["split"].lower()),
        segments=(parse_segment(cells["start"], cells["end"]),) if has_times else (),
        sequence=cells["video"] or None,
        time_s=parse_seconds(cells["time"]),
    )


def _joined(first: PatientRow, later: PatientRow) -> PatientRow:
    """Several rows for one video are its segments. A row with no times is all of it."""
    if first.whose != later.whose:
        raise InputError(
            f'"{later.file}" has another patient or centre on line {first.line}; '
            "if these are two files, give their relative paths"
        )
    one, two = first.placement, later.placement
    segments = one.segments + two.segments if one.segments and two.segments else ()
    return replace(first, placement=replace(one, segments=segments, side=one.side or two.side))
