"""The right picture at the right time, whatever the container and the codec."""

from dataclasses import replace
from itertools import accumulate, pairwise

import av
import numpy as np
import pytest

from lapdata.domain.errors import InputError
from lapdata.video import decoding, planning
from lapdata.video.decoding import decode_chunk
from lapdata.video.display import Renderer
from lapdata.video.planning import plan_video
from lapdata.video.probe import probe_video
from tests.video.numbered import H264, RATE, make_video, mpeg, number_in, remux, x264, x265

OPEN_H264 = x264("keyint=20:bframes=3:open-gop=1")
PLAIN_H264 = x264("keyint=20:bframes=0")
OPEN_HEVC = x265("keyint=18:bframes=3:open-gop=1")
UNEVEN = list(accumulate(np.random.default_rng(0).choice([1, 1, 2, 5], 99).tolist(), initial=0))

VIDEOS = {
    "h264.mp4": {},
    "h264.mov": {},
    "h264.mkv": {},
    "h264.ts": {},
    "h264.m2ts": {},
    "h264.avi": {},
    "plain.avi": {"codec": PLAIN_H264},
    "one-keyframe.mp4": {"codec": x264("keyint=250:bframes=3")},
    "open.mp4": {"codec": OPEN_H264},
    "open.mkv": {"codec": OPEN_H264},
    "open.ts": {"codec": OPEN_H264},
    "hevc.mp4": {"codec": OPEN_HEVC},
    "hevc.ts": {"codec": OPEN_HEVC},
    "hevc-10-bit.mkv": {"codec": OPEN_HEVC, "pix_fmt": "yuv420p10le"},
    "h264-10-bit.mp4": {"pix_fmt": "yuv422p10le"},
    "mpeg2.ts": {"codec": mpeg("mpeg2video")},
    "mpeg2.mpg": {"codec": mpeg("mpeg2video")},
    "mpeg2-plain.mpg": {"codec": mpeg("mpeg2video", 0)},
    "mpeg2.avi": {"codec": mpeg("mpeg2video")},
    "mpeg2-plain.avi": {"codec": mpeg("mpeg2video", 0)},
    "mpeg2.mxf": {"codec": mpeg("mpeg2video")},
    "mpeg4.avi": {"codec": mpeg("mpeg4")},
    "mpeg4-plain.avi": {"codec": mpeg("mpeg4", 0)},
    "mpeg4.mp4": {"codec": mpeg("mpeg4")},
    "mjpeg.avi": {"codec": ("mjpeg", {}), "pix_fmt": "yuvj420p", "color_range": "JPEG"},
    "wmv2.wmv": {"codec": mpeg("wmv2", 0)},
    "vp9.webm": {"codec": ("libvpx-vp9", {"g": "20", "deadline": "realtime", "cpu-used": "8"})},
    "fragments.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "live.mkv": {"options": {"live": "1"}},
    "variable.mp4": {"ticks": UNEVEN},
    "variable.mkv": {"ticks": UNEVEN},
    "variable.ts": {"ticks": UNEVEN},
    "dropped-frames.avi": {"ticks": UNEVEN, "codec": PLAIN_H264},
    "variable.avi": {"ticks": [*range(30), *range(35, 105)]},
    "late.mp4": {"ticks": range(190, 290)},
    "late.mkv": {"ticks": range(190, 290)},
    "late.ts": {"ticks": range(90_000, 90_100)},
    "clock-wraps.ts": {"ticks": range(2**33 // 3600 - 50, 2**33 // 3600 + 50)},
}


@pytest.fixture(autouse=True)
def smallest_chunks(monkeypatch):
    """Every group of pictures is sought on its own."""
    monkeypatch.setattr(planning, "_LARGEST_CHUNK", 0)


def decoded(path, fps, exact, shortcuts=True):
    """Seconds and picture of each sample."""
    return [
        (float(task.samples[number]), planes)
        for task in plan_video(path, fps, exact, (), workers=2)
        for number, planes in decode_chunk(task.chunk, shortcuts=shortcuts)
        if number in task.samples
    ]


def check_numbers(path, times, shortcuts=True):
    """`times` holds the seconds at which each frame number is shown."""
    for fps, exact in ((2, False), (3, True), (100, True)):
        samples = [
            (t, number_in(picture.miniature()))
            for t, picture in decoded(path, fps, exact, shortcuts)
        ]
        assert [t for t, _ in samples] == pytest.approx([times[n] for _, n in samples], abs=1e-3)
        assert len(samples) >= fps * max(times.values()) or len(samples) == len(times)
    assert [number for _, number in samples] == list(times)


def even(numbers):
    return {number: place / RATE for place, number in enumerate(numbers)}


@pytest.mark.parametrize("name", VIDEOS)
def test_each_sample_shows_the_frame_of_its_time(name, tmp_path, monkeypatch):
    path = make_video(tmp_path / name, **VIDEOS[name])
    ticks = VIDEOS[name].get("ticks", range(100))
    opened, open_video = [], decoding.open_video
    monkeypatch.setattr(
        decoding, "open_video", lambda p, **how: opened.append(p) or open_video(p, **how)
    )

    chunks = [task.chunk for task in plan_video(path, 2, True, (), workers=2)]
    for chunk in chunks:
        list(decode_chunk(chunk, shortcuts=True))
    expected = len(chunks) + 2 * chunks[-1].doubtful_end
    assert len(opened) == expected, "seeking failed, and the file was read from its start"

    check_numbers(path, {number: (tick - ticks[0]) / RATE for number, tick in enumerate(ticks)})
    info = probe_video(path)
    assert info.pixels == 160 * 96
    assert info.duration_s == pytest.approx((ticks[-1] - ticks[0]) / RATE, abs=0.5)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("open.avi", OPEN_H264), ("gradual.mp4", x264("keyint=20:bframes=0:intra-refresh=1"))],
)
def test_streams_that_defeat_the_shortcuts_are_noticed_and_decode_without(name, codec, tmp_path):
    path = make_video(tmp_path / name, codec)
    with pytest.raises(InputError):
        decoded(path, 100, True)
    check_numbers(path, even(range(100)), shortcuts=False)


