import shutil
from collections import Counter, namedtuple
from pathlib import Path

import cv2
import numpy as np
import pytest

from lapdata import LapdataError, Workspace
from lapdata.video.writing import write_video
from lapdata.workflows.splits.splitting import fix_split
from tests.workspaces import drawn_still


@pytest.fixture
def workspace(tmp_path):
    return Workspace.init(tmp_path / "workspace")


@pytest.fixture
def film(tmp_path):
    def write(name, seconds=3):
        random = np.random.default_rng(list(name.encode()))
        scene = cv2.resize(random.integers(0, 255, (6, 40, 3), np.uint8), (640, 64))
        pictures = (scene[:, 8 * n : 8 * n + 96].copy() for n in range(5 * seconds))
        write_video(tmp_path / "videos" / name, pictures, 5)
        return tmp_path / "videos" / name

    return write


def write_still(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), picture)


def who(workspace):
    return {patient.name: patient.frames for patient in workspace.patients()}


def table(tmp_path, text):
    (tmp_path / "patients.csv").write_text(text)
    return tmp_path / "patients.csv"


def test_a_recorder_s_name_that_comes_again_is_pointed_out(workspace, film):
    first, second = film("case1/VID001.mp4"), film("case2/VID001.mp4")
    assert not workspace.ingest(first.parent).notes
    (note,) = workspace.ingest(second.parent).notes
    assert note.startswith("2 different videos are named VID001.mp4")
    assert not workspace.ingest([first, second], patient_pattern=r"case\d").notes
    assert who(workspace) == {"case1": 3, "case2": 3}


def test_folders_videos_and_loose_stills_are_patients(workspace, film, tmp_path):
    for name in ("alone.mp4", "case1/a.MP4", "case1/later/b.mp4"):
        film(name)
    for name in ("x.png", "y.jpg", "case2/z.png"):
        write_still(tmp_path / "videos" / name, drawn_still(name)[0])
    result = workspace.ingest(tmp_path / "videos")
    assert who(workspace) == {"alone": 3, "case1": 6, "case2": 1, "videos": 2}
    assert (result.frames_added, result.problems) == (12, [])
    assert all(Path(frame.image).is_file() for frame in workspace.frames())


def test_a_second_run_or_a_renamed_copy_adds_nothing(workspace, film, tmp_path):
    video = film("case1/a.mp4")
    write_still(video.with_name("still.png"), drawn_still("still")[0])
    for name in ("black1.png", "black2.png"):
        write_still(video.with_name(name), np.zeros((64, 96, 3), np.uint8))
    assert workspace.ingest(tmp_path / "videos").frames_added == 6
    before = workspace.frames()
    shutil.copy(video, video.with_name("renamed.mkv"))
    shutil.copy(video.with_name("still.png"), video.with_name("renamed.png"))
    assert workspace.ingest(tmp_path / "videos").frames_added == 0
    assert workspace.ingest(shutil.copytree(video.parent, tmp_path / "copy")).frames_added == 0
    assert workspace.frames() == before


def test_a_higher_rate_adds_only_the_frames_between(workspace, film):
    video = film("a.mp4")
    workspace.ingest(video, exact=True)
    assert workspace.ingest(video, fps=5, exact=True).frames_added == 12
    assert [frame.time_s for frame in workspace.frames()] == [n / 5 for n in range(15)]


def test_bad_files_are_named_and_the_rest_go_in(workspace, film, tmp_path):
    film("good.mp4")
    cut = film("cut.mp4", seconds=8)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 3 // 4])
    for name in ("text.mp4", "text.png", "notes.txt"):
        cut.with_name(name).write_text("no picture")
    result = workspace.ingest(tmp_path / "videos")
    assert {Path(p.source).name for p in result.problems} == {"cut.mp4", "text.mp4", "text.png"}
    assert "notes.txt" in result.notes[0]
    assert who(workspace) == {"good": 3}
    assert len(list(workspace.root.rglob("*.jpg"))) == 3


def test_segments_bound_the_frames_also_on_a_run_without_the_csv(workspace, film, tmp_path):
    video = film("a.mp4", seconds=9)
    rows = "file,patient,start,end\na.mp4,007,1,2.5\na.mp4,007,0:06,0:07.5\n"
    workspace.ingest(video, exact=True, patients=table(tmp_path, rows))
    assert workspace.ingest(video, exact=True).frames_added == 0
    assert [frame.time_s for frame in workspace.frames()] == [1, 2, 6, 7]
    assert who(workspace) == {"007": 4}


