"""Promise: nobody moves, linked patients stay together, and a leak that turns up is named."""

import shutil
from itertools import count

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import true

from lapdata import Workspace
from lapdata.domain.errors import SplitError
from lapdata.workflows.learning.examples import approved_examples
from lapdata.workflows.learning.runs import begin_run, used_patients
from lapdata.workflows.splits.splitting import fix_split, keep_in_training
from tests.workspaces import approved_workspace, drawn_still, write_dataset

SIDES = {"a": "train", "b": "train", "c": "val", "d": "test"}


def sides(workspace):
    return {patient.name: patient.split for patient in workspace.patients()}


def give_picture(workspace, folder, patient, picture, side=""):
    """Import one more frame for a patient."""
    data = write_dataset(folder, {patient: side}, frames=1)
    cv2.imwrite(str(data / f"images/{patient}_0.png"), picture[..., ::-1])
    return workspace.import_annotations(data, patients=data / "patients.csv", approved=True)


def test_arrivals_in_any_order_move_nobody_and_share_nothing_across_sides(tmp_path):
    template, numbers = approved_workspace(tmp_path, dict.fromkeys("abc", ""), frames=1), count()
    arrivals = st.tuples(st.sampled_from("abcdefg"), st.integers(0, 4), st.booleans())

    @settings(max_examples=8)
    @given(st.lists(arrivals, min_size=3, max_size=7))
    def check(steps):
        folder = tmp_path / f"example{next(numbers)}"
        workspace = Workspace.open(shutil.copytree(template.root, folder / "workspace"))
        fix_split(workspace)
        owners = {}
        for step, (patient, picture, then_fix) in enumerate(steps):
            before = sides(workspace)
            give_picture(workspace, folder / str(step), patient, drawn_still(str(picture))[0])
            owners.setdefault(picture, set()).add(patient)
            if then_fix or step == len(steps) - 1:
                fix_split(workspace)
            after = sides(workspace)
            for name, side in before.items():
                assert side in (None, after[name]) or (
                    side != "train" and after[name] == "excluded"
                )
        assert None not in after.values()
        for sharing in owners.values():
            assert len({after[name] for name in sharing} - {"excluded"}) <= 1

    check()


def test_twenty_patients_are_split_70_10_20(tmp_path):
    workspace = approved_workspace(tmp_path, {f"case{n}": "" for n in range(20)}, frames=1)
    assert workspace.export().patients == {"train": 14, "val": 2, "test": 4}


def test_black_frames_link_nobody(tmp_path):
    workspace = approved_workspace(tmp_path, SIDES)
    for patient in "ad":
        result = give_picture(
            workspace, tmp_path / patient, patient, np.zeros((64, 96, 3), np.uint8)
        )
        assert (result.frames_added, result.leaks) == (1, [])
    assert sides(workspace) == SIDES


@pytest.fixture
def used(tmp_path):
    """A workspace with a release and a run."""
    workspace = approved_workspace(tmp_path, SIDES)
    release = workspace.export().release
    fitted, tuned = (approved_examples(workspace, [side]) for side in ("train", "val"))
    run = begin_run(workspace, "first", "amay-net", 0, fitted, tuned)
    begin_run(workspace, "second", "amay-net", 0, [], [], parent=run)
    return workspace, release, run


def test_a_link_across_sides_excludes_the_held_out_patient(used, tmp_path):
    workspace, release, run = used
    (leak,) = give_picture(workspace, tmp_path / "more", "d", drawn_still("a_1.png")[0]).leaks
    assert (leak.runs, leak.releases) == (["first", "second"], [release])
    assert sides(workspace) == SIDES | {"d": "excluded"}
    assert "share a picture" in workspace.patients()[3].split_reason
    assert leak.excluded[0] in used_patients(workspace, run, "fitted")
    assert workspace.export().left_out["excluded"] == 3


def test_training_footage_that_was_a_test_patient_s(used):
    workspace, release, run = used
    moved = workspace.move(["a_0.png"], to="d")
    (leak,) = moved.leaks
    assert (leak.excluded, leak.runs, leak.releases) == (
        [moved.pseudonym],
        ["first", "second"],
        [release],
    )
    assert sides(workspace) == SIDES | {"d": "excluded"}
    assert moved.pseudonym in used_patients(workspace, run, "fitted")


def test_test_footage_that_was_a_training_patient_s(used):
    workspace, release, _ = used
    (leak,) = workspace.move(["d"], to="a").leaks
    assert (leak.excluded, leak.runs, leak.releases) == ([], ["first", "second"], [release])
    assert sides(workspace) == {"a": "train", "b": "train", "c": "val"}


def test_footage_given_to_a_new_patient_keeps_its_side(used):
    workspace, _, _ = used
    assert workspace.move(["d_0.png"], to="e").leaks == []
    assert sides(workspace)["e"] == "test"


def test_a_side_can_be_corrected_only_until_it_is_used(tmp_path):
    workspace = approved_workspace(tmp_path, SIDES)
    assert not give_picture(workspace, tmp_path / "1", "a", drawn_still("1")[0], "val").problems
    workspace.export()
    (problem,) = give_picture(workspace, tmp_path / "2", "a", drawn_still("2")[0], "test").problems
    assert "fixed in val" in problem.cause


def test_a_patient_whose_frames_a_model_chose_before_the_split_stays_in_train(tmp_path):
    workspace = approved_workspace(tmp_path, {"a": "", "b": ""})
    with workspace.writing() as connection:
        keep_in_training(connection, true())
    with pytest.raises(SplitError):
        fix_split(workspace)
    for patient in "cd":
        give_picture(workspace, tmp_path / patient, patient, drawn_still(patient)[0])
    fix_split(workspace)
    assert [sides(workspace)[name] for name in "ab"] == ["train", "train"]
    assert set(sides(workspace).values()) == {"train", "val", "test"}
