"""The polygons that answer a person's clicks."""

from collections.abc import Sequence

import cv2
import numpy as np

from lapdata.domain.clicks import Click
from lapdata.geometry.bitmaps import Region
from lapdata.geometry.outlines import Polygon
from lapdata.geometry.proposals import proposal_shapes


def clicked_polygons(region: Region, clicks: Sequence[Click]) -> list[Polygon]:
    """The part of the region at or nearest to each inside click.

    Holes are filled: a polygon of background would also erase what was drawn earlier.
    """
    height, width = region.shape
    parts, _ = cv2.findContours(region.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    wanted = np.zeros(region.shape, np.uint8)
    for x, y, inside in clicks if parts else ():
        if inside:
            place = x * width / 100, y * height / 100
            depths = [cv2.pointPolygonTest(part, place, measureDist=True) for part in parts]
            cv2.drawContours(wanted, [parts[np.argmax(depths)]], 0, (1,), cv2.FILLED)
    return [shape.points for shape in proposal_shapes(wanted)]
