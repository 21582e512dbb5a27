"""Many pictures with their captions, as one JPEG."""

import io
import math
import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont, ImageOps

from lapdata.domain.arrays import Picture

Tile = Image.Image

_WIDTH, _HEIGHT, _GAP = 320, 180, 8
_LINES, _LINE_HEIGHT, _LETTERS = 3, 16, 50
_PAPER, _INK, _FAINT_INK = "#16181c", "#ffffff", "#b8bcc4"


def tile(picture: Picture, title: str, caption: str) -> Tile:
    """One small picture above its text."""
    image = Image.new("RGB", (_WIDTH, _HEIGHT + (_LINES + 1) * _LINE_HEIGHT + 4), _PAPER)
    image.paste(ImageOps.pad(Image.fromarray(picture), (_WIDTH, _HEIGHT)))
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    for number, line in enumerate([title, *textwrap.wrap(caption, _LETTERS, max_lines=_LINES)]):
        place = 0, _HEIGHT + 3 + number * _LINE_HEIGHT
        pen.text(place, line, _FAINT_INK if number else _INK, font)
    return image


def encode_sheet(tiles: Sequence[Tile]) -> bytes:
    columns = math.ceil(math.sqrt(len(tiles)))
    across, down = (side + _GAP for side in tiles[0].size)
    size = columns * across + _GAP, math.ceil(len(tiles) / columns) * down + _GAP
    sheet = Image.new("RGB", size, _PAPER)
    for number, image in enumerate(tiles):
        row, column = divmod(number, columns)
        sheet.paste(image, (_GAP + column * across, _GAP + row * down))
    content = io.BytesIO()
    sheet.save(content, "JPEG", quality=88)
    return content.getvalue()


def side_by_side(left: Tile, right: Tile) -> Tile:
    """Two tiles as one, with room after them to set them off from the next two."""
    both = Image.new("RGB", (left.width + right.width + 3 * _GAP, left.height), _PAPER)
    both.paste(left)
    both.paste(right, (left.width + 2, 0))
    return both
