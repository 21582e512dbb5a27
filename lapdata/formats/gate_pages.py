"""The researcher's pages of held frames and of regions. They link to pictures and copy none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from urllib.parse import quote

from lapdata.formats.local_page import encode_page

_STYLE = """
.strip { display: flex; flex-wrap: wrap; gap: 10px 6px }
figure { margin: 0; width: 240px; border-top: 5px solid #3ddc84; font-size: 12px }
figure.held { border-color: #ff6b5e }
figure img { display: block; width: 100%; height: 135px; object-fit: contain; background: #000 }
.ruled { position: relative; width: 600px; margin: 1.4em 1em 0 2em }
.ruled img { display: block; width: 100% }
.ruled i { position: absolute; border: 0 solid #8fd3ff80; font: 11px system-ui; color: #8fd3ff }
.ruled .x { top: -1.3em; bottom: 0; border-left-width: 1px; padding-left: 2px }
.ruled .y { left: -2em; right: 0; border-top-width: 1px }
"""
_RULES = "".join(
    f'<i class="x" style="left:{at}%">{at}</i><i class="y" style="top:{at}%">{at}</i>'
    for at in range(0, 100, 10)
)


@dataclass(frozen=True, slots=True)
class Figure:
    """`image` is a path from the page's folder."""

    image: str
    frame: str
    caption: str
    held: bool


@dataclass(frozen=True, slots=True)
class Strip:
    title: str
    command: str
    figures: Sequence[Figure]


def encode_held(strips: Iterable[Strip]) -> bytes:
    sections = "".join(
        f"<h2>{escape(strip.title)}</h2><p>To let them through: <code>{escape(strip.command)}"
        f'</code></p><div class="strip">{"".join(map(_figure, strip.figures))}</div>'
        for strip in strips
    )
    legend = (
        "A red bar marks a held frame. The frames on either side of a stretch, in green, are not "
        "held: if one should be, run <code>lapdata qc hold ID</code>."
    )
    return encode_page("Held frames", _STYLE, legend if sections else "No frame is held.", sections)


def encode_ruled(summary: str, images: Iterable[str]) -> bytes:
    """Pictures under a grid, from which a region's edges can be read in percent."""
    ruled = (f'<div class="ruled"><img src="{quote(image)}">{_RULES}</div>' for image in images)
    return encode_page(
        "Blacked out", _STYLE, escape(summary), f'<div class="strip">{"".join(ruled)}</div>'
    )


def _figure(figure: Figure) -> str:
    link = quote(figure.image)
    return (
        f'<figure class="{"held" * figure.held}"><a href="{link}"><img loading="lazy" src="{link}">'
        f"</a><figcaption><code>{figure.frame}</code> {escape(figure.caption)}</figcaption>"
        "</figure>"
    )
