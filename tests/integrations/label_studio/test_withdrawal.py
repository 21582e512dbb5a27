"""What real servers are told of a patient, and what they keep after a withdrawal."""

import json
import shutil
import sqlite3
from contextlib import ExitStack, closing

import cv2
import pytest

from lapdata import Workspace
from lapdata.integrations.label_studio.install import DATABASE
from lapdata.workflows.serving.review_server import home
from tests.integrations.label_studio.reviewing import DRAWN, Review, offered
from tests.integrations.label_studio.servers import free_port
from tests.labelme_files import put
from tests.planted import NAME, PATIENT, frames_of, planted_workspace, traces_of
from tests.searching import sightings, words_in
from tests.workspaces import drawn_still

pytestmark = pytest.mark.slow


def begin_work(review):
    """The patient has an answered task, a drafted one and a waiting one. "e" has a draft too."""
    workspace, filmed = review.workspace, frames_of(review.workspace)
    other = next(frame for frame in frames_of(workspace, "e") if frame.state == "unlabelled")
    filmed = [frame.id for frame in filmed if frame.source.endswith(".mp4")]
    workspace.assign([*filmed[:3], other.id], to="annotator1")
    assert workspace.sync().sent == 4
    annotator, tasks = review["annotator1"], review.tasks("annotator1")
    (kept,) = [task for task in tasks if other.id in task["data"]["image"]]
    first, second, third = [task for task in tasks if task is not kept]
    annotator.submit(first, offered(first) + DRAWN)
    for task in (second, kept):
        annotator.save_draft(task, offered(task) + DRAWN)
    assert workspace.sync().accepted == 1
    assert not words_in(json.dumps([tasks, review.tasks("reviewer1")]).encode(), [NAME])
    for task in tasks:
        picture = annotator.client.get(task["data"]["image"]).raise_for_status().content
        assert not words_in(picture, [NAME])
    return kept, third


def assert_only_the_other_is_left(review, kept, erased):
    annotator = review["annotator1"]
    assert [task["id"] for task in review.tasks("annotator1")] == [kept["id"]]
    assert review.tasks("reviewer1") == []
    assert annotator.client.get(erased["data"]["image"]).is_error
    assert annotator.client.get(kept["data"]["image"]).is_success
    assert review.project("annotator1").draft(kept["id"], annotator.user_id)
    result = review.workspace.sync()
    assert (result.sent, result.problems) == (0, [])


def with_patient(workspace, tmp_path):
    (tmp_path / "e").mkdir()
    cv2.imwrite(str(tmp_path / "e" / "e.png"), drawn_still("e")[0])
    workspace.ingest(tmp_path / "e")
    return planted_workspace(tmp_path, workspace)


def test_the_own_server_running_or_stopped(review, label_studio, tmp_path):
    workspace = with_patient(review.workspace, tmp_path)
    kept, erased = begin_work(review)
    traces = traces_of(workspace)
    stray = home(workspace) / "strays" / "1.json"
    put(stray, json.dumps({"result": offered(erased)}).encode())
    with label_studio.log.open("a") as log:
        log.write(f"Not Found: {erased['data']['image']}\n")
    assert sightings(label_studio.media, [NAME]) == {}
    assert sightings(label_studio.media, traces)
    stopped = Workspace.open(shutil.copytree(workspace.root, tmp_path / "stopped"))
    assert any(DATABASE in name for name in sightings(stopped.root, traces))

    for each in (stopped, workspace):
        assert each.withdraw(PATIENT, erase=True).finished
    for place in (stopped.root, workspace.root, label_studio.state, label_studio.media):
        assert sightings(place, traces) == {}
    with closing(sqlite3.connect(home(stopped) / "server" / DATABASE)) as database:
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
        assert database.execute("SELECT 1 FROM task WHERE id = ?", [kept["id"]]).fetchall()
    assert_only_the_other_is_left(review, kept, erased)

    review["annotator1"].submit(kept, offered(erased) + DRAWN)  # From a tab that was left open.
    assert workspace.sync().problems == []
    assert not list(stray.parent.iterdir())
    workspace.withdraw(PATIENT, erase=True)
    assert sightings(label_studio.state, traces) == {}
    assert workspace.sync().problems == []
    review["annotator1"].answer(DRAWN)
    assert workspace.sync().accepted == 1


def test_somebody_elses_server_even_if_it_is_down_at_first(stock_label_studio, tmp_path):
    workspace = with_patient(Workspace.init(tmp_path / "workspace"), tmp_path)
    workspace.use_server(stock_label_studio.connection.url, stock_label_studio.token)
    with ExitStack() as stack:
        review = Review(workspace, stock_label_studio.connection, stack)
        kept, erased = begin_work(review)
        traces, remote = traces_of(workspace), home(workspace) / "remote.json"
        reachable = remote.read_text()
        remote.write_text(json.dumps({"url": f"http://127.0.0.1:{free_port()}", "token": "0"}))
        result = workspace.withdraw(PATIENT, erase=True)
        assert not result.finished and "cannot be reached" in str(result.problems)
        assert sightings(workspace.root, traces) == {}

        remote.write_text(reachable)
        result = workspace.withdraw(PATIENT, erase=True)
        assert result.finished and "media/upload" in result.notes[0]
        assert_only_the_other_is_left(review, kept, erased)
