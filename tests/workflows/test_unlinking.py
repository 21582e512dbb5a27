"""Dismissing a false link gives sides back, and never lets a used patient be held out."""

import shutil
from contextlib import suppress
from itertools import count

import cv2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lapdata import Workspace
from lapdata.domain.errors import SplitError, UsageError
from lapdata.video.drawn import DrawnOperation
from lapdata.video.writing import write_video
from lapdata.workflows.learning.examples import approved_examples
from lapdata.workflows.learning.runs import begin_run, used_patients
from lapdata.workflows.splits.splitting import fix_split
from tests.workspaces import approved_workspace, drawn_still, give_still

SIDES = {"a": "train", "b": "train", "c": "val", "d": "test"}


def sides(workspace):
    fix_split(workspace)
    return {patient.name: patient.split for patient in workspace.patients()}


def unlink(workspace, *names):
    return workspace.unlink(*names, confirm=workspace.unlink(*names).code)


def give_copy(workspace, patient, of, side=""):
    jpeg = cv2.imencode(".jpg", drawn_still(of)[0])[1]
    picture = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    give_still(workspace, f"{patient}-like-{of}", patient, picture, side)
    fix_split(workspace)


def fit(workspace):
    return begin_run(workspace, "first", "amay-net", 0, approved_examples(workspace, ["train"]), [])


@pytest.fixture
def workspace(tmp_path):
    """The test patient is excluded, by a picture that is like one of a training patient's."""
    workspace = approved_workspace(tmp_path, SIDES)
    fix_split(workspace)
    give_copy(workspace, "d", "a_1.png")
    return workspace


def test_the_command_shows_the_evidence_and_only_its_code_restores(workspace, cli):
    run, command = fit(workspace), ("patients", "unlink", "d", "a", "-w", workspace.root)
    preview = cli(*command).out
    assert all(said in preview for said in ("a_1.png", "d-like-a_1.png", "would be back in test"))
    assert "not the code" in cli(*command, "--confirm", "yes", status=2).err
    assert sides(workspace)["d"] == "excluded"

    cli(*command, *preview.split()[-2:])
    assert sides(workspace) == SIDES and len(used_patients(workspace, run, "fitted")) == 2
    assert workspace.export().frames["test"] == 3 and not workspace.verify().faults
    assert "judged false and dismissed" in workspace.report().page.read_text()
    assert "nothing links" in cli(*command, status=2).err


def test_dismissed_evidence_stays_so_under_another_name_and_new_evidence_counts(workspace):
    unlink(workspace, "a", "d")
    workspace.move(["d"], to="renamed")
    assert sides(workspace)["renamed"] == "test"
    give_copy(workspace, "renamed", "a_0.png")
    assert sides(workspace)["renamed"] == "excluded"


def test_a_renamed_patient_keeps_the_way_back(workspace):
    workspace.move(["d"], to="renamed")
    assert unlink(workspace, "a", "renamed").restored == {"renamed": "test"}


def test_identical_pictures_cannot_be_dismissed(workspace):
    give_still(workspace, "same.png", "d", drawn_still("a_0.png")[0])
    with pytest.raises(SplitError, match="share a picture"):
        workspace.unlink("a", "d")


def test_a_patient_who_joined_train_through_the_link_stays_and_keeps_the_other_out(workspace):
    give_copy(workspace, "e", "d_0.png")
    result = unlink(workspace, "a", "d")
    assert result.excluded == {"d": "was test, but is linked to a patient in train"}
    assert sides(workspace) == SIDES | {"d": "excluded", "e": "train"}


def test_a_patient_with_footage_that_a_run_was_fitted_on_stays_out(workspace):
    fit(workspace)
    workspace.move(["b_0.png"], to="d")
    assert "was used in train" in unlink(workspace, "a", "d").excluded["d"]
    assert sides(workspace)["d"] == "excluded"


def test_of_two_who_are_still_linked_only_the_less_held_out_returns(workspace):
    give_copy(workspace, "c", "d_0.png")
    assert unlink(workspace, "a", "d").restored == {"c": "val"}
    assert unlink(workspace, "c", "d").restored == {"d": "test"}
    assert sides(workspace) == SIDES


def test_the_researchers_own_exclusion_outlasts_unlinking_and_a_new_split(workspace):
    give_still(workspace, "more.png", "d", drawn_still("more")[0], "excluded")
    give_copy(workspace, "e", "d_0.png")
    assert unlink(workspace, "a", "d").restored == {}
    workspace.split(anew=True, confirm=workspace.split(anew=True).code)
    give_copy(workspace, "f", "d_1.png")
    assert [sides(workspace)[name] for name in "def"] == ["excluded"] * 3
    assert unlink(workspace, "d", "f").restored == {"f": None}
    assert sides(workspace)["f"] != "excluded"


def test_a_patient_returns_once_the_misfiled_footage_has_been_moved(workspace):
    workspace.move(["d-like-a_1.png"], to="a")
    assert unlink(workspace, "a", "d").restored == {"d": "test"}


def test_a_link_to_a_withdrawn_patient_is_final(workspace):
    workspace.withdraw("a", erase=True)
    with pytest.raises(UsageError, match="nothing links"):
        workspace.unlink("b", "d")


def test_links_and_dismissals_in_any_order_move_nobody_across_sides(workspace, tmp_path):
    numbers, names = count(), st.sampled_from("abcde")

    @settings(max_examples=10)
    @given(
        st.lists(st.tuples(names, st.sampled_from("acd"), st.booleans()), min_size=3, max_size=6)
    )
    def check(steps):
        folder = tmp_path / f"example{next(numbers)}" / "workspace"
        copy, first_sides = Workspace.open(shutil.copytree(workspace.root, folder)), dict(SIDES)
        for patient, other, dismissing in steps:
            if dismissing:
                with suppress(UsageError, SplitError):
                    unlink(copy, patient, other)
            else:
                give_copy(copy, patient, f"{other}_0.png")
            for name, side in sides(copy).items():
                assert side in ("excluded", first_sides.setdefault(name, side))
            assert not copy.verify().faults

    check()


def test_videos_that_are_named_as_parts(tmp_path):
    def ingest(**files):
        rows = [f"{file},{patient}" for patient, file in files.items()]
        (tmp_path / "patients.csv").write_text("\n".join(["file,patient", *rows]))
        videos = [tmp_path / file for file in files.values()]
        assert not workspace.ingest(videos, patients=tmp_path / "patients.csv").problems
        return len(workspace.split().links)

    workspace = Workspace.init(tmp_path / "workspace")
    for part in (1, 2):
        write_video(tmp_path / f"op_part{part}.mp4", DrawnOperation(part).pictures(2, 1), 1)
    assert ingest(a="op_part1.mp4", b="op_part2.mp4") == 1
    (evidence,) = unlink(workspace, "a", "b").evidence
    assert "number them as parts" in evidence and "op_part2.mp4" in evidence
    assert ingest(a="op_part1.mp4", b="op_part2.mp4") == 0

    shutil.copy(tmp_path / "op_part1.mp4", tmp_path / "copy.mp4")
    assert ingest(b="copy.mp4") == 1
    with pytest.raises(SplitError, match="share a file"):
        workspace.unlink("a", "b")
