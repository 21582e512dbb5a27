"""`review serve` as a process, with a server of its own. One story, since each start is slow."""

import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from lapdata import Workspace
from lapdata.domain.review import State
from lapdata.integrations.label_studio.server import attach
from lapdata.video.writing import write_video
from lapdata.workflows.serving.review_server import home, visit
from lapdata.workflows.serving.sync_pass import sync_pass
from tests.integrations.label_studio.reviewing import APPROVE, DRAWN, Review
from tests.integrations.label_studio.servers import free_port, is_listening, logged_in
from tests.models.drawn import add_tiny_recipe
from tests.waiting import PATIENCE_S, wait_until
from tests.workspaces import drawn_still, task_of, team_workspace, write_dataset


@contextmanager
def training_and_ingesting(workspace, folder):
    """One `ingest` starts with `train`. Another runs with the block, in the middle of training."""
    data = write_dataset(folder / "labelled", {"c": "train", "d": "val", "e": "test"})
    add_tiny_recipe(workspace, "epochs = 1_000_000")
    workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    log, before = folder / "beside.log", len(workspace.frames())

    def start(*words):
        command = [sys.executable, "-m", "lapdata", *words]
        process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
        stack.callback(process.kill)
        return process

    def ingest(name):
        write_video(folder / name, (drawn_still(f"{name}{n}")[0] for n in range(20)), 1)
        return start("ingest", folder / name, "--exact")

    with ExitStack() as stack:
        output = stack.enter_context(log.open("a"))
        training, early = start("train", "--model", "tiny"), ingest("early.mp4")
        wait_until(lambda: training.poll() is not None or "loss" in log.read_text())
        late = ingest("late.mp4")
        yield
        statuses = [early.wait(PATIENCE_S), late.wait(PATIENCE_S), training.poll()]
        training.send_signal(signal.SIGINT)
        assert [*statuses, training.wait(PATIENCE_S)] == [0, 0, None, 130], log.read_text()
    assert (len(workspace.frames()), workspace.verify().faults) == (before + 40, [])


@pytest.mark.slow
def test_serve_from_start_to_stop(tmp_path, cli, monkeypatch):
    workspace, port, log = team_workspace(tmp_path), free_port(), tmp_path / "log"
    first, second = workspace.assign(count=2).handouts[0].frames
    monkeypatch.chdir(workspace.root)
    state = home(workspace) / "server"

    def said(text, times=1):
        wait_until(lambda: process.poll() is not None or log.read_text().count(text) >= times)
        assert log.read_text().count(text) >= times, log.read_text()

    with ExitStack() as stack:
        command = [sys.executable, "-m", "lapdata", "review", "serve", "--port", str(port)]
        output = stack.enter_context(log.open("w"))
        process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
        stack.callback(process.kill)
        said("Serving")
        assert f"http://127.0.0.1:{port}/queue" in log.read_text()
        assert "already running" in cli("review", "serve", status=2).err

        review = Review(workspace, stack.enter_context(attach(state)), stack)
        with training_and_ingesting(workspace, tmp_path):
            review["annotator1"].answer(DRAWN)
            wait_until(review["reviewer1"].next)
        assert "locked" not in log.read_text()
        assert "No frame is waiting" in review["auditor1"].client.get("/queue").text
        cli("team", "add", "annotator2", "--role", "annotator")
        said("annotator2@")
        cli("review", "sync")
        old = review.account("auditor1")
        assert old.password not in cli("team", "reset-password", "auditor1").out
        with pytest.raises(PermissionError), logged_in(review.connection, old):
            pass

        state.rename(tmp_path / "wiped")  # At one stroke, since the server still writes there.
        said("ent 2 frames", times=2)
        review = Review(workspace, stack.enter_context(attach(state)), stack)
        assert review["annotator1"].next()["data"]["heading"].endswith(second[:8])
        with workspace.lock("sync"):  # So that the stop comes before any pass sees this.
            review["reviewer1"].answer(APPROVE)
            process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE_S) == 0

    assert review.state(first) == State.IN_AUDIT and not is_listening(port)
    assert not any(login.password in log.read_text() for login in workspace.logins())
    moved = Workspace.open(workspace.root.rename(tmp_path / "moved 工作区"))
    moved.assign(to="annotator2", count=1)
    with ExitStack() as stack:
        server = stack.enter_context(visit(moved))  # As `review sync` does, with no server running.
        assert sync_pass(moved, server).sent == 1
        auditor = Review(moved, server.connection, stack)["auditor1"]
        picture = auditor.client.get(auditor.next()["data"]["image"])
        assert picture.content == task_of(moved, first).image.read_bytes()
    assert attach(home(moved) / "server") is None and not workspace.root.exists()


def test_calls_that_cannot_work(tmp_path, cli):
    cli("init")
    assert "no team" in cli("review", "serve", status=2).err
    cli("team", "add", "annotator1", "--role", "annotator")
    assert "no account" in cli("team", "logins", "annotator1", status=2).err
    assert "not on the team" in cli("team", "reset-password", "nobody", status=2).err
    assert "--url" in cli("review", "sync", "--token-file", "token", status=2).err
    local = ("--url", "http://127.0.0.1:1")
    assert "no host" in cli("review", "serve", *local, "--host", "127.0.0.1", status=2).err
    assert "token" in cli("review", "sync", *local, "--token-file", "token", status=1).err
