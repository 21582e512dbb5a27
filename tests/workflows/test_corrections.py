"""Footage that is renamed, moved, copied or given to another patient after it went in."""

import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from lapdata import Workspace
from lapdata.video.writing import write_video
from lapdata.workflows.splits.splitting import fix_split
from tests.workspaces import approved_workspace, drawn_still, write_dataset

BLACK = np.zeros((64, 96, 3), np.uint8)


@pytest.fixture
def workspace(tmp_path):
    return Workspace.init(tmp_path / "workspace")


@pytest.fixture
def videos(tmp_path):
    return tmp_path / "videos"


def film(folder, *names):
    for name in names:
        random = np.random.default_rng(list(name.encode()))
        scene = cv2.resize(random.integers(0, 255, (6, 40, 3), np.uint8), (640, 64))
        write_video(folder / name, (scene[:, 8 * n : 8 * n + 96].copy() for n in range(15)), 5)


def table(folder, *rows):
    (folder / "table.csv").write_text("\n".join(["file,patient,split,end", *rows]))
    return folder / "table.csv"


def who(workspace):
    return {patient.name: patient.frames for patient in workspace.patients()}


def sides(workspace):
    return {patient.name: patient.split for patient in workspace.patients()}


def links(workspace):
    return {p.name: [link.split()[0] for link in p.links] for p in workspace.patients() if p.links}


def test_a_link_follows_the_footage_to_its_new_patient(workspace, videos):
    film(videos, "a/own.mp4", "b/own.mp4")
    shutil.copy(videos / "a/own.mp4", videos / "b/copy.mp4")
    workspace.ingest(videos)
    workspace.move(["a"], to="first")
    assert links(workspace) == {"first": ["b"], "b": ["first"]}


def test_a_copy_links_those_whom_the_csv_names(workspace, videos):
    film(videos, "a/own.mp4", "z/original.mp4")
    workspace.ingest(videos)
    shutil.copy(videos / "z/original.mp4", videos / "a/copy.mp4")
    workspace.ingest(videos, patients=table(videos, "own,1", "copy,1", "original,2"))
    assert links(workspace) == {"1": ["2"], "2": ["1"]}


def test_one_file_under_two_patients_links_them(workspace, videos):
    film(videos, "a/own.mp4", "a/shared.mp4", "b/own.mp4")
    (videos / "b/shared.mp4").symlink_to(videos / "a/shared.mp4")
    for _ in range(2):
        workspace.ingest(videos, patient_pattern=r"(\w)/")
        assert (who(workspace), links(workspace)) == ({"a": 6, "b": 3}, {"a": ["b"], "b": ["a"]})


def test_a_video_that_moved_is_found_by_ingest_and_keeps_its_links(workspace, videos):
    film(videos, "op_part1.mp4", "op_part2.mp4")
    workspace.ingest(videos, exact=True, patients=table(videos, "op_part1,1,,1.5", "op_part2,2"))
    (videos / "op_part1.mp4").rename(videos / "renamed.mp4")
    assert workspace.ingest(videos, exact=True).frames_added == 0
    assert workspace.segments("renamed.mp4", set_to=[]).frames_added == 1
    assert links(workspace) == {"1": ["2"], "2": ["1"]}


def test_a_side_that_was_never_used_can_be_corrected_after_a_link(workspace, videos):
    film(videos, "op_part1.mp4", "op_part2.mp4")
    workspace.ingest(videos, patients=table(videos, "op_part1,1,train", "op_part2,2,test"))
    assert sides(workspace) == {"1": "train", "2": "excluded"}
    workspace.ingest(videos, patients=table(videos, "op_part1,1,train", "op_part2,2,train"))
    assert [(p.split, p.split_reason) for p in workspace.patients()] == [("train", None)] * 2


def test_a_side_that_is_not_obeyed_is_named(tmp_path):
    workspace = approved_workspace(tmp_path, {"a": "train", "b": "excluded"})
    fix_split(workspace)
    data = write_dataset(tmp_path / "data", {"a": "train", "b": "val"})
    (note,) = workspace.import_annotations(data, patients=data / "patients.csv").notes
    assert note == 'patient "b" stays excluded, and cannot be val'


