import hashlib
import tracemalloc

import av
import numpy as np
import pytest
from PIL import Image

from lapdata.domain.errors import Problem
from lapdata.video import files, planning
from lapdata.video.index import index_frames
from lapdata.video.probe import probe_video
from lapdata.video.sampling import estimate_bytes, sample_videos
from lapdata.video.writing import write_video
from tests.video.numbered import (
    RATE,
    make_video,
    number_in,
    numbered_picture,
    read_frame,
    request_for,
    sample,
    x264,
)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return make_video(tmp_path_factory.mktemp("video") / "a.mp4")


def test_files_match_their_rows_and_hold_no_metadata(video, tmp_path):
    frames = sample(video, tmp_path, fps=2, exact=True).frames
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(8) / 2, abs=0.021)
    assert {path.name for path in tmp_path.iterdir()} == {f"{frame.id}.jpg" for frame in frames}
    for frame in frames:
        path = tmp_path / f"{frame.id}.jpg"
        assert hashlib.sha256(path.read_bytes()).hexdigest() == frame.sha256
        assert number_in(read_frame(tmp_path, frame)) == round(frame.time_s * RATE)
        assert (frame.width, frame.height, len(frame.id)) == (160, 96, 16)
        with Image.open(path) as image:
            assert [name for name, _ in image.applist] == ["APP0"]


def test_snapping_prefers_keyframes(video, tmp_path):
    assert [frame.time_s for frame in sample(video, tmp_path).frames] == [0, 0.8, 1.76, 3.2]


def test_a_frame_keeps_its_id_and_its_file_at_another_rate(video, tmp_path):
    sparse = sample(video, tmp_path, exact=True).frames
    by_another_encoder = tmp_path / f"{sparse[1].id}.jpg"
    Image.fromarray(read_frame(tmp_path, sparse[1])).save(by_another_encoder)
    dense = sample(video, tmp_path, fps=5, exact=True).frames
    assert [frame.id for frame in dense[::5]] == [frame.id for frame in sparse]
    assert dense[5].sha256 == hashlib.sha256(by_another_encoder.read_bytes()).hexdigest()
    assert dense[5].sha256 != sparse[1].sha256


def test_a_damaged_file_is_made_again(video, tmp_path):
    first = sample(video, tmp_path)
    whole = {file: file.read_bytes() for file in tmp_path.iterdir()}
    empty, cut, zeroed, _ = whole
    empty.write_bytes(b"")
    cut.write_bytes(whole[cut][:-100])
    zeroed.write_bytes(whole[zeroed][:-300] + bytes(300))
    assert sample(video, tmp_path) == first
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == whole


def test_tags_in_a_code_page_do_no_harm(tmp_path):
    path = make_video(
        tmp_path / "a.mkv", prepare=lambda stream: stream.metadata.update(by="Mxller")
    )
    assert b"Mxller" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Mxller", "Müller".encode("cp1252")))
    assert probe_video(path).pixels == 160 * 96
    assert len(sample(path, tmp_path).frames) == 4


def test_fingerprints_are_of_the_whole_video_whatever_the_segments(video, tmp_path):
    whole, middle = sample(video, tmp_path), sample(video, tmp_path, segments=((1, 2),))
    assert (middle.first, middle.last) == (whole.first, whole.last)
    assert None is not whole.first != whole.last is not None
    assert [frame.time_s for frame in middle.frames] == [1.12]


