import cv2
import numpy as np
import pytest

from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.review import Decision
from lapdata.workflows.review.queues import open_tasks
from tests.workspaces import answer, square, task_of, team_workspace


@pytest.fixture
def workspace(tmp_path):
    return team_workspace(tmp_path, patients="ab", frames=12)


def test_batches_are_capped_and_in_time_order(workspace):
    workspace.add_person("annotator2", "annotator")
    first, second = workspace.assign(count=11).handouts
    sources = {frame.id: frame.source for frame in workspace.frames()}
    assert [sources[frame] for frame in first.frames] == [f"a_{n}.png" for n in range(11)]
    assert [sources[frame] for frame in second.frames[:2]] == ["a_11.png", "b_0.png"]
    assert workspace.assign(count=11).handouts == []


def test_a_blank_frame_goes_out_only_by_name(workspace, tmp_path):
    cv2.imwrite(str(tmp_path / "black.png"), np.zeros((64, 96, 3), np.uint8))
    workspace.ingest(tmp_path / "black.png")
    (black,) = workspace.frames(flag="blank")
    assert black.id not in workspace.assign().handouts[0].frames
    assert workspace.assign([black.id[:6]]).handouts[0].frames == [black.id]


def test_a_leaver_s_queue_and_rework_are_handed_on(workspace):
    done, waiting = workspace.assign(count=2).handouts[0].frames
    answer(workspace, task_of(workspace, done), square())
    assert workspace.remove_person("ANNOTATOR1") == 1
    assert workspace.reject([done], by="reviewer1", comment="wider").states == {done: "unlabelled"}
    workspace.add_person("annotator2", "annotator")
    assert workspace.assign(count=2).handouts[0].frames == [done, waiting]
    assert task_of(workspace, done).base == square()


def test_held_frames_reach_nobody(workspace):
    frame = workspace.assign(count=1).handouts[0].frames[0]
    task = task_of(workspace, frame)
    workspace.hold([frame], "a face")
    assert open_tasks(workspace) == []
    assert frame not in workspace.pack("annotator1").frames
    assert "held" in workspace.assign([frame]).problems[0].cause
    assert [held.id for held in workspace.frames(flag="out_of_body")] == [frame]
    assert answer(workspace, task, square()).outcome == "set_aside"
    workspace.release([frame])
    assert workspace.assign([frame]).handouts[0].frames == [frame]


def test_a_small_team_s_protocol_shows_in_the_export(workspace):
    (workspace.root / "qc").mkdir()
    (workspace.root / "qc/three-tier.toml").write_text('tiers = ["annotator", "intermediate"]')
    frame = workspace.assign(count=1).handouts[0].frames[0]
    answer(workspace, task_of(workspace, frame), square())
    workspace.assign()
    answer(workspace, task_of(workspace, frame), decision=Decision.APPROVE)
    assert workspace.export(split="none").review == {"intermediate": 1}

    (workspace.root / "qc/three-tier.toml").write_text('tiers = ["annotator"]')
    with pytest.raises(InputError, match=r"three-tier\.toml: tiers"):
        workspace.assign()


def test_a_typo_gets_the_nearest_name(workspace):
    with pytest.raises(UsageError, match='did you mean "annotator1"'):
        workspace.assign(to="anotator1")


def test_a_class_id_never_changes_its_meaning(workspace):
    workspace.rename_class("hepatic vein", "vein")
    with pytest.raises(UsageError, match="already means"):
        workspace.add_class("Hepatic_Vein")
    with pytest.raises(UsageError, match="already means"):
        workspace.rename_class("glissonean pedicle", "hepatic vein")
    assert workspace.classes().resolve("hepatic vein") == workspace.classes().resolve("vein") == 2
