"""The report as one HTML page that asks for no other file."""

import math
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path

from lapdata.domain.segments import clock

REPORT_PAGE = "report.html"

_UNDEFINED = "–"


def encode_report(facts: object, overlays: Mapping[str, Sequence[bytes]]) -> bytes:
    """`facts` are `workflows.report.Facts`, and `overlays` each example frame's JPEGs."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("report_templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(n=_number, percent=_percent, of=_counted, clock=clock, jpeg=_jpeg)
    return environment.get_template("page.html").render(facts=facts, overlays=overlays).encode()


def _number(value: float | None, digits: int = 0) -> str:
    return _UNDEFINED if value is None or math.isnan(value) else f"{value:,.{digits}f}"


def _percent(share: float | None) -> str:
    if share is None:
        return _UNDEFINED
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _jpeg(content: bytes) -> str:
    return f"data:image/jpeg;base64,{b64encode(content).decode()}"
