"""Tiny videos that carry each frame's number in its pixels."""

from fractions import Fraction

import av
import cv2
import numpy as np

from lapdata.domain.progress import no_progress
from lapdata.video.sampling import SampleRequest, sample_videos

BITS = 10
RATE = 25
_TEXTURE = cv2.resize(
    np.random.default_rng(0).integers(40, 220, (16, 64, 3), np.uint8),
    (512, 128),
    interpolation=cv2.INTER_CUBIC,
)


def x264(params):
    return "libx264", {"preset": "veryfast", "x264-params": f"scenecut=0:b-adapt=0:{params}"}


def x265(params):
    shared = "log-level=none:pools=none:frame-threads=1:scenecut=0:b-adapt=0"
    return "libx265", {"preset": "ultrafast", "x265-params": f"{shared}:{params}"}


def mpeg(codec, b_frames=2):
    options = {"g": "15", "bf": str(b_frames), "qmax": "4", "sc_threshold": "1000000000"}
    return codec, options


H264 = x264("keyint=20:bframes=3")


def numbered_picture(number, size=(160, 96)):
    """The number's bits along the top, and a texture that slides below them."""
    picture = np.roll(_TEXTURE, -2 * number, axis=1)[:96, :160].copy()
    picture[:16] = np.repeat([235 if number >> bit & 1 else 20 for bit in range(BITS)], 16)[:, None]
    return cv2.resize(picture, size, interpolation=cv2.INTER_NEAREST)


def number_in(picture):
    cells = cv2.resize(picture, (BITS, 6), interpolation=cv2.INTER_AREA)[0].mean(axis=1)
    assert (abs(cells - 128) > 70).all(), f"smeared bits: {cells}"
    return sum(1 << bit for bit in range(BITS) if cells[bit] > 128)


def make_video(
    path,
    codec=H264,
    *,
    count=100,
    ticks=None,
    pictures=None,
    pix_fmt="yuv420p",
    matrix="ITU601",
    color_range="MPEG",
    options=None,
    prepare=None,
    first_field=None,
):
    """`ticks` are frame times in 25ths of a second; `prepare` may change the stream."""
    ticks = range(len(pictures) if pictures else count) if ticks is None else ticks
    pictures = pictures or [numbered_picture(number) for number in range(len(ticks))]
    with av.open(str(path), "w", container_options=options or {}) as container:
        stream = container.add_stream(codec[0], RATE, dict(codec[1]))
        coder = stream.codec_context
        coder.height, coder.width = pictures[0].shape[:2]
        coder.pix_fmt, coder.thread_count = pix_fmt, 1
        if prepare:
            prepare(stream)
        for tick, picture in zip(ticks, pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24").reformat(
                format=pix_fmt, dst_colorspace=matrix, dst_color_range=color_range, threads=1
            )
            frame.pts, frame.time_base = tick, Fraction(1, RATE)
            container.mux(stream.encode(_marked(frame, first_field) if first_field else frame))
        container.mux(stream.encode(None))
    return path


def _marked(frame, first_field):
    graph = av.filter.Graph()
    source = graph.add_buffer(template=frame, time_base=frame.time_base)
    graph.link_nodes(
        source, graph.add("setfield", first_field), graph.add("buffersink")
    ).configure()
    graph.push(frame)
    return graph.pull()


def remux(source, target, change):
    """Copy the packets that `change` passes on, which it may alter."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in change([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return target


def request_for(path, folder, fps=1, exact=False, segments=()):
    return SampleRequest(path, folder, path.name, fps, exact, segments)


def sample(path, folder, **settings):
    (result,) = sample_videos([request_for(path, folder, **settings)], no_progress)
    return result


def read_frame(folder, frame):
    return cv2.imread(str(folder / f"{frame.id}.jpg"), cv2.IMREAD_COLOR_RGB)
