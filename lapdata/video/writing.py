"""Write pictures as a video that any player shows."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import InputError

_BT709_MATRIX = 1


def write_video(path: Path, pictures: Iterable[Picture], frame_rate: float) -> None:
    """H.264 in MP4, with no date or other metadata. Pictures are RGB and of one size."""
    remaining = iter(pictures)
    first = next(remaining, None)
    if first is None:
        raise InputError(f"{path}: a video needs at least one picture")
    height, width = first.shape[:2]
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"fflags": "+bitexact", "movflags": "+faststart"}
    with av.open(str(path.absolute()), "w", format="mp4", container_options=options) as container:
        rate = Fraction(frame_rate).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"crf": "18", "preset": "veryfast"})
        codec = stream.codec_context
        codec.width, codec.height = width, height
        # Players like 4:2:0 best, but it has no odd sizes.
        codec.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        codec.colorspace, codec.color_range = _BT709_MATRIX, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        for picture in chain([first], remaining):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24").reformat(
                format=codec.pix_fmt,
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
