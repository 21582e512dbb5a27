"""Drawn footage that looks a little like a liver resection, with its true shapes."""

from collections.abc import Iterator
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Picture
from lapdata.domain.shapes import Shape

WIDTH, HEIGHT = 640, 360
PEDICLE, VEIN = 1, 2

_MARGIN = 140
_SCENE = (WIDTH + 2 * _MARGIN, HEIGHT + 2 * _MARGIN)
_COLOURS = {PEDICLE: (226, 200, 168), VEIN: (86, 66, 128)}

Outline = NDArray[np.float64]


class DrawnOperation:
    """One still scene for each seed, under a scope that drifts and an instrument that moves."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._phases = self._random.uniform(0, 2 * np.pi, 4)
        flip = int(self._random.choice([-1, 1]))
        self._outlines = {PEDICLE: self._vessel(-95 * flip, 26), VEIN: self._vessel(95 * flip, 19)}

    def shapes(self, time_s: float) -> tuple[Shape, ...]:
        """The structures as polygons, in the picture at this time."""
        view = self._view(time_s)
        seen = {key: line @ view[:, :2].T + view[:, 2] for key, line in self._outlines.items()}
        inside = {key: line.clip(0, (WIDTH - 1, HEIGHT - 1)).round(1) for key, line in seen.items()}
        return tuple(Shape(k, "polygon", tuple(map(tuple, v.tolist()))) for k, v in inside.items())

    def pictures(self, seconds: float, frame_rate: float) -> Iterator[Picture]:
        rows, columns = np.mgrid[:HEIGHT, :WIDTH]
        radius = np.hypot(columns - WIDTH / 2, rows - HEIGHT / 2) / (0.5 * WIDTH)
        light = ((1.15 - 0.6 * radius**2) * ((1 - radius) * 60).clip(0, 1)).astype(np.float32)
        for number in range(round(seconds * frame_rate)):
            time_s = number / frame_rate
            picture = cv2.warpAffine(self._scene, self._view(time_s), (WIDTH, HEIGHT))
            tip = (round(530 + 25 * np.sin(time_s + self._phases[3])), 250)
            for width, grey in ((30, 60), (20, 130), (6, 215)):
                cv2.line(picture, (WIDTH + 20, HEIGHT), tip, (grey,) * 3, width, cv2.LINE_AA)
            yield (picture * light[..., None]).clip(0, 255).astype(np.uint8)

    def _view(self, time_s: float) -> Outline:
        turn, across, down = np.sin(np.array([0.35, 0.5, 0.4]) * time_s + self._phases[:3])
        view = cv2.getRotationMatrix2D((_SCENE[0] / 2, _SCENE[1] / 2), 12 * turn, 1 + 0.08 * down)
        view[:, 2] += (30 * across - _MARGIN, 15 * down - _MARGIN)
        return np.asarray(view, np.float64)

    def _vessel(self, offset: float, radius: float) -> Outline:
        along = np.linspace(-1, 1, 8)
        lean, bend = self._random.uniform(-35, 35, 2)
        x = _SCENE[0] / 2 - 25 + offset + lean * along + bend * np.sin(2.5 * along)
        y = _SCENE[1] / 2 + self._random.uniform(95, 125) * along
        half = radius * (1.15 - 0.7 * along**4) * self._random.uniform(0.85, 1.15, len(along))
        return np.vstack([np.column_stack([x - half, y]), np.column_stack([x + half, y])[::-1]])

    def _noise(self, cell: int) -> NDArray[np.float32]:
        coarse = self._random.normal(size=(_SCENE[1] // cell + 2, _SCENE[0] // cell + 2))
        smooth = cv2.resize(coarse, _SCENE, interpolation=cv2.INTER_CUBIC)
        return smooth.astype(np.float32)[..., None]

    @cached_property
    def _scene(self) -> NDArray[np.float32]:
        liver = np.array([140, 58, 50]) + self._random.uniform(-14, 14, 3)
        fat = (self._noise(110) * 3 - 3.4).clip(0, 1)
        scene = liver * (1 - fat) + np.array([200, 146, 72]) * fat
        for class_id, outline in self._outlines.items():
            region = np.zeros(_SCENE[::-1], np.float32)
            cv2.fillPoly(region, [outline.round().astype(np.int32)], (1,))
            edge, body = (cv2.GaussianBlur(region, (0, 0), blur)[..., None] for blur in (1.2, 9))
            shaded = np.array(_COLOURS[class_id]) * (0.55 + 0.5 * body)
            scene = scene * (1 - 0.6 * body) * (1 - edge) + shaded * edge
        texture = 1 + 0.1 * self._noise(60) + 0.06 * self._noise(12) + 0.04 * self._noise(3)
        glints = (self._noise(5) * 2 + self._noise(70) - 6).clip(0, 1)
        return np.asarray(scene * texture + 170 * glints, np.float32)