def test_a_renamed_patient_keeps_the_side_that_the_csv_gave(tmp_path):
    workspace = approved_workspace(tmp_path, {"a": "train", "b": "excluded"})
    workspace.move(["b"], to="renamed")
    assert sides(workspace) == {"a": "train", "renamed": "excluded"}


def test_the_start_of_a_frame_s_id_moves_it(tmp_path):
    workspace = approved_workspace(tmp_path, {"a": "", "b": ""})
    workspace.move([workspace.frames()[0].id[:6]], to="b")
    assert who(workspace) == {"a": 1, "b": 3}


def test_black_frames_follow_a_corrected_import(workspace, tmp_path):
    data = write_dataset(tmp_path / "data", {"a": "", "b": ""})
    for patient in "ab":
        cv2.imwrite(str(data / f"images/{patient}_0.png"), BLACK)
    workspace.import_annotations(data, patient_pattern="^images", approved=True)
    again = workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    assert (again.frames_added, who(workspace)) == (0, {"a": 2, "b": 2})


def test_a_leak_is_named_once_however_many_frames_move(tmp_path):
    workspace = approved_workspace(tmp_path, {"a": "train", "d": "test"}, frames=3)
    workspace.export()
    rows = table(tmp_path, *(f"{patient}_{n},a" for patient in "ad" for n in range(3)))
    assert len(workspace.import_annotations(tmp_path / "data", patients=rows).leaks) == 1


def test_exports_and_packs_are_not_ingested_as_a_patient(tmp_path):
    workspace = approved_workspace(tmp_path)
    workspace.export(workspace.root / "dataset")
    workspace.add_person("annotator1", "annotator")
    workspace.reopen([workspace.frames()[0].id])
    workspace.pack("annotator1", workspace.root / "for-annotator1")
    before = workspace.patients()
    result = workspace.ingest(workspace.root)
    assert (result.files_known, result.leaks, workspace.patients()) == (0, [], before)


def test_a_name_that_is_not_utf8_is_named_and_the_rest_go_in(cli, videos, tmp_path):
    film(videos, "good.mp4", "odd.mp4")
    cv2.imwrite(str(videos / "odd.png"), drawn_still("odd")[0])
    (videos / "odd.txt").touch()
    for file in list(videos.glob("odd.*")):
        file.rename(file.with_stem(os.fsdecode(b"M\xfcller")))
    result = cli("ingest", videos, "--json", status=1).json
    assert result["frames_added"] == 3
    assert [Path(p["source"]).stem for p in result["problems"]] == ["M\\udcfcller"] * 2

    data = write_dataset(tmp_path / "data", {"a": ""})
    for file in list(data.glob("*/a_0.png")):
        file.rename(file.with_stem(os.fsdecode(b"a_\xfc")))
    result = cli("import", data, "--patient-pattern", "^(a)_", "--json", status=1).json
    assert result["taken"] == 1 and "rename it" in result["problems"][0]["cause"]


def test_footage_that_a_later_import_takes_from_a_patient_is_named(tmp_path):
    workspace = approved_workspace(tmp_path, {"a": "", "b": ""})
    rows = table(tmp_path, "a_0,a", "a_1,c", "b_0,renamed", "b_1,renamed")
    (note,) = workspace.import_annotations(tmp_path / "data", patients=rows).notes
    assert note.startswith('footage of "a" now belongs to "c"')


def test_a_rerun_without_the_csv_needs_no_centre(workspace, videos):
    write_dataset(videos / "1", {"a": "", "b": ""}, frames=1)
    shutil.rmtree(videos / "1/masks")
    (rows := videos / "table.csv").write_text("file,patient,centre\na_0,1,A\nb_0,1,B")
    workspace.ingest(videos, patients=rows)
    again = workspace.ingest(videos)
    assert (again.files_known, again.frames_added, again.problems) == (2, 0, [])


def test_some_patients_folders_given_one_by_one_get_a_warning(workspace, videos):
    film(videos, "case1/start.mp4", "case1/end.mp4", "case2/all.mp4")
    (videos / "case3").mkdir()
    (note,) = workspace.ingest([videos / "case1", videos / "case2"]).notes
    assert "case1: its 2 videos are taken as 2 patients" in note