def test_a_repeated_name_needs_its_path(workspace, film, tmp_path):
    film("one/video.mp4"), film("two/video.mp4")
    vague = table(tmp_path, "file,patient\nvideo.mp4,1\n")
    assert len(workspace.ingest(tmp_path / "videos", patients=vague).problems) == 2
    exact = table(tmp_path, "file,patient,centre\none\\video.mp4,1,A\nTWO/video.mp4,1,B\n")
    patients = workspace.ingest(tmp_path / "videos", patients=exact).patients
    assert [(p.name, p.centre, p.frames) for p in patients] == [("1", "A", 3), ("1", "B", 3)]


def test_a_csv_corrects_what_was_guessed(workspace, film, tmp_path):
    film("a.mp4"), film("b.mp4")
    workspace.ingest(tmp_path / "videos")
    rows = table(tmp_path, "file,patient\na.mp4,x\nb.mp4,x\n")
    assert workspace.ingest(tmp_path / "videos", patients=rows).frames_added == 0
    workspace.ingest(tmp_path / "videos")
    assert who(workspace) == {"x": 6}


def test_parts_and_copies_stay_on_one_side(workspace, film, tmp_path):
    for name in ("op_part1.mp4", "op_part2.mp4", "c/own.mp4", "d.mp4", "e.mp4"):
        film(name)
    shutil.copy(tmp_path / "videos/op_part2.mp4", tmp_path / "videos/c/copy.mp4")
    workspace.ingest([tmp_path / "videos/op_part2.mp4", tmp_path / "videos"])
    fix_split(workspace)
    sides = {patient.name: patient.split for patient in workspace.patients()}
    assert sides["op_part1"] == sides["op_part2"] == sides["c"]
    assert sorted(Counter(sides.values()).values()) == [1, 1, 3]


def test_it_refuses_what_will_not_fit(workspace, film, monkeypatch):
    video = film("a.mp4")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(LapdataError, match="GB free"):
        workspace.ingest(video)
    assert workspace.frames() == []


def test_the_workspace_s_own_frames_are_no_input(film, tmp_path):
    workspace = Workspace.init(film("a.mp4").parent)
    workspace.ingest(workspace.root)
    assert workspace.ingest(workspace.root).files_known == 1


def test_segments_set_after_ingest_bound_what_is_handed_out(workspace, film):
    workspace.ingest(film("a.mp4", seconds=9), exact=True)
    workspace.add_person("annotator1", "annotator")
    result = workspace.segments("A", set_to=[(2, 3.5), (7, None)])
    assert (result.frames_added, result.videos[0].frames_in_segments) == (0, 4)
    times = {frame.id: frame.time_s for frame in workspace.frames()}
    assert [times[frame] for frame in workspace.assign().handouts[0].frames] == [2, 3, 7, 8]
    assert len(times) == 9


def test_a_wider_segment_is_sampled_from_the_video(workspace, film, tmp_path):
    video = film("a.mp4", seconds=9)
    workspace.ingest(video, exact=True, patients=table(tmp_path, "file,patient,end\na.mp4,1,2.5"))
    assert workspace.segments("a.mp4", set_to=[(1, 4.5)]).frames_added == 2
    video.unlink()
    assert workspace.segments("a.mp4", set_to=[(0, 3.5)]).videos[0].frames_in_segments == 4
    with pytest.raises(LapdataError, match="is gone or changed"):
        workspace.segments("a.mp4", set_to=[])
    assert who(workspace) == {"1": 5}


def test_the_timeline_shows_names_as_text_and_no_held_frame(workspace, film):
    workspace.ingest(film("<img src=x>.mp4"), exact=True)
    workspace.hold([workspace.frames()[1].id])
    page = workspace.segments().page.read_text()
    assert (page.count("<img"), page.count("no frame")) == (2, 1)


def test_a_shell_s_star_gives_the_same_patients(workspace, film, tmp_path):
    for name in ("case1/a.mp4", "case1/b.mp4", "case2/c.mp4", "alone.mp4"):
        film(name)
    workspace.ingest(sorted((tmp_path / "videos").iterdir()))
    assert who(workspace) == {"alone": 3, "case1": 6, "case2": 3}


def test_classes_can_be_chosen_after_ingest_until_they_are_used(workspace, film):
    workspace.ingest(film("a.mp4"))
    assert len(Workspace.init(workspace.root, preset="endoscapes").classes()) == 7
    workspace.add_person("annotator1", "annotator")
    workspace.assign()
    with pytest.raises(LapdataError, match="in use"):
        Workspace.init(workspace.root, preset="dsad")
