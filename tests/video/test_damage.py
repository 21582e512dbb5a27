"""A file that is not a whole video is named with its cause, and leaves no picture behind."""

import wave
from datetime import UTC, datetime

import av
import pytest

from lapdata.domain.errors import InputError, Problem
from lapdata.video.damage import is_blanked
from lapdata.video.probe import probe_video
from tests.video.numbered import (
    make_video,
    mpeg,
    numbered_picture,
    remux,
    sample,
    x264,
    x265,
)

# Frames large enough to span several packets of a transport stream, as real ones do.
H264 = {"codec": x264("keyint=10:bframes=2:qp=4")}
VIDEOS = {
    "index-last.mp4": H264,
    "index-first.mp4": H264 | {"options": {"movflags": "+faststart"}},
    "fragments.mp4": H264 | {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "h264.mkv": H264,
    "live.mkv": H264 | {"options": {"live": "1"}},
    "h264.avi": H264,
    "h264.ts": H264,
    "h264.m2ts": H264,
    "hevc.mp4": {"codec": x265("keyint=10:qp=4")},
    "hevc.ts": {"codec": x265("keyint=10:qp=4:bframes=0")},
    "mpeg2.ts": {"codec": mpeg("mpeg2video")},
    "mpeg2.mpg": {"codec": mpeg("mpeg2video")},
    "mpeg2.mxf": {"codec": mpeg("mpeg2video")},
    "mpeg4.avi": {"codec": mpeg("mpeg4")},
    "wmv2.wmv": {"codec": mpeg("wmv2", 0)},
}
STATING_NO_LENGTH = (".ts", ".m2ts", ".mpg")


@pytest.fixture(scope="module", params=VIDEOS)
def video(request, tmp_path_factory):
    """The path, the content, and where the second keyframe lies in it."""
    path = make_video(
        tmp_path_factory.mktemp("v") / request.param, count=40, **VIDEOS[request.param]
    )
    with av.open(str(path)) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][1]
        if key.pos is None:  # MPEG-PS has none for a frame that starts inside a packet.
            return path, path.read_bytes(), path.stat().st_size // 3, key.size
        return path, path.read_bytes(), key.pos, key.size


def cause(content, path, tmp_path):
    (tmp_path / path.name).write_bytes(content)
    result = sample(tmp_path / path.name, tmp_path / "frames", fps=2)
    assert isinstance(result, Problem)
    assert not list(tmp_path.glob("frames/*"))
    return result.cause


