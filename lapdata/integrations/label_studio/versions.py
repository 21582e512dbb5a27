"""Two annotators' versions of a frame, as pictures beside the editor."""

import html
from collections.abc import Iterator

import cv2
import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE, ClassSet
from lapdata.domain.shapes import Annotation
from lapdata.geometry.rasterise import class_areas, rasterise

IGNORE_COLOUR = "#9e9e9e"


def version_figure(
    title: str, hint: str, version: Annotation, url: str, width: int, height: int, classes: ClassSet
) -> str:
    """HTML: the frame under the outlines of this version's mask. Its caption names the classes.

    The `hint` is shown while it is enlarged, and so covers the editor.
    """
    mask = rasterise(version.shapes, width, height)
    colours = {item.id: item.colour for item in classes} | {IGNORE: IGNORE_COLOUR}
    drawn = [class_id for class_id in class_areas(mask) if class_id != BACKGROUND]
    paths = (
        f'<path d="{"".join(_rings(mask, one))}" color="{html.escape(colours[one])}"></path>'
        for one in drawn
    )
    names = ", ".join(map(classes.name_of, drawn)) or "nothing to label"
    said = " #".join(["unusable frame" if version.unusable else names, *sorted(version.tags)])
    view = (
        f'<img src="{html.escape(url)}" alt=""/>'
        f'<svg viewBox="-0.5 -0.5 {width} {height}">{"".join(paths)}</svg>'
        f"<span>Version {title}. {hint}</span>"
    )
    return (
        f'<figure class="version"><div style="aspect-ratio: {width} / {height}"><div>{view}</div>'
        f"</div><figcaption><b>{title}</b>: {html.escape(said)}</figcaption></figure>"
    )


def _rings(mask: Mask, class_id: int) -> Iterator[str]:
    region = (mask == class_id).view(np.uint8)
    for contour in cv2.findContours(region, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        corners = cv2.approxPolyDP(contour, 0.5, closed=True)
        yield f"M{' '.join(map(str, corners.ravel().tolist()))}Z"
