"""Stretches of a video, and times as people write them."""

import math
import re
from collections.abc import Iterable, Sequence
from unicodedata import normalize

from lapdata.domain.errors import InputError

Segment = tuple[float, float | None]
"""Seconds from a video's first frame; an open end runs to its last. No segments mean all of it."""

_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):(?=[0-5]\d\b))?(\d+(?:[.,]\d+(?:E[+-]0\d)?)?) ?s?")


def parse_seconds(text: str) -> float | None:
    if not text:
        return None
    time = _TIME.fullmatch(normalize("NFKC", text))
    if time is None:
        raise InputError(f'the time "{text}" is not seconds, M:SS or H:MM:SS')
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise InputError(f'the comma in the time "{text}" may mark thousands or decimals; drop it')
    hours, minutes, seconds = time.groups("0")
    return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))


def parse_segment(start: str, end: str) -> Segment:
    first, last = parse_seconds(start) or 0.0, parse_seconds(end)
    if last is not None and last <= first:
        raise InputError(f"the end {end} is not after the start {start or 0}")
    return first, last


def clock(seconds: float, decimals: int = 0) -> str:
    """As H:MM:SS."""
    minutes, rest = divmod(round(seconds, decimals), 60)
    width = 3 + decimals if decimals else 2
    return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{rest:0{width}.{decimals}f}"


def spans(segments: Iterable[Sequence[float | None]]) -> list[tuple[float, float]]:
    """In order, with overlaps joined and infinity for an open end."""
    joined: list[tuple[float, float]] = []
    closed = [(start or 0.0, math.inf if end is None else end) for start, end in segments]
    for start, end in sorted(closed) or [(0.0, math.inf)]:
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
