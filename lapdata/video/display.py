"""From a decoded frame to the picture that a player shows."""

import struct
from dataclasses import dataclass

import numpy as np
from av.filter import Graph
from av.video.frame import VideoFrame
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from av.video.stream import VideoStream

from lapdata.video.planes import BT601, BT709, Plane, Planes, Weights, converted

# By the matrix's code in ITU-T H.273.
_WEIGHTS = {
    1: BT709,
    4: (0.30, 0.11),
    5: BT601,
    6: BT601,
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
    10: (0.2627, 0.0593),
}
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


def pixel_aspect(stream: VideoStream) -> float:
    aspect = float(stream.sample_aspect_ratio or 1)
    return aspect if 1 / _WIDEST_PIXEL <= aspect <= _WIDEST_PIXEL else 1


def read_display(stream: VideoStream, frame: VideoFrame) -> Display:
    aspect = pixel_aspect(stream)
    matrix = frame.side_data.get("DISPLAYMATRIX")
    # The stored pixel (x, y) is shown at (ax + cy, bx + dy).
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else struct.unpack_from("5i", bytes(matrix))
    if abs(b) > abs(a):
        return Display(aspect, transposed=True, flipped_x=c < 0, flipped_y=b < 0)
    return Display(aspect, transposed=False, flipped_x=a < 0, flipped_y=d < 0)


class Renderer:
    """Makes progressive, upright, square-pixel pictures. Keep one: setting up is slow."""

    def __init__(self, display: Display, codec: str) -> None:
        self._display = display
        self._codec = codec
        self._reformatter = VideoReformatter()

    def planes(self, frame: VideoFrame) -> Planes:
        if frame.interlaced_frame:
            frame = _deinterlaced(frame)
        is_rgb = frame.format.is_rgb or frame.format.has_palette
        weights = BT601 if is_rgb else self._weights(frame)
        full_range = is_rgb or frame.color_range == ColorRange.JPEG
        # Most frames have this form already, and pass through untouched.
        frame = self._reformatter.reformat(
            frame,
            width=self._display.stretched_width(frame),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU601 if is_rgb else None,
            dst_color_range=ColorRange.JPEG if full_range else None,
            interpolation=Interpolation.BICUBIC,
            threads=1,
        )
        y, cb, cr = map(self._upright, frame.planes)
        return converted(y, cb, cr, weights, full_range)

    def _weights(self, frame: VideoFrame) -> Weights:
        """For an untagged frame, what players assume. FFmpeg would take BT.601 for HD too."""
        high_definition = frame.width >= 1280 or frame.height > 576
        assumed = BT709 if high_definition and self._codec != "mjpeg" else BT601
        return _WEIGHTS.get(frame.colorspace, assumed)

    def _upright(self, plane: VideoPlane) -> Plane:
        rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)[
            :, : plane.width
        ]
        display = self._display
        if display.transposed:
            rows = rows.T
        rows = rows[:: -1 if display.flipped_y else 1, :: -1 if display.flipped_x else 1]
        turned = display.transposed or display.flipped_x or display.flipped_y
        return np.ascontiguousarray(rows) if turned else rows


def _deinterlaced(frame: VideoFrame) -> VideoFrame:
    """The frame at the time of its first field; the second stays wherever it does not comb."""
    graph = Graph()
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
