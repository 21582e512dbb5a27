"""Every frame of a file or a capture device, in the order and at the times of a player."""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import cast

import cv2

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import InputError, naming
from lapdata.system.parallel import core_count
from lapdata.video.decoding import Chunk, Stretch, decode_chunk
from lapdata.video.index import index_frames
from lapdata.video.planes import Planes
from lapdata.video.probe import probe_video

Timed = tuple[float, Callable[[], Picture]]
"""Seconds from the first frame, and what makes the picture, which a dropped frame is spared."""

_DEVICE = re.compile(r"(?:/dev/video)?([0-9]{1,3})")


class Footage:
    """A whole video file. `times` are its frames' seconds."""

    def __init__(self, path: Path) -> None:
        with naming(path):
            info, index = probe_video(path), index_frames(path)
        by_time = index.in_time_order
        self.times: list[float] = index.times[by_time].tolist()
        self.size = index.size
        # The stated rate counts packets in most containers, and those may be fields.
        span = int(index.ticks[by_time[-1]]) * index.time_base
        self.frame_rate = float((len(by_time) - 1) / span) if span else info.frame_rate
        last = len(index.ticks) - 1
        self._chunk = Chunk(
            path=path,
            coding=index.coding,
            entry=None,
            stretches=(Stretch(0, last),),
            wanted=dict(zip(by_time.tolist(), self.times, strict=True)),
            counted_from=int(index.shown.argmax()) if index.counted else None,
            doubtful_end=index.open_ended and last in by_time,
            display=index.display,
            pixels=index.pixels,
            threaded=core_count() > 2,
        )

    def frames(self) -> Iterator[Timed]:
        """Damage is raised where it is met, which may be after the last frame."""
        with naming(self._chunk.path):
            for number, planes in decode_chunk(self._chunk, shortcuts=False):
                yield self._chunk.wanted[number], partial(_picture, planes, self.size)


def _picture(planes: Planes, size: tuple[int, int]) -> Picture:
    """At `size`, even where a recording changes its own."""
    y, cb, cr = (p if p.shape[::-1] == size else cv2.resize(p, size) for p in planes)
    return cast(Picture, cv2.cvtColor(cv2.merge([y, cr, cb]), cv2.COLOR_YCrCb2RGB))


def device_number(source: Path) -> int | None:
    """Of a capture device that is named as `0` or `/dev/video0`, or by a link to that."""
    match = _DEVICE.fullmatch(str(source)) or _DEVICE.fullmatch(str(source.resolve()))
    return int(match[1]) if match and not source.is_file() else None


def captured(number: int) -> Iterator[Timed]:
    """A device's frames, timed as they arrive."""
    capture = cv2.VideoCapture(number)
    try:
        if not capture.isOpened():
            raise InputError(f"capture device {number} is not there, or another program has it")
        began = None
        while (read := capture.read())[0]:
            now = time.monotonic()
            began = now if began is None else began
            yield now - began, partial(_as_rgb, cast(Picture, read[1]))
        if began is None:
            raise InputError(f"capture device {number} gives no picture")
    finally:
        capture.release()


def _as_rgb(picture: Picture) -> Picture:
    return cast(Picture, cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))
