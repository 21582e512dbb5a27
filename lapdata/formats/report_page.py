"""The report as one HTML page that asks for no other file."""

import math
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from lapdata.domain.segments import clock

if TYPE_CHECKING:
    from jinja2 import Template


_UNDEFINED = "–"


def encode_report(facts: object, overlays: Mapping[str, Sequence[bytes]]) -> bytes:
    """`facts` are the report's `Facts`, and `overlays` each example frame's JPEGs."""
    page = _template().render(facts=facts, overlays=overlays)
    return "\n".join(filter(str.strip, page.split("\n"))).encode()


@cache
def _template() -> Template:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("report_templates")),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters.update(n=_number, percent=_percent, of=_counted, clock=clock, jpeg=_jpeg)
    return environment.get_template("page.html")


def _number(value: float | None, digits: int = 0) -> str:
    return _UNDEFINED if value is None or math.isnan(value) else f"{value:,.{digits}f}"


def _percent(share: float | None) -> str:
    if share is None:
        return _UNDEFINED
    if 0 < share < 0.01:  # A thin duct covers a few hundredths of a percent.
        return f"{share:.{-1 - math.floor(math.log10(share))}%}"
    return f"{share:.1%}"


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _jpeg(content: bytes) -> str:
    return f"data:image/jpeg;base64,{b64encode(content).decode()}"