def test_a_batch_gives_one_result_for_each_request_in_order(video, tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    short = make_video(tmp_path / "short.mkv", count=30)
    paths = [video, tmp_path / "notes.mp4", short, tmp_path / "gone.mp4", video]
    reports = []
    requests = [request_for(path, tmp_path / "frames") for path in paths]
    results = list(sample_videos(requests, lambda _, done, total: reports.append(done / total)))

    assert [isinstance(result, Problem) for result in results] == [False, True, False, True, False]
    assert "notes.mp4: is not a video" in str(results[1])
    assert results[0] == results[4] == sample(video, tmp_path / "alone")
    assert len(results[2].frames) == 2
    assert reports == sorted(reports)
    assert reports[-1] == 1


@pytest.mark.parametrize("largest_chunk", [0, 2000])
def test_a_freeze_is_flagged_after_its_first_frame_in_any_chunking(
    largest_chunk, tmp_path, monkeypatch
):
    monkeypatch.setattr(planning, "_LARGEST_CHUNK", largest_chunk)
    numbers = [*range(20), *[20] * 60, *range(21, 41)]
    pictures = [numbered_picture(number, (640, 384)) for number in numbers]
    path = make_video(tmp_path / "a.mp4", x264("keyint=15"), pictures=pictures)
    frames = sample(path, tmp_path, fps=2.5, exact=True).frames
    assert ["frozen" in frame.flags for frame in frames] == [False] * 3 + [True] * 5 + [False] * 2


def test_black_ends_have_no_fingerprint(tmp_path):
    pictures = [np.zeros((96, 160, 3), np.uint8)] * 5 + [numbered_picture(1)] * 5
    result = sample(make_video(tmp_path / "a.mp4", pictures=pictures), tmp_path)
    assert result.frames[0].flags == ("dark", "blank")
    assert result.first is None
    assert result.last is not None


def test_a_stream_that_defeats_the_shortcuts_still_goes_in(tmp_path):
    path = make_video(tmp_path / "a.avi", x264("keyint=20:bframes=3:open-gop=1"))
    frames = sample(path, tmp_path / "frames", fps=1.25, exact=True).frames
    assert [number_in(read_frame(tmp_path / "frames", f)) for f in frames] == [0, 20, 40, 60, 80]
    assert len(list((tmp_path / "frames").iterdir())) == 5


def test_one_long_group_is_decoded_in_threads_to_the_same_frames(tmp_path, monkeypatch):
    path = make_video(tmp_path / "a.mp4", x264("keyint=250:bframes=3"))
    alone = sample(path, tmp_path / "alone", fps=4)
    monkeypatch.setattr(planning, "_SMALLEST_CHUNK", 0)
    monkeypatch.setattr("lapdata.system.executor.core_count", lambda: 4)
    assert planning.plan_video(path, 4, False, (), workers=4)[0].chunk.threaded
    assert sample(path, tmp_path / "threaded", fps=4) == alone


def test_a_full_disk_is_not_blamed_on_the_video(video, tmp_path, monkeypatch):
    def no_space(path, content):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files, "write_whole", no_space)
    with pytest.raises(OSError, match="No space"):
        sample(video, tmp_path)
    assert not list(tmp_path.iterdir())


def test_planning_keeps_a_few_numbers_for_each_frame(tmp_path):
    part = make_video(tmp_path / "part.ts").read_bytes()
    (tmp_path / "long.ts").write_bytes(part * 100)
    tracemalloc.start()
    tasks = planning.plan_video(tmp_path / "long.ts", 1, False, (), workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(len(task.samples) for task in tasks) == 400
    assert peak < 200 * 10_000


def written_and_estimated(path, folder, **settings):
    sample(path, folder, **settings)
    written = sum(file.stat().st_size for file in folder.iterdir())
    return written, estimate_bytes(probe_video(path), request_for(path, folder, **settings))


@pytest.mark.parametrize("settings", [{}, {"fps": 1000}, {"fps": 5, "segments": ((1, 2), (3, 90))}])
def test_the_estimate_is_safe_but_not_wild(settings, video, tmp_path):
    written, estimated = written_and_estimated(video, tmp_path, **settings)
    assert written < estimated < 4 * written


@pytest.mark.slow
@pytest.mark.parametrize("name", ["videos/autolaparo.mp4", "endovis-robotic/clip3/video.avi"])
def test_the_estimate_on_real_video(name, real_data, tmp_path):
    written, estimated = written_and_estimated(real_data / name, tmp_path, segments=((0, 3),))
    assert written < estimated < 5 * written


@pytest.mark.parametrize("size", [(160, 96), (161, 97)])
def test_a_written_video_reads_back(size, tmp_path):
    path = tmp_path / "new" / "a.mp4"
    write_video(path, (numbered_picture(number, size) for number in range(20)), 10)
    info = probe_video(path)
    assert (index_frames(path).size, info.duration_s, info.recorded_at) == (size, 2, None)
    with av.open(str(path)) as container:
        assert "encoder" not in container.metadata
    picture = read_frame(tmp_path, sample(path, tmp_path, exact=True).frames[1])
    assert abs(picture.astype(int) - numbered_picture(10, size)).mean() < 6
