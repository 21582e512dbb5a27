"""After any fault, the next sync ends with no lost result and no doubled task."""

import errno
import os
import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import timedelta
from random import Random

import pytest

from lapdata.domain.review import State
from lapdata.integrations.label_studio.connection import LabelStudioError, _Client
from lapdata.integrations.label_studio.projects import Project, list_projects
from lapdata.workflows.review.queues import open_tasks
from lapdata.workflows.serving import sync_pass
from lapdata.workflows.serving.review_server import ReviewServer, home
from tests.faults.syscalls import SUPPORTED, supervise
from tests.integrations.label_studio.reviewing import APPROVE, DRAWN, Review, offered
from tests.kept import sql
from tests.workspaces import TEAM, task_of, team_workspace

pytestmark = pytest.mark.slow


class Killed(BaseException):
    """As with SIGKILL, nothing in lapdata handles it."""


def assert_one_task_each(review):
    waiting = [assignment for name in TEAM for assignment in review.waiting(name)]
    assert sorted(waiting) == sorted(task.assignment for task in open_tasks(review.workspace))


def sync_through_faults(workspace, monkeypatch):
    """Kill the sync before each kind of request. Then let each write happen, but time out."""
    send, struck, made = _Client.send, set(), Counter()

    def faulty(client, request, **options):
        call = (request.method, request.url.path, request.url.params.get("include"))
        made[call] += 1
        if call not in struck and "token" not in call[1]:
            struck.add(call)
            raise Killed
        response = send(client, request, **options)
        if call[0] != "GET" and "token" not in call[1] and (call, "after") not in struck:
            struck.add((call, "after"))
            raise LabelStudioError("did not answer in time")
        return response

    with monkeypatch.context() as patch:
        patch.setattr(_Client, "send", faulty)
        while True:
            with suppress(Killed, LabelStudioError):
                workspace.sync()
                return len(struck)
            assert made.total() < 2000


def test_a_kill_or_a_timeout_at_each_step(review, monkeypatch):
    workspace = review.workspace
    answered, moved, _ = workspace.assign(to="annotator1", count=3).handouts[0].frames
    assert sync_through_faults(workspace, monkeypatch) > 8
    assert_one_task_each(review)
    assert sum("Frames for" in one["title"] for one in list_projects(review.connection)) == len(
        TEAM
    )

    review["annotator1"].answer(DRAWN)
    workspace.hold([moved])
    monkeypatch.setattr(sync_pass, "RETIRED_FOR", timedelta(0))
    assert sync_through_faults(workspace, monkeypatch) > 8
    assert_one_task_each(review)
    assert (review.state(answered), review.doubts()) == (State.IN_REVIEW, [])
    assert task_of(workspace, answered).base_revision == 1
    assert len(review.tasks("annotator1")) == 1


def sync_through_kills(workspace, chance):
    """SIGKILL one sync after another, a little later each time, until one is let finish."""
    kills = 0
    while True:
        alarm = 0.02 * 1.25 ** (kills + chance.random()), signal.SIGKILL
        ending = supervise(workspace.sync, workspace.root, alarm=alarm)
        if ending.status != -signal.SIGKILL:
            assert ending.status == 0, ending.output
            return kills
        assert workspace.verify().faults == []
        kills += 1


def sync_through_failed_writes(workspace, chance):
    """Fail a write of one sync after another, a few writes later each time."""
    failures = at = 0
    while True:
        at += chance.randint(1, 5)
        ending = supervise(
            workspace.sync, workspace.root, lambda n, _, at=at: errno.EIO * (n == at)
        )
        if len(ending.calls) <= at:
            assert ending.status == 0, ending.output
            return failures
        assert workspace.verify().faults == []
        failures += 1