@pytest.mark.parametrize("cut", [7, 33])
def test_an_edit_list_hides_the_frames_before_the_cut(cut, tmp_path):
    path = make_video(tmp_path / "trimmed.mp4", ticks=range(-cut, 100 - cut))
    check_numbers(path, even(range(cut, 100)))


@pytest.mark.parametrize("codec", [H264, OPEN_H264, OPEN_HEVC, mpeg("mpeg2video")])
def test_a_stream_that_starts_inside_a_group_begins_at_its_first_whole_frame(codec, tmp_path):
    path = remux(make_video(tmp_path / "all.ts", codec), tmp_path / "cut.ts", lambda p: p[5:])
    first = {"libx264": 20, "libx265": 18, "mpeg2video": 15}[codec[0]]
    check_numbers(path, even(range(first, 100)))


def test_appended_transport_streams_run_on(tmp_path):
    part = make_video(tmp_path / "part.ts", count=50).read_bytes()
    (tmp_path / "both.ts").write_bytes(part + part)
    samples = decoded(tmp_path / "both.ts", 100, True)
    assert [number_in(picture.miniature()) for _, picture in samples] == [*range(50), *range(50)]
    assert [t for t, _ in samples] == pytest.approx(np.arange(100) / RATE)


def test_an_mp4_that_lost_its_frame_order_is_counted(tmp_path):
    def without_order(packets):
        for packet in packets:
            packet.pts = packet.dts = packet.dts + 2 * packet.duration
            yield packet

    path = remux(make_video(tmp_path / "right.mp4"), tmp_path / "lost.mp4", without_order)
    check_numbers(path, even(range(100)))


def test_xvid_frames_packed_in_pairs(tmp_path):
    start = b"\0\0\1\xb6"

    def packed(packets):
        for packet, following in pairwise([*packets, None]):
            content = bytes(packet)
            if content.startswith(start) and content[4] >> 6 == 2:  # A B-frame, stored already.
                content = start + b"\x50\x4f"
            elif following and following.pts < packet.pts:
                content += bytes(following)
            if packet.is_keyframe:
                content = content.replace(start, b"\0\0\1\xb2DivX503b1393p" + start, 1)
            new = av.Packet(content)
            new.pts = new.dts = packet.dts + packet.duration
            new.time_base, new.is_keyframe = packet.time_base, packet.is_keyframe
            yield new

    plain = make_video(tmp_path / "plain.avi", mpeg("mpeg4", 1))
    check_numbers(remux(plain, tmp_path / "packed.avi", packed), even(range(100)), shortcuts=False)


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.avi"])
def test_opening_again_without_decoding_keeps_the_reorder_depth(name, tmp_path):
    """A decoder that had to find it out as it went would drop frames."""
    chunk = plan_video(make_video(tmp_path / name), 1, True, (), workers=1)[0].chunk
    with decoding._reopened(chunk) as (_, stream):
        assert stream.codec_context.reorder_depth == 2


def test_a_failed_seek_falls_back_to_reading_from_the_start(tmp_path):
    chunk = plan_video(make_video(tmp_path / "a.mp4"), 5, True, (), workers=2)[-2].chunk
    astray = replace(chunk, entry=chunk.entry._replace(seek_target=10**9))
    numbers = [
        number_in(picture.miniature()) for _, picture in decode_chunk(astray, shortcuts=True)
    ]
    assert numbers == [60, 65, 70, 75]


def check_against_full_decode(path, fps):
    samples = {
        round(time_s * RATE): picture
        for exact in (False, True)
        for time_s, picture in decoded(path, fps, exact)
    }
    display = plan_video(path, fps, True, (), workers=1)[0].chunk.display
    with av.open(str(path)) as container:
        renderer = Renderer(display, container.streams.video[0].codec_context.name)
        for place, frame in enumerate(container.decode(video=0)):
            if place in samples:
                assert all(
                    map(np.array_equal, samples.pop(place), renderer.planes(frame), strict=True)
                )
    assert not samples


@pytest.mark.parametrize("name", ["open.mp4", "open.ts", "hevc.mp4", "mpeg2.ts", "mpeg4.avi"])
def test_pixels_equal_a_full_decode(name, tmp_path):
    check_against_full_decode(make_video(tmp_path / name, **VIDEOS[name]), fps=3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["videos/autolaparo.mp4", "endovis-robotic/clip2/video.avi"])
def test_real_pixels_equal_a_full_decode(name, real_data):
    check_against_full_decode(real_data / name, fps=1)
