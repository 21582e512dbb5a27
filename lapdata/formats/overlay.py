"""A mask painted over its picture, with a legend and a notice."""

from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.classes import BACKGROUND, LabelClass

NOTICE = "For research. Not for guiding surgery."

_OPACITY = 0.35
_HELD = "Held by the privacy gate"
_LINES_IN_HEIGHT, _LETTERS_IN_WIDTH = 36, 24
_SMALLEST_FONT = 8
_LONGEST_NAME = 28


class Overlay:
    """For pictures of one `size`. It may be used from several threads."""

    def __init__(self, classes: Sequence[LabelClass], size: tuple[int, int]) -> None:
        width, height = self.size = size
        foreground = [item for item in classes if item.id != BACKGROUND]
        self._colours = np.zeros((256, 1, 3), np.uint8)
        for item in foreground:
            self._colours[item.id] = ImageColor.getrgb(item.colour)
        self._em = max(_SMALLEST_FONT, min(height // _LINES_IN_HEIGHT, width // _LETTERS_IN_WIDTH))
        self._outline = np.ones((3 + 2 * (height // 1000),) * 2, np.uint8)
        self._notice = self._label([(NOTICE, None)])
        self._held = self._label([(_HELD, None)])
        self._legend = self._label([(c.name[:_LONGEST_NAME], c.colour) for c in foreground])

    def _label(self, words: Sequence[tuple[str, str | None]]) -> Picture:
        """White words on black, each after its colour, in as many lines as they need."""
        em, font = self._em, ImageFont.load_default(self._em)
        image, line = Image.new("RGB", self.size), em * 3 // 2
        pen, left, top, right = ImageDraw.Draw(image), em // 2, 0, 0
        for text, colour in words:
            swatch = em * 4 // 3 if colour else 0
            length = swatch + round(font.getlength(text := " ".join(text.split())))
            if left > em // 2 and left + length > image.width:
                left, top = em // 2, top + line
            if colour:
                pen.rectangle((left, top + em // 4, left + em, top + em * 5 // 4), colour)
            pen.text((left + swatch, top + line // 2), text, "white", font, "lm")
            right, left = max(right, left + length + em // 2), left + length + em
        return np.asarray(image)[: min(top + line, image.height // 3), :right]

    def painted(self, picture: Picture, mask: Mask) -> Picture:
        colours = cv2.applyColorMap(mask, self._colours)
        tinted = cv2.addWeighted(picture, 1 - _OPACITY, colours, _OPACITY, 0)
        shown = cv2.copyTo(tinted, mask, picture.copy())
        borders = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, self._outline)
        cv2.copyTo(colours, cv2.min(borders, mask), shown)
        return self._labelled(cast(Picture, shown), self._legend)

    def held(self) -> Picture:
        """What stands in for a frame that nobody may see."""
        return self._labelled(np.zeros((*self.size[::-1], 3), np.uint8), self._held)

    def _labelled(self, picture: Picture, foot: Picture) -> Picture:
        picture[len(picture) - len(foot) :, : foot.shape[1]] = foot
        picture[: len(self._notice), : self._notice.shape[1]] = self._notice
        return picture