@pytest.mark.skipif(not SUPPORTED, reason="needs seccomp on x86-64")
@pytest.mark.parametrize("sync_through", [sync_through_kills, sync_through_failed_writes])
def test_real_faults_lose_no_answer_and_double_no_task(review, sync_through):
    workspace, chance = review.workspace, Random(int(os.environ.get("LAPDATA_TEST_SEED", 0)))
    [first] = review.begin()  # A forked sync then has all that it imports.
    second, held, _ = workspace.assign(to="annotator1", count=4).handouts[0].frames
    faults = sync_through(workspace, chance)
    workspace.sync()  # The server may have finished a dead sync's request only now.
    assert_one_task_each(review)

    for _ in (first, second):
        review["annotator1"].answer(DRAWN)
    workspace.hold([held])
    faults += sync_through(workspace, chance)
    workspace.sync()
    assert_one_task_each(review)
    assert {review.state(first), review.state(second)} == {State.IN_REVIEW}
    assert (sql(workspace, "SELECT count(*) FROM revisions"), review.doubts()) == ([(2,)], [])
    assert faults > 1
    print(faults, "faults")


def test_a_server_on_another_machine_of_a_share_is_left_alone(review, monkeypatch):
    review.begin()
    monkeypatch.setattr("socket.gethostname", lambda: "another machine")
    with pytest.raises(LabelStudioError, match="give this command there"):
        review.workspace.sync()
    [problem] = review.workspace.withdraw("a", erase=True).problems
    assert "give this command there" in problem.cause and review.tasks("annotator1")


def test_an_import_that_arrives_late_is_not_doubled(review, monkeypatch):
    workspace, add, late = review.workspace, Project.add, []

    def slow(project, tasks):
        if not late:
            late.append(tasks)
            raise LabelStudioError("did not answer in time")
        return [add(project, late[0]), add(project, tasks)][1]

    workspace.assign(to="annotator1", count=2)
    monkeypatch.setattr(Project, "add", slow)
    with pytest.raises(LabelStudioError):
        workspace.sync()
    workspace.sync()
    assert_one_task_each(review)


def test_syncs_side_by_side_take_turns(review):
    review.workspace.assign(to="annotator1")
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: review.workspace.sync(), range(3)))
    assert sorted(result.sent for result in results) == [0, 0, 6]
    assert_one_task_each(review)


def test_deleted_tasks_and_projects_come_back(review):
    workspace, server = review.workspace, review.connection.sdk
    review.begin(3)
    server.tasks.delete(str(review.tasks("annotator1")[0]["id"]))
    assert workspace.sync().sent == 1

    first, second, _ = review.tasks("annotator1")  # The count stays the same this time.
    server.tasks.delete(str(first["id"]))
    review.project("annotator1").add([{"data": second["data"]}])
    assert workspace.sync().sent == 1
    assert_one_task_each(review)

    for name in ("annotator1", None):
        review.project(name).delete()
    assert workspace.sync().sent == 3
    client = review["annotator1"].client
    assert (
        f"/projects/{review.project('annotator1').id}/" in client.get("/queue").headers["Location"]
    )
    assert client.get(review["annotator1"].next()["data"]["image"]).status_code == 200


def test_an_answer_that_lands_on_a_reused_task_id_stays_with_its_own_frame(review):
    workspace, (frame, other) = review.workspace, review.begin(2)
    on_screen = review.tasks("annotator1")[1]
    review.project("annotator1").delete()
    workspace.hold([frame])
    workspace.assign(to="annotator1", count=2)
    workspace.sync()
    landed_on = review.tasks("annotator1")[1]
    assert landed_on["data"]["image"] != on_screen["data"]["image"]

    review["annotator1"].submit(landed_on, offered(on_screen) + DRAWN)
    assert workspace.sync().accepted == 0
    (kept,) = workspace.aside()
    assert (kept.frame, kept.has_shapes) == (other, True)
    assert_one_task_each(review)
    workspace.resolve(kept.id, take=True)
    workspace.sync()
    assert review.state(other) == State.IN_REVIEW
    assert_one_task_each(review)


def test_an_answer_to_a_task_of_nobody_is_kept_as_a_file(review):
    review.begin()
    data = review.tasks("annotator1")[0]["data"] | {"key": "by hand"}
    review.project("annotator1").add([{"data": data, "annotations": [{"result": DRAWN}]}])
    (problem,) = review.workspace.sync().problems
    (file,) = (home(review.workspace) / "strays").iterdir()
    assert problem.source == str(file) and "hepatic vein" in file.read_text()
    assert len(review.tasks("annotator1")) == 1


