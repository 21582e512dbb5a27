"""Finding a file's patient from the `--patients` CSV or from `--patient-pattern`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.patients import Placement
from lapdata.formats.patient_table import PatientRow, path_key, read_patient_table

Key = tuple[str, ...]


class Placer:
    """`files` are all those of the batch: a row that fits files of two folders places none."""

    def __init__(
        self,
        table: Path | str | None,
        pattern: str | None,
        encoding: str | None,
        files: Iterable[Path],
    ) -> None:
        if table is not None and pattern is not None:
            raise UsageError("give either --patients or --patient-pattern, not both")
        try:
            self._pattern = None if pattern is None else re.compile(pattern)
        except re.error as error:
            raise UsageError(f"--patient-pattern is not a regular expression: {error}") from error
        self.given = table is not None or pattern is not None
        self._table = table
        self._rows = [] if table is None else read_patient_table(Path(table), encoding)
        self._exact = {path_key(row.file): [row] for row in self._rows}
        files = list(files) if self._rows else []
        # A row that names one file to the letter does not also stand for another of its stem.
        taken = {key[start:] for key in map(path_key, files) for start in range(len(key))}
        self._any_suffix: dict[Key, list[PatientRow]] = defaultdict(list)
        for key, rows in self._exact.items():
            if key not in taken:
                self._any_suffix[_without_suffix(key)] += rows
        self._used: set[int] = set()
        self._folders: dict[int, set[Path]] = defaultdict(set)
        for file in files:
            for row in self._fitting(file):
                self._folders[row.line].add(file.parent)

    def place(self, root: Path, *names: Path) -> Placement:
        """The placement that a file's names agree on. `root` is the folder given."""
        if self._pattern is not None:
            return self._from_pattern(self._pattern, root, names)
        fitting = list(filter(None, map(self._fitting, names)))
        self._used.update(row.line for rows in fitting for row in rows)
        if not fitting:
            raise InputError(f"has no row in {self._table}")
        rows, other = fitting[0], fitting[-1][0]
        if len(rows) > 1 or len(self._folders[rows[0].line]) > 1:
            raise InputError(
                f'line {rows[0].line} of {self._table} ("{rows[0].file}") does not tell it from '
                "another file; give whole relative paths"
            )
        if other.whose != rows[0].whose:
            raise InputError(
                f"lines {rows[0].line} and {other.line} of {self._table} give it and its picture "
                "to different patients"
            )
        return rows[0].placement

    def unused_rows(self) -> list[str]:
        used = self._used | self._folders.keys()
        return [
            f'{self._table}: line {row.line}: "{row.file}" matches no file that was read'
            for row in self._rows
            if row.line not in used
        ]

    def _fitting(self, file: Path) -> list[PatientRow]:
        """The rows that match the longest end of a path, with its suffix or else with any."""
        exact = path_key(file) if self._rows else ()
        for start in range(len(exact)):
            end = exact[start:]
            stem = _without_suffix(end)
            if rows := self._exact.get(end) or self._exact.get(stem) or self._any_suffix.get(stem):
                return rows
        return []

    @staticmethod
    def _from_pattern(pattern: re.Pattern[str], root: Path, names: Iterable[Path]) -> Placement:
        for name in names:
            inside = name.relative_to(root).as_posix() if name.is_relative_to(root) else name.name
            texts = [inside, name.name, f"{root.name}/{inside}"]
            if name.is_relative_to(root.parent):  # Pictures may lie beside the annotations' folder.
                texts.append(name.relative_to(root.parent).as_posix())
            for text in texts:
                if found := pattern.search(text):
                    groups = found.groupdict("")
                    if patient := groups.get("patient", found[min(pattern.groups, 1)]):
                        return Placement(patient, groups.get("centre", ""))
        raise InputError(f"--patient-pattern {pattern.pattern} finds no patient in its path")


def _without_suffix(key: Key) -> Key:
    return (*key[:-1], re.sub(r"\.[a-z]\w{1,3}$", "", key[-1])) if key else key
