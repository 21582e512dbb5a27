"""Two fields make one frame in every container, and nothing else is taken for a field."""

import av
import numpy as np
import pytest

from lapdata.domain.errors import InputError, Problem
from lapdata.video import planning
from lapdata.video.playing import Footage
from tests.environments import ffmpeg
from tests.video.fields import make_field_video
from tests.video.numbered import RATE, make_video, number_in, read_frame, remux, sample, x264
from tests.video.test_decoding import UNEVEN, check_numbers, even

COUNT = 55
SUFFIXES = [".ts", ".mp4", ".mov", ".mkv", ".avi"]


@pytest.fixture(autouse=True)
def smallest_chunks(monkeypatch):
    monkeypatch.setattr(planning, "_LARGEST_CHUNK", 0)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return make_field_video(tmp_path_factory.mktemp("fields") / "recording.ts", COUNT)


def copied(source, target, *options, before=()):
    ffmpeg(*before, "-i", source, *options, "-c", "copy", target)
    return target


def check_played(path, times):
    footage = Footage(path)
    played = {number_in(picture()): time_s for time_s, picture in footage.frames()}
    assert played == pytest.approx(times, abs=1e-3)
    assert footage.frame_rate == pytest.approx((len(times) - 1) / max(times.values()))
    check_numbers(path, times)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_copy_gives_the_frames_of_the_recording(suffix, recording, tmp_path):
    path = copied(recording, tmp_path / f"copy{suffix}")
    check_played(path, even(range(COUNT)))
    ours, theirs = (sample(p, tmp_path / p.stem, exact=True).frames for p in (path, recording))
    assert [frame.time_s for frame in ours] == [frame.time_s for frame in theirs]
    for one, other in zip(ours, theirs, strict=True):
        pictures = read_frame(tmp_path / "copy", one), read_frame(tmp_path / "recording", other)
        assert np.array_equal(*pictures)


@pytest.mark.parametrize("suffix", [".ts", ".mp4", ".mkv"])
@pytest.mark.parametrize("how", [{}, {"as_frames": range(0, COUNT, 3)}, {"together": True}])
def test_however_the_fields_are_stored(how, suffix, tmp_path):
    check_played(make_field_video(tmp_path / f"a{suffix}", COUNT, **how), even(range(COUNT)))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".ts", ".mp4", ".mkv"])
@pytest.mark.parametrize("coding", ["interlaced=1", "fake-interlaced=1", "interlaced=0"])
def test_frames_that_last_as_long_as_fields_stay_apart(coding, suffix, tmp_path):
    def hurried(packets):
        for packet in packets:
            packet.pts, packet.dts = packet.pts // 2, packet.dts // 2
            packet.duration //= 2
            yield packet

    codec, ticks = x264(f"keyint=10:bframes=2:{coding}"), UNEVEN[:40]
    path = remux(make_video(tmp_path / "slow.ts", codec, ticks=ticks), tmp_path / "a.ts", hurried)
    times = {number: tick / RATE / 2 for number, tick in enumerate(ticks)}
    check_played(copied(path, tmp_path / f"copy{suffix}"), times)


def test_fields_and_progressive_frames_appended_to_each_other(recording, tmp_path):
    progressive = make_video(tmp_path / "a.ts", x264("bframes=1"), count=10).read_bytes()
    (tmp_path / "all.ts").write_bytes(progressive + recording.read_bytes() + progressive)
    numbers = [number_in(picture()) for _, picture in Footage(tmp_path / "all.ts").frames()]
    assert numbers == [*range(10), *range(COUNT), *range(10)]


@pytest.mark.slow
@pytest.mark.parametrize(("start_s", "first"), [("0.52", 13), ("0.54", 14)])
def test_an_edit_list_at_either_field(start_s, first, recording, tmp_path):
    whole = copied(recording, tmp_path / "whole.mp4")
    path = copied(whole, tmp_path / "a.mp4", before=["-ss", start_s])
    check_played(path, even(range(first, COUNT)))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_trim_between_two_fields_leaves_that_frame_out(suffix, recording, tmp_path):
    check_played(copied(recording, tmp_path / f"a{suffix}", "-frames", "51"), even(range(25)))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_file_cut_before_or_inside_a_second_field_is_refused(kept, suffix, recording, tmp_path):
    options = ["-movflags", "+faststart"] if suffix in (".mp4", ".mov") else []
    path = copied(recording, tmp_path / f"a{suffix}", *options)
    with av.open(str(path)) as container:
        last = [packet for packet in container.demux() if packet.size][-1]
    path.write_bytes(path.read_bytes()[: last.pos + int(kept * last.size) // 188 * 188])
    result = sample(path, tmp_path / "frames")
    assert isinstance(result, Problem)
    assert "truncated" in result.cause
    with pytest.raises(InputError, match="truncated"):
        list(Footage(path).frames())