def test_an_approval_of_a_picture_that_cannot_load(review, label_studio):
    workspace, frame = review.workspace, review.up_for_review()
    reviewer, folder = review["reviewer1"], label_studio.media / "frames"
    next(folder.glob(f"{frame}.*")).write_bytes(b"damaged")
    reviewer.answer(APPROVE)
    workspace.sync()

    on_screen = reviewer.next()
    shutil.rmtree(folder)
    assert workspace.sync().sent == 1
    reviewer.submit(on_screen, offered(on_screen) + APPROVE)
    workspace.sync()
    assert review.doubts() == ["its picture could not be loaded"] * 2
    reviewer.answer(APPROVE)
    assert workspace.sync().accepted == 1


def test_a_frame_whose_file_is_gone_is_named_and_the_others_go(review):
    workspace = review.workspace
    lost, *_ = workspace.assign(to="annotator1", count=3).handouts[0].frames
    image = task_of(workspace, lost).image
    image.unlink()
    result = workspace.sync()
    assert (result.sent, [problem.source for problem in result.problems]) == (2, [str(image)])


def test_an_upload_goes_with_its_deleted_task_in_a_quick_pass_too(review):
    workspace, counts = review.workspace, {}
    uploading = ReviewServer(review.connection, home(workspace) / "logins.json")
    (frame,) = workspace.assign(to="annotator1", count=1).handouts[0].frames
    for _ in "ab":  # The second pass counts the task that the first sent.
        sync_pass.sync_pass(workspace, uploading, counts)
    (task,) = review.tasks("annotator1")
    client, picture = review["annotator1"].client, task["data"]["image"]
    assert client.get(picture).is_success

    review.connection.sdk.tasks.delete(str(task["id"]))
    workspace.hold([frame])
    sync_pass.sync_pass(workspace, uploading, counts)
    sync_pass.sync_pass(workspace, uploading)
    assert client.get(picture).is_error


def test_a_server_that_cannot_see_the_workspace(stock_label_studio, cli, tmp_path, monkeypatch):
    workspace, connection = team_workspace(tmp_path, "a", 3), stock_label_studio.connection
    frame, held, _ = workspace.assign().handouts[0].frames
    monkeypatch.chdir(workspace.root)
    monkeypatch.delenv("LABEL_STUDIO_API_KEY", raising=False)
    assert "needs a token" in cli("review", "sync", "--url", connection.url, status=2).err
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "0" * 40)
    assert "not accept" in cli("review", "sync", "--url", connection.url, status=1).err
    (tmp_path / "token").write_text(stock_label_studio.token + "\n")
    first = cli("review", "sync", "--url", connection.url, "--token-file", tmp_path / "token")
    assert "Sent 3 frames" in first.out

    secrets = [stock_label_studio.token, *(login.password for login in workspace.logins())]
    assert not any(secret in first.out + first.err for secret in secrets)
    for file in filter(lambda path: path.is_file(), workspace.root.rglob("*")):
        if any(secret.encode() in file.read_bytes() for secret in secrets):
            assert (file.parent, file.stat().st_mode & 0o777) == (home(workspace), 0o600)

    with ExitStack() as stack:
        review = Review(workspace, connection, stack)
        annotator = review["annotator1"]
        link = cli("team", "logins", "annotator1", "--json").json[0]["link"]
        assert '"annotation:annotation:submit"' in annotator.client.get(link).text
        pictures = [task["data"]["image"] for task in review.tasks("annotator1")]
        shown = annotator.client.get(pictures[0]).content
        assert shown == task_of(workspace, frame).image.read_bytes()
        annotator.answer(DRAWN)
        workspace.hold([held])
        assert cli("review", "sync", "--json").json["accepted"] == 1
        assert annotator.client.get(pictures[1]).is_error

        review.project(None).delete()  # Every upload goes with it.
        assert workspace.sync().sent == 2
        review["reviewer1"].answer(APPROVE)
        assert workspace.sync().accepted == 1
        assert_one_task_each(review)
    assert "--own-server" in cli("review", "serve", "--port", "9", status=2).err
