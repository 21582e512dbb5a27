import pytest

from lapdata import Workspace
from lapdata.domain.review import Decision, Tier
from lapdata.workflows.review.queues import open_tasks
from tests.models.drawn import add_tiny_recipe
from tests.workspaces import answer, approved_workspace, square, team_workspace, write_dataset


def test_the_team_s_pace(tmp_path):
    workspace = team_workspace(tmp_path, patients="a", frames=10)
    workspace.assign(count=4)
    for task, seconds in zip(open_tasks(workspace), (50, 60, 70, 900), strict=True):
        answer(workspace, task, square(), seconds=seconds)
    assert workspace.status().hours_left is None, "nothing is known of the reviewers' pace"

    workspace.assign(new_frames=False)
    first, second, third, fourth = open_tasks(workspace)
    answer(workspace, first, decision=Decision.REJECT, comment="no", seconds=10)
    answer(workspace, second, square(left=17), Decision.APPROVE, seconds=10)
    answer(workspace, third, decision=Decision.APPROVE, seconds=10)
    workspace.approve([fourth.frame], by="reviewer1")
    workspace.assign(new_frames=False)
    answer(workspace, open_tasks(workspace)[-1], decision=Decision.APPROVE, seconds=5)

    found = workspace.status()
    annotator, reviewer, auditor = found.queues
    assert [queue.waiting for queue in found.queues] == [1, 0, 2]
    assert (annotator.pace.done, annotator.pace.median_seconds) == (4, 65)
    assert (annotator.pace.rejected, reviewer.pace.rejected, auditor.pace.rejected) == (
        0.25,
        0.25,
        0,
    )
    assert found.tiers[Tier.INTERMEDIATE].corrected == pytest.approx(1 / 3)
    # A square 21 wide that moves by 7 changes 14 columns of 28.
    assert found.tiers[Tier.INTERMEDIATE].changed == pytest.approx(0.5)
    assert found.hours_left * 3600 == pytest.approx(1.25 * (80 + 2 * 5))
    assert found.hours_left_in_all * 3600 == pytest.approx(1.25 * (7 * 80 + 2 * 5))


def test_an_update_keeps_the_seconds_of_the_first_answer(tmp_path):
    workspace = team_workspace(tmp_path)
    workspace.assign(count=1)
    (task,) = open_tasks(workspace)
    answer(workspace, task, square(), seconds=50)
    answer(workspace, task, square(left=17))
    pace = workspace.status().tiers[Tier.ANNOTATOR]
    assert (pace.done, pace.median_seconds) == (1, 50)


def test_it_says_what_to_do_next(tmp_path):
    assert "ingest" in Workspace.init(tmp_path / "empty").status().next_step
    workspace = team_workspace(tmp_path)
    assert workspace.status().next_step == "lapdata review assign"
    workspace.assign()
    assert 'pack "annotator1"' in workspace.status().next_step
    workspace.remove_person("auditor1")
    assert workspace.status().next_step == "lapdata team add NAME --role auditor"


def test_a_step_that_was_taken_is_not_asked_for_again(tmp_path):
    workspace = add_tiny_recipe(approved_workspace(tmp_path))
    assert workspace.status().next_step == "lapdata train, or lapdata export"
    workspace.train("tiny")
    assert workspace.status().next_step == "lapdata export"
    workspace.export()
    assert workspace.status().next_step.startswith("lapdata report")
    more = write_dataset(tmp_path / "more", {"e": "train"})
    workspace.import_annotations(more, patients=more / "patients.csv", approved=True)
    assert workspace.status().next_step == "lapdata train, or lapdata export"


def test_too_few_patients_for_a_split_are_not_sent_to_train(tmp_path):
    workspace = approved_workspace(tmp_path, {"a": "", "b": ""})
    assert "--split none" in workspace.status().next_step
    workspace.export(split="none")
    assert workspace.status().next_step.startswith("lapdata report")


def test_frames_that_can_never_go_out_are_no_next_step(tmp_path):
    workspace = approved_workspace(tmp_path)
    frame = workspace.frames()[0].id
    workspace.reopen([frame])
    assert "team add" in workspace.status().next_step
    workspace.hold([frame])
    assert "export" in workspace.status().next_step
