"""A self-contained page that shows videos as timelines of thumbnails."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from lapdata.domain.segments import clock
from lapdata.formats.local_page import encode_page

_STYLE = """
.strip { display: flex; flex-wrap: wrap; gap: 6px 0 }
figure { margin: 0; width: 160px; border-top: 5px solid #3ddc84; box-sizing: border-box }
figure.outside { border-color: #3a3e46 } .outside img { opacity: .45 }
img, .none { display: block; width: 158px; height: 90px; object-fit: contain; background: #000 }
.none { line-height: 90px; text-align: center; color: #777 }
figcaption { font-size: 12px; font-variant-numeric: tabular-nums }
"""


@dataclass(frozen=True, slots=True)
class Thumbnail:
    """`jpeg` is None where there is no frame to show."""

    time_s: float
    in_segment: bool
    jpeg: bytes | None


@dataclass(frozen=True, slots=True)
class Timeline:
    title: str
    summary: str
    command: str
    thumbnails: Sequence[Thumbnail]


def encode_timelines(timelines: Iterable[Timeline]) -> bytes:
    sections = "".join(
        f"<h2>{escape(line.title)}</h2><p>{escape(line.summary)}. To change that: "
        f"<code>{escape(line.command)}</code></p>"
        f'<div class="strip">{"".join(map(_figure, line.thumbnails))}</div>'
        for line in timelines
    )
    return encode_page("Segments", _STYLE, "A green bar marks what is worth annotating.", sections)


def _figure(thumbnail: Thumbnail) -> str:
    picture = '<div class="none">no frame</div>'
    if thumbnail.jpeg is not None:
        picture = f'<img src="data:image/jpeg;base64,{base64.b64encode(thumbnail.jpeg).decode()}">'
    kind = "inside" if thumbnail.in_segment else "outside"
    caption = f"<figcaption>{clock(thumbnail.time_s)}</figcaption>"
    return f'<figure class="{kind}">{picture}{caption}</figure>'
