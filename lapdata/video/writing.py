"""Write pictures as a video that any player shows."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import InputError

_BT709_MATRIX = 1
_THOROUGH, _QUICK = {"crf": "18", "preset": "veryfast"}, {"crf": "22", "preset": "ultrafast"}
_TICK = Fraction(1, 120_000)
"""Every usual frame rate has a whole number of these between frames."""


def write_video(path: Path, pictures: Iterable[Picture], frame_rate: float) -> None:
    """H.264 in MP4, with no date or other metadata. Pictures are RGB and of one size."""
    timed = ((number / frame_rate, picture) for number, picture in enumerate(pictures))
    write_timed_video(path, timed, frame_rate)


def write_timed_video(
    path: Path, frames: Iterable[tuple[float, Picture]], frame_rate: float, *, quick: bool = False
) -> None:
    """As `write_video`, with each picture's seconds. `frame_rate` says how long the last lasts.

    `quick` takes a fraction of the time, for a larger file.
    """
    remaining = iter(frames)
    first = next(remaining, None)
    if first is None:
        raise InputError(f"{path}: a video needs at least one picture")
    height, width = first[1].shape[:2]
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"fflags": "+bitexact", "movflags": "+faststart"}
    with av.open(str(path.absolute()), "w", format="mp4", container_options=options) as container:
        rate = Fraction(frame_rate).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, dict(_QUICK if quick else _THOROUGH))
        codec = stream.codec_context
        codec.width, codec.height = width, height
        # Players like 4:2:0 best, but it has no odd sizes.
        codec.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        codec.time_base = stream.time_base = _TICK
        codec.colorspace, codec.color_range = _BT709_MATRIX, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        reformatter, ticks = VideoReformatter(), -1

        def mux(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = round(1 / (rate * _TICK))
                container.mux(packet)

        for time_s, picture in chain([first], remaining):
            frame = reformatter.reformat(
                av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(picture), format="rgb24"),
                width,
                height,
                format=codec.pix_fmt,
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            ticks = max(ticks + 1, round(time_s / _TICK))
            frame.pts, frame.time_base = ticks, _TICK
            mux(frame)
        mux(None)
