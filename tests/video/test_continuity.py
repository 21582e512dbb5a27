from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from pathlib import PurePath

import av
import cv2
import numpy as np
import pytest

from lapdata.video.continuity import Recording, find_continuations
from lapdata.video.quality import FINGERPRINT_SIZE, fingerprint

MORNING = datetime(2024, 1, 5, 8, tzinfo=UTC)


def recording(name, at_s=None, duration_s=600, first=None, last=None):
    recorded_at = None if at_s is None else MORNING + timedelta(seconds=float(at_s))
    return Recording(name, PurePath(f"{name}.mp4"), recorded_at, duration_s, first, last)


def pairs(recordings):
    found = find_continuations(recordings)
    assert found == find_continuations(recordings[::-1])
    return list(dict.fromkeys((earlier, later) for earlier, later, _ in found))


def scene(seed, drift=0):
    size = FINGERPRINT_SIZE[0] * FINGERPRINT_SIZE[1] * 3
    pixels = np.random.default_rng(seed).integers(60, 160, size)
    return (pixels + drift).astype(np.uint8).tobytes()


@pytest.mark.parametrize(
    "names",
    [
        "op_part1|op_part2|op_part10",
        "Liver Part 1|liver part 2",
        "op|op_part2",
        "case07/part1|case07/part2",
        "case07part1|case07part2",
        "op_partA|op_partB",
        "op_part1_final|op_part2_final",
        "op_1of2|op_2of2",
        "OP Teil 1|OP Teil 2",
        "op_pt1|op_pt2",
        "case07_001|case07_002|case07_003",
        "case07|case07_2",
        "case07a|case07b",
        "patient3_video1|patient3_video2",
        "patient_2023_017_1|patient_2023_017_2",
        "2024-01-05_001|2024-01-05_002",
        "x|x (2)|x (3)",
        "x (1)|x (2)",
        "GOPR0123|GP010123|GP020123",
        "GX010123|GX020123",
        "VTS_01_1|VTS_01_2",
    ],
)
def test_names_of_parts(names):
    names = names.split("|")
    assert pairs([recording(name) for name in names]) == list(pairwise(names))


@pytest.mark.parametrize(
    "names",
    [
        "video01|video02",
        "case_1|case_2",
        "patient-003|patient-004",
        "001|002",
        "pt1|pt2",
        "2024-01-05|2024-01-06",
        "op_2024-01-05|op_2024-01-06",
        "05.01.24|05.01.25",
        "2024_001|2024_002",
        "LC_2024_01|LC_2024_02",
        "centre1_001|centre1_002",
        "VID_20240105_081500|VID_20240105_113000",
        "patient (1)|patient (2)",
        "case07_part1|case08_part2",
        "case07_001|case08_002",
        "one/part1|two/part2",
        "participant1|participant2",
        "GX010123|GX010124",
    ],
)
def test_names_of_different_patients(names):
    assert pairs([recording(name) for name in names.split("|")]) == []


def test_a_counter_that_runs_longer_than_any_operation_counts_patients():
    assert pairs([recording(f"lap80_{n:02}", duration_s=2400) for n in range(80)]) == []
    assert len(pairs([recording(f"lap80_{n:02}", duration_s=1200) for n in range(20)])) == 19


@pytest.mark.parametrize(
    ("second_at_s", "linked"),
    [(600, True), (603, True), (598, True), (200, True), (640, False), (0, False), (None, False)],
)
def test_abutting_times_whether_stamped_at_the_start_or_at_the_end(second_at_s, linked):
    found = pairs([recording("x", 0, 600), recording("y", second_at_s, 200)])
    assert found == [("x", "y")] * linked


def test_the_times_of_a_transcoded_batch_link_nothing():
    durations = np.random.default_rng(0).uniform(900, 4000, 300)
    stamps = np.cumsum(durations / 10)
    assert pairs([recording(f"v{n}", stamps[n], durations[n]) for n in range(300)]) == []
    assert pairs([recording(f"v{n}", n // 3, 2) for n in range(9)]) == []


def test_theatres_that_record_at_once_keep_their_own_chains():
    files = [recording(f"or{n}/{'ab'[k]}", 20 * n + 600 * k) for n in range(6) for k in (0, 1)]
    assert sorted(pairs(files)) == [(f"or{n}/a", f"or{n}/b") for n in range(6)]


def test_a_last_frame_that_is_the_next_first_frame():
    files = [
        recording("x", first=None, last=scene(1)),
        recording("y", first=scene(1, drift=6), last=scene(2)),
        recording("z", first=scene(2), last=None),
        recording("other", first=scene(3), last=scene(4)),
    ]
    assert pairs(files) == [("x", "y"), ("y", "z")]


@pytest.mark.parametrize("count", [2, 3, 50])
def test_a_title_card_at_both_ends_links_nothing(count):
    files = [recording(f"v{n}", first=scene(0, n % 2), last=scene(0, 1)) for n in range(count)]
    assert pairs(files) == []


def test_a_card_that_opens_many_files_links_nothing_to_one_that_ends_with_it():
    files = [recording(f"v{n}", first=scene(0), last=scene(n + 1)) for n in range(4)]
    assert pairs([*files, recording("ends", first=scene(9), last=scene(0))]) == []


def test_thousands_of_videos():
    files = [recording(f"v{n}", first=scene(n), last=scene(n + 1, 2)) for n in range(1500)]
    assert sorted(pairs(files)) == sorted((f"v{n}", f"v{n + 1}") for n in range(1499))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["videos/autolaparo.mp4", "endovis-robotic/clip2/video.avi"])
def test_a_real_clip_cut_anywhere_is_linked(name, real_data):
    with av.open(str(real_data / name)) as container:
        frames = islice(container.decode(video=0), 250)
        prints = [fingerprint(frame.to_ndarray(format="rgb24")) for frame in frames]
    linked = [
        pairs(
            [
                recording("x", first=prints[0], last=prints[cut - 1]),
                recording("y", first=prints[cut], last=prints[-1]),
            ]
        )
        == [("x", "y")]
        for cut in range(50, 200)
    ]
    assert np.mean(linked) > 0.85


@pytest.mark.slow
def test_real_frames_of_different_patients_are_not_linked(real_data):
    paths = sorted(real_data.glob("endoscapes/images/*"))
    prints = [fingerprint(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)) for path in paths]
    files = [
        recording(f"{path.stem.replace('_', '/')}/{end}", **{end: value})
        for place, (path, value) in enumerate(zip(paths, prints, strict=True))
        for end in [("first", "last")[place % 2]]
    ]
    assert all(one.split("/")[0] == other.split("/")[0] for one, other in pairs(files))
