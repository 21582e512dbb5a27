"""How the database's work grows with a study, counted in steps of SQLite's virtual machine."""

import sqlite3
import tracemalloc
from collections import Counter
from dataclasses import asdict

import numpy as np
import pytest

from benchmarks.drawn_study import Study, build
from lapdata.domain.review import Decision, Tier
from lapdata.workflows.learning.select_pool import read_roster
from lapdata.workflows.review.queues import open_tasks
from lapdata.workflows.serving.sync_pass import _hand_on
from tests.workspaces import answer, square

SMALL = Study(frames=240, patients=3, annotated=60)
LONGER = Study(frames=2400, patients=3, annotated=60)
LARGER = Study(frames=960, patients=6, annotated=240)

_STEPS_A_CALL = 20


def answer_some(workspace):
    for tier in Tier:
        task = next(task for task in open_tasks(workspace) if task.tier is tier)
        given = (square(), None) if tier is Tier.ANNOTATOR else (None, Decision.APPROVE)
        assert answer(workspace, task, *given).doubt is None


JOBS = {
    "first split": lambda workspace: workspace.split(fix=True),
    "split": lambda workspace: workspace.split(),
    "qc check": lambda workspace: workspace.check(model=False),
    "assign": lambda workspace: workspace.assign(count=3),
    "answers": answer_some,
    "handing on": _hand_on,
    "status": lambda workspace: workspace.status(),
    "frames": lambda workspace: workspace.frames(),
    "first frames": lambda workspace: workspace.frames(limit=10),
    "select": lambda workspace: workspace.select(4, strategy="every-nth"),
    "export": lambda workspace: workspace.export(),
    "report": lambda workspace: workspace.report(),
    "verify": lambda workspace: workspace.verify(),
}


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """By study and job."""
    counted, connect = Counter(), sqlite3.connect

    def counting(*args, **options):
        connection = connect(*args, **options)
        connection.set_progress_handler(
            lambda: counted.update({(study, name): _STEPS_A_CALL}), _STEPS_A_CALL
        )
        return connection

    for study in (SMALL, LONGER, LARGER):
        workspace = build(tmp_path_factory.mktemp("study"), study)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sqlite3, "connect", counting)
            for name, job in JOBS.items():  # noqa: B007 (`counting` reads it)
                result = job(workspace)
        assert result.faults == []
    return counted


@pytest.mark.parametrize("job", JOBS)
def test_four_times_the_study_is_at_most_five_times_the_work(steps, job):
    assert 0 < steps[LARGER, job] < 5 * steps[SMALL, job]


@pytest.mark.parametrize(
    ("job", "most"),
    [
        *((job, 0.5) for job in ("qc check", "assign", "answers", "handing on", "export")),
        ("first frames", 0.5),
        # These count frames, from an index.
        ("status", 25),
        ("split", 25),
    ],
)
def test_frames_that_nobody_has_touched_are_not_read(steps, job, most):
    assert (steps[LONGER, job] - steps[SMALL, job]) / (LONGER.frames - SMALL.frames) < most


def test_the_table_of_frames_shows_the_first_and_counts_all(cli, tmp_path):
    workspace = build(tmp_path, Study(frames=300, patients=3, annotated=0, pictures=False))
    every, shown = workspace.frames(), cli("frames").out
    assert [frame.id[:8] in shown for frame in every] == [True] * 200 + [False] * 100
    assert "300 frames; the first 200 are shown" in shown
    for flag in ("blurred", "dark", "out_of_body"):
        flagged = [frame for frame in every if flag in frame.flags]
        assert flagged and workspace.frames(flag=flag) == flagged
        assert workspace.count_frames(flag=flag) == len(flagged)


def test_the_json_of_frames_is_one_list_though_written_a_patient_at_a_time(cli, tmp_path):
    workspace = build(tmp_path, Study(frames=30, patients=3, annotated=0, pictures=False))
    every = [asdict(frame) for frame in workspace.frames()]
    assert cli("frames", "--json").json == every
    assert cli("frames", "--json", "--patient", every[-1]["patient"]).json == every[20:]
    assert cli("frames", "--json", "--state", "approved").json == []
    assert cli("frames", "--json", "--state", "aproved", status=2).out == ""


def test_the_largest_study_can_be_selected_from_though_its_frames_share_pictures(tmp_path):
    workspace = build(tmp_path, Study(frames=30, patients=3, annotated=0, pictures=False))
    assert len(workspace.select(5, strategy="every-nth").frames) == 5


def test_selection_keeps_little_of_each_frame(tmp_path):
    study = Study(frames=6000, patients=3, annotated=0, pictures=False)
    with build(tmp_path, study).reading() as connection:
        tracemalloc.start()
        roster = read_roster(connection, (1, 2, 3))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak / study.frames < 250
    ends = roster.next_frames == np.arange(len(roster.ids))
    assert np.flatnonzero(ends).tolist() == [1959, 3919, 5879]
