import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from lapdata import Workspace
from lapdata.domain.errors import UsageError
from tests.workspaces import TEAM, team_workspace, write_dataset


@pytest.fixture
def workspace(tmp_path):
    made = Workspace.init(tmp_path / "workspace")
    for name, tier in TEAM.items():
        made.add_person(name, tier)
    return made


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path / "data", {"4": "", "12": ""})


def states(workspace):
    return [frame.state for frame in workspace.frames()]


def change_mask(path):
    cv2.imwrite(str(path), np.roll(cv2.imread(str(path), 0), 3, axis=1))


def test_it_never_guesses_patients(workspace, data):
    with pytest.raises(UsageError, match="never guesses"):
        workspace.import_annotations(data)
    assert workspace.frames() == []


@pytest.mark.parametrize("pattern", [r"^(\d+)_", r"images/(?P<patient>\d+)", r"^\d+"])
def test_a_pattern_gives_the_patient(workspace, data, pattern):
    result = workspace.import_annotations(data, patient_pattern=pattern)
    assert {patient.name: patient.frames for patient in result.patients} == {"4": 2, "12": 2}
    assert states(workspace) == ["in_review"] * 4


def test_bad_files_are_named_and_the_rest_go_in(workspace, data):
    cv2.imwrite(str(data / "masks/4_0.png"), np.full((64, 96), 7, np.uint8))
    table = data / "patients.csv"
    table.write_text(table.read_text().replace("12_1.png", "12_9.png"))
    result = workspace.import_annotations(data, patients=table, approved=True)
    causes = {Path(problem.source).name: problem.cause for problem in result.problems}
    assert causes.keys() == {"4_0.png", "12_1.png"}
    assert "7" in causes["4_0.png"] and "no row" in causes["12_1.png"]
    assert len(result.notes) == 1 and "12_9.png" in result.notes[0]
    assert states(workspace) == ["approved"] * 2


def test_a_change_after_approval_starts_review_again(workspace, data):
    def run(**who):
        return workspace.import_annotations(data, patients=data / "patients.csv", **who)

    original = shutil.copytree(data, data.with_name("original"))
    run(approved=True)
    assert (run(approved=True).known, run(by="annotator1").known) == (4, 4)
    change_mask(data / "masks/4_0.png")
    assert run(by="annotator1").taken == 1
    assert sorted(states(workspace)) == ["approved"] * 3 + ["in_review"]

    # Neither the old file nor another --approved gets round the review.
    old = workspace.import_annotations(original, patients=data / "patients.csv", approved=True)
    assert (old.taken, old.known, old.outdated) == (0, 3, 1)
    change_mask(data / "masks/4_0.png")
    assert "bypass" in run(approved=True).problems[0].cause
    assert states(workspace).count("in_review") == 1


def test_an_earlier_version_is_named_and_taken_only_on_request(workspace, data, cli):
    def run(folder, *options):
        where = ("--patient-pattern", r"^\d+", "-w", workspace.root)
        return cli("import", folder, "--approved", *where, *options)

    def exported():
        (frame,) = [frame for frame in workspace.frames() if frame.source == "4_0.png"]
        return Image.open(workspace.export(split="none").folder / "masks" / f"{frame.id}.png")

    original = shutil.copytree(data, data.with_name("original"))
    run(data)
    change_mask(data / "masks/4_0.png")
    run(data)
    again = run(original)
    assert "1 out of date" in again.out and "4_0.png: is an earlier version" in again.err
    assert np.array_equal(exported(), Image.open(data / "masks/4_0.png"))
    assert [run(original, "--revert", "--json").json["taken"] for _ in range(2)] == [1, 0]
    assert np.array_equal(exported(), Image.open(original / "masks/4_0.png"))


def test_its_author_cannot_review_an_import(workspace, data):
    workspace.import_annotations(data, patients=data / "patients.csv", by="reviewer1")
    refused = workspace.approve([workspace.frames()[0].id], by="reviewer1")
    assert "annotated it" in refused.problems[0].cause


def test_annotations_find_the_frames_that_were_ingested(tmp_path):
    workspace = team_workspace(tmp_path)
    result = workspace.import_annotations(tmp_path / "data", patient_pattern="^(.)_")
    assert (result.taken, result.frames_added) == (4, 0)


def test_an_export_comes_back_by_its_frames_ids(workspace, data):
    workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    folder = workspace.export(split="none").folder
    change_mask(min((folder / "masks").iterdir()))
    result = workspace.import_annotations(folder, format="masks", by="annotator1")
    assert (result.taken, result.known, result.frames_added) == (1, 3, 0)


@pytest.mark.slow
def test_endoscapes(real_data, tmp_path):
    data = real_data / "endoscapes"
    workspace = Workspace.init(tmp_path, preset="endoscapes")
    result = workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    (problem,) = result.problems
    assert (result.frames_added, Path(problem.source).name) == (418, "153_32700.png")
    assert not any(patient.links for patient in result.patients)
    exported = workspace.export()
    assert exported.patients == {"train": 30, "val": 10}
    for frame in workspace.frames():
        mask = cv2.imread(str(exported.folder / frame.split / "masks" / f"{frame.id}.png"), 0)
        truth = Image.open(data / "masks" / Path(frame.source).with_suffix(".png"))
        assert np.array_equal(mask, truth)


def test_a_copy_under_another_patient_links_them_and_takes_no_frame(workspace, data):
    workspace.import_annotations(data, patient_pattern=r"^\d+")
    copy = shutil.copytree(data, data.with_name("copy"))
    (patient,) = workspace.import_annotations(copy, patient_pattern="(png)").patients
    assert (patient.frames, len(patient.links), len(workspace.frames())) == (4, 2, 8)
