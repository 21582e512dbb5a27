"""From a decoded frame to the picture that a player shows."""

import struct
from dataclasses import dataclass
from typing import cast

import av
import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter
from av.video.stream import VideoStream

from lapdata.domain.arrays import Picture

_UNTAGGED_MATRIX = (0, 2, 3)  # RGB, unspecified, reserved
_SCALING = Interpolation.BICUBIC | Interpolation.FULL_CHR_H_INT
_WIDEST_PIXEL = 4


@dataclass(frozen=True, slots=True)
class Display:
    """How a stream asks to be shown. The flips come after the transposition."""

    pixel_aspect: float
    transposed: bool
    flipped_x: bool
    flipped_y: bool

    def stretched_width(self, frame: VideoFrame) -> int:
        return max(1, round(frame.width * self.pixel_aspect))

    def size(self, frame: VideoFrame) -> tuple[int, int]:
        width = self.stretched_width(frame)
        return (frame.height, width) if self.transposed else (width, frame.height)


def read_display(stream: VideoStream, frame: VideoFrame) -> Display:
    aspect = float(stream.sample_aspect_ratio or 1)
    if not 1 / _WIDEST_PIXEL <= aspect <= _WIDEST_PIXEL:
        aspect = 1
    matrix = frame.side_data.get("DISPLAYMATRIX")
    # The stored pixel (x, y) is shown at (ax + cy, bx + dy).
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else struct.unpack_from("5i", bytes(matrix))
    if abs(b) > abs(a):
        return Display(aspect, transposed=True, flipped_x=c < 0, flipped_y=b < 0)
    return Display(aspect, transposed=False, flipped_x=a < 0, flipped_y=d < 0)


class Renderer:
    """Makes progressive, upright, square-pixel RGB pictures. Keep one: setting up is slow."""

    def __init__(self, display: Display, codec: str) -> None:
        self._display = display
        self._codec = codec
        self._reformatter = VideoReformatter()

    def picture(self, frame: VideoFrame) -> Picture:
        display = self._display
        if frame.interlaced_frame:
            frame = _deinterlaced(frame)
        rgb = self._reformatter.reformat(
            frame,
            width=display.stretched_width(frame),
            format="rgb24",
            src_colorspace=self._assumed_matrix(frame),
            interpolation=_SCALING,
            threads=1,
        )
        picture = cast(Picture, rgb.to_ndarray())
        if display.transposed:
            picture = picture.transpose(1, 0, 2)
        step_y, step_x = (-1 if flip else 1 for flip in (display.flipped_y, display.flipped_x))
        return np.ascontiguousarray(picture[::step_y, ::step_x])

    def _assumed_matrix(self, frame: VideoFrame) -> Colorspace | None:
        """For an untagged frame, what players assume. FFmpeg alone would take BT.601 for HD too."""
        if frame.colorspace not in _UNTAGGED_MATRIX or frame.format.is_rgb:
            return None
        high_definition = frame.width >= 1280 or frame.height > 576
        return (
            Colorspace.ITU709 if high_definition and self._codec != "mjpeg" else Colorspace.ITU601
        )


def _deinterlaced(frame: VideoFrame) -> VideoFrame:
    """The frame at the time of its first field; the second stays wherever it does not comb."""
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1/1",
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, graph.add("yadif"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    graph.vpush(None)
    return graph.vpull()
