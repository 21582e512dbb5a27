"""The polygons that answer a person's clicks."""

from collections.abc import Sequence

import cv2
import numpy as np

from lapdata.domain.clicks import Click
from lapdata.geometry.bitmaps import Region
from lapdata.geometry.outlines import Polygon, simplify


def clicked_polygons(region: Region, clicks: Sequence[Click]) -> list[Polygon]:
    """The part of the region at or nearest to each inside click.

    Holes are filled: a polygon of background would also erase what was drawn earlier.
    """
    height, width = region.shape
    parts, _ = cv2.findContours(region.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    wanted = set()
    for x, y, inside in clicks if parts else ():
        if inside:
            place = x * width / 100, y * height / 100
            depths = [cv2.pointPolygonTest(part, place, measureDist=True) for part in parts]
            wanted.add(int(np.argmax(depths)))
    polygons = (simplify(parts[index].reshape(-1, 2) + 0.5) for index in sorted(wanted))
    return [polygon for polygon in polygons if len(polygon) > 2]
