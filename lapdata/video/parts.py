"""Read a part number out of a file's name: `op_part2` continues `op_part1`."""

import re
from typing import NamedTuple

_SEPARATORS = " ._-"
_PART_WORDS = "part|parte|partie|teil|deel|chapter|split|chunk"
# A number after one of these stands for many patients.
_GROUP_WORDS = (
    "cent(?:re|er)|site|hospital|clinic|or|room|theat(?:re|er)|surgeon|study|cohort|group|batch|"
    "set|dataset|fold|day|week|cam|camera|ch|cholec|cholect"
)

_NAMED_PART = re.compile(
    rf"(?P<before>.*?)(?:(?<![a-z])(?:{_PART_WORDS})[ ._-]*(?P<n>\d+|[a-h](?![a-z]))"
    r"(?:[ ._-]*of[ ._-]*\d+)?|(?<!\d)(?P<m>\d{1,2})[ ._-]*of[ ._-]*\d{1,2})(?P<after>\D.*)?"
)
_GOPRO = re.compile(r"(?:gopr|g[hxp](?P<n>\d\d))(?P<recording>\d{4})")
_SHORT_PART = re.compile(r"(?P<before>.+?)(?<![a-z])pt[ ._-]*(?P<n>\d{1,2})")
_BRACKETED = re.compile(r"(?P<before>.+?)\((?P<n>\d{1,3})\)")
_COUNTER = re.compile(
    r"(?P<before>.*\d)(?:[ ._-]+(?:(?:video|vid|clip|file|rec|v|p)[ ._-]*)?(?P<n>\d{1,5})"
    r"|[ ._-]*(?P<letter>[a-h]))"
)
_ENDS_IN_DATE = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d[ ._-]\d\d?[ ._-]\d\d?|\d\d?[ ._-]\d\d?[ ._-](?:19|20)\d\d"
    r"|(?<![a-z])\d\d[._-]\d\d[._-]\d\d)$"
)
_ENDS_IN_YEAR_OR_GROUP = re.compile(
    rf"(?:(?<!\d)(?:19|20)\d\d(?:[ ._-]?[01]\d)?|(?<![a-z])(?:{_GROUP_WORDS})[ ._-]*\d+)$"
)
_ENDS_IN_CASE_WORD = re.compile(r"(?<![a-z])(?:case|patient|subject)$|^(?:video|vid|movie)$")


class Part(NamedTuple):
    series: str
    """The name without its part number."""
    number: int
    certain: bool
    """The name says "part"; a bare counter might count patients instead."""


def plain_name(stem: str) -> str:
    """The form in which a first part that has no number equals the series of the later ones."""
    return stem.casefold().strip(_SEPARATORS)


def read_part(stem: str) -> Part | None:
    name = plain_name(stem)
    if match := _NAMED_PART.fullmatch(name):
        series = plain_name(plain_name(match["before"]) + (match["after"] or ""))
        return Part(series, _number(match["n"] or match["m"]), certain=True)
    if match := _GOPRO.fullmatch(name):
        return Part(f"gopro {match['recording']}", int(match["n"] or 0), certain=True)
    if match := _SHORT_PART.fullmatch(name) or _BRACKETED.fullmatch(name):
        series = plain_name(match["before"])
        if not _ENDS_IN_CASE_WORD.search(series):
            return Part(series, int(match["n"]), certain=False)
    elif (match := _COUNTER.fullmatch(name)) and _counts_parts(name, match):
        return Part(match["before"], _number(match["n"] or match["letter"]), certain=False)
    return None


def _counts_parts(name: str, match: re.Match[str]) -> bool:
    """A counter after the number of one operation, not a date's end or a centre's nth case."""
    if match["letter"]:
        return True
    if _ENDS_IN_DATE.search(name):
        return False
    before = match["before"]
    if _ENDS_IN_DATE.search(before):
        return True
    return not _ENDS_IN_YEAR_OR_GROUP.search(before)


def _number(text: str) -> int:
    return int(text) if text.isdigit() else ord(text) - ord("a") + 1