def test_cut_inside_a_frame(video, tmp_path):
    path, content, position, size = video
    assert "truncated" in cause(content[: position + size // 2], path, tmp_path)


def test_cut_at_a_packet_boundary(video, tmp_path):
    path, content, position, _ = video
    position -= position % 2048 if path.suffix == ".mpg" else 0
    if path.suffix in STATING_NO_LENGTH:  # Between two frames, nothing would tell.
        position += {".ts": 4 * 188, ".m2ts": 4 * 192, ".mpg": 2048}[path.suffix]
    assert "truncated" in cause(content[:position], path, tmp_path)


def test_a_stretch_of_zeros(video, tmp_path):
    path, content, position, size = video
    if path.suffix == ".wmv":
        size = 8000  # Its codec has no check of its own; its container's packets do.
    start, end = position + size // 4, position + size * 3 // 4
    assert "damaged" in cause(content[:start] + bytes(end - start) + content[end:], path, tmp_path)


@pytest.mark.parametrize("name", ["h264.mkv", "mpeg4.avi", "mpeg2.ts"])
def test_a_damaged_frame_does_not_smear_the_samples_after_it(name, tmp_path):
    def garbled(packets):
        key = [packet for packet in packets if packet.is_keyframe][1]
        half = key.size // 2
        key.update(bytes(key)[:half] + b"\xff" * (key.size - half))
        return packets

    whole = make_video(tmp_path / f"whole-{name}", count=40, **VIDEOS[name])
    path = remux(whole, tmp_path / name, garbled)
    assert "cannot be decoded" in cause(path.read_bytes(), path, tmp_path)


def test_hevc_cut_inside_its_last_frame(tmp_path):
    path = make_video(tmp_path / "whole.ts", count=11, **VIDEOS["hevc.ts"])
    with av.open(str(path)) as container:
        last = [packet for packet in container.demux() if packet.size][-1]
    noticed = []
    for end in range(last.pos + 188, last.pos + last.size, 3 * 188):
        (tmp_path / "cut.ts").write_bytes(path.read_bytes()[:end])
        noticed.append(isinstance(sample(tmp_path / "cut.ts", tmp_path), Problem))
    # By chance, the decoder takes some cuts for the frame's end.
    assert sum(noticed) >= 0.8 * len(noticed) > 10


def test_a_transport_stream_cut_inside_its_sound(tmp_path):
    silent = make_video(tmp_path / "silent.ts", count=25)
    with av.open(str(silent)) as old, av.open(str(tmp_path / "a.ts"), "w") as new:
        stream, sound = new.add_stream_from_template(old.streams[0]), new.add_stream("mp2", 48000)
        for packet in filter(lambda packet: packet.size, old.demux()):
            packet.stream = stream
            new.mux(packet)
        new.mux(sound.encode(silence(48000, 96000)) + sound.encode(None))
    assert len(sample(tmp_path / "a.ts", tmp_path).frames) == 1
    assert "sound breaks off" in cause((tmp_path / "a.ts").read_bytes()[:-188], silent, tmp_path)


def test_an_index_that_promises_more_than_the_boxes_hold(tmp_path):
    path = make_video(tmp_path / "a.mp4", options={"movflags": "+faststart"})
    content = path.read_bytes()
    with av.open(str(path)) as container:
        cut = [packet.pos for packet in container.demux()][60]
    length_at = content.index(b"mdat") - 4
    open_ended = content[:length_at] + bytes(4) + content[length_at + 4 : cut]
    assert "truncated" in cause(open_ended, path, tmp_path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_trailer_after_the_video_is_no_damage(name, tmp_path):
    path = make_video(tmp_path / name)
    path.write_bytes(path.read_bytes() + b"written by the recorder" * 9)
    assert len(sample(path, tmp_path).frames) == 4


@pytest.mark.parametrize(
    ("packet", "blanked"),
    [
        (b"\0\0\1data" + bytes(999), False),
        (b"\0\0\1data" + bytes(999) + b"\1more", False),
        (b"\0\0\1data" + bytes(999) + b"more", True),
        (bytes(20), True),
    ],
)
def test_padding_is_not_a_hole(packet, blanked):
    assert is_blanked(packet) == blanked


def silence(rate, samples):
    frame = av.AudioFrame("fltp", "mono", samples)
    frame.planes[0].update(bytes(frame.planes[0].buffer_size))
    frame.sample_rate, frame.pts = rate, 0
    return frame


def write_sound(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        container.mux(stream.encode(silence(8000, 1024)) + stream.encode(None))


def write_wave(path):
    with wave.open(str(path), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))


def write_picture(path):
    av.VideoFrame.from_ndarray(numbered_picture(0), format="rgb24").to_image().save(path, "JPEG")


def write_playlist(path):
    make_video(path.with_name("other.mp4"), count=5)
    path.write_text("ffconcat version 1.0\nfile other.mp4\n")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.touch(), "is empty"),
        (lambda path: None, "cannot be read: No such file"),
        (lambda path: path.mkdir(), "cannot be read|is empty"),
        (lambda path: path.write_text("operation notes\n" * 99), "is not a video"),
        (write_sound, "has sound but no video"),
        (write_wave, "is not a video"),
        (write_picture, "is not a video"),
        (write_playlist, "is not a video"),
    ],
)
def test_probing_names_the_cause(write, message, tmp_path):
    write(tmp_path / "file.mp4")
    with pytest.raises(InputError, match=message) as error:
        probe_video(tmp_path / "file.mp4")
    assert "file.mp4" not in str(error.value)


@pytest.mark.parametrize("name", ["a: 1%d.mp4", "Überblick.mkv"])
@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("2024-01-05T10:30:00+01:00", datetime(2024, 1, 5, 9, 30, tzinfo=UTC)),
        ("1970-01-01T00:00:00Z", None),
        (None, None),
    ],
)
def test_the_recording_time(tag, expected, name, tmp_path):
    def tagged(stream):
        stream.container.metadata.update({"creation_time": tag} if tag else {})

    path = make_video(tmp_path / name, count=5, prepare=tagged)
    assert probe_video(path).recorded_at == expected
