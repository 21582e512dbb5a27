"""CSV files that are safe to open in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from numbers import Real

# Where the list separator is a semicolon or a tab, a spreadsheet starts a new cell there too.
_BEFORE_FORMULA = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@－＝＋＠])')


def encode_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """UTF-8 with no byte-order mark. None and NaN are empty cells.

    Text that a spreadsheet would run as a formula gets an apostrophe in front. Numbers do not.
    """
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, Real):
        return "" if math.isnan(value) else str(value)
    return _BEFORE_FORMULA.sub("'", str(value))
