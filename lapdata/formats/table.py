"""CSV tables, as people save them."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from lapdata.domain.classes import label_key
from lapdata.domain.errors import InputError

_HEADER_WITHIN = 100
# What nobody sees in a spreadsheet must not make two patients of one.
_UNSEEN = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))


def table_rows(
    text: str, columns: Mapping[str, Sequence[str]], required: tuple[str, str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line and cells, with whichever separator makes a header of some line.

    `columns` gives each column's other spellings. A column that the table lacks is empty.
    """
    column_of = {label_key(word): name for name, more in columns.items() for word in (name, *more)}

    def named(row: list[str]) -> list[str | None]:
        return [column_of.get(label_key(_tidy(cell))) for cell in row]

    try:
        for separator in ",;\t|":
            lines = io.StringIO(text, newline="")
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            candidates = map(named, islice(reader, _HEADER_WITHIN))
            if header := next((row for row in candidates if set(required) <= set(row)), None):
                break
        else:
            wanted = '" and "'.join(required)
            raise InputError(f'is not a CSV whose header has the columns "{wanted}"')
        if twice := [name for name in columns if header.count(name) > 1]:
            raise InputError(f'has two columns for "{twice[0]}"')
        for row in reader:
            if any(cell.strip() for cell in row[len(header) :]):
                raise InputError(f"line {reader.line_num}: has more cells than the header")
            cells = {name: _tidy(cell) for name, cell in zip(header, row, strict=False) if name}
            repeats_header = all(column_of.get(label_key(cells[name])) == name for name in cells)
            if any(cells.values()) and not (repeats_header and cells.keys() >= set(required)):
                yield reader.line_num, dict.fromkeys(columns, "") | cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from error


def _tidy(cell: str) -> str:
    return cell.translate(_UNSEEN).replace("\u00a0", " ").strip()
