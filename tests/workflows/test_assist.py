import hashlib

import httpx
import numpy as np
import pytest
from safetensors.numpy import save_file
from sqlalchemy import insert, update

from lapdata import Workspace
from lapdata.domain.clicks import Click
from lapdata.domain.errors import InputError, ReviewError
from lapdata.integrations.label_studio.assist import answering
from lapdata.store.tables import assignments, label_studio_tasks
from lapdata.workflows.review.queues import open_tasks
from lapdata.workflows.serving import assist
from tests.waiting import PATIENCE_S
from tests.workspaces import answer, square, task_of, write_dataset

USER = 7
CLICK = [Click(50, 50, True)]


class Counting:
    """In place of SAM: its embedding is the picture, and its region the disc's colour."""

    name, embedded = "counting", 0

    def embed(self, picture):
        self.embedded += 1
        return {"picture": picture}

    def region(self, embedding, clicks, size, width, height):
        return embedding["picture"][..., 1] > 170


@pytest.fixture
def workspace(tmp_path):
    """Patient a is train and b is test. Their tasks' keys are a0, a1, a2, b0, b1 and b2."""
    data = write_dataset(tmp_path / "data", {"a": "train", "b": "test"}, frames=3)
    workspace = Workspace.init(tmp_path / "workspace")
    workspace.ingest(data / "images", patients=data / "patients.csv")
    workspace.add_person("annotator1", "annotator")
    workspace.assign([frame.id for frame in workspace.frames()])
    names = {frame.id: frame.source[0] + frame.source[2] for frame in workspace.frames()}
    blank = dict.fromkeys(("sent_at", "data_digest", "vocabulary", "url", "pictures", "shown"), "")
    workspace.tasks = {names[task.frame]: task for task in open_tasks(workspace)}
    rows = [
        blank | {"key": key, "assignment_id": task.assignment, "user_id": USER, "task_id": number}
        for number, (key, task) in enumerate(workspace.tasks.items())
    ]
    with workspace.writing() as connection:
        connection.execute(insert(label_studio_tasks), rows)
    return workspace


def test_a_click_needs_no_waiting_embedding_and_never_repeats_one(workspace):
    model = Counting()
    [outline] = assist.Assistant(workspace, model).outline(USER, "a1", CLICK)
    assert np.ptp(outline, axis=0) * (0.96, 0.64) == pytest.approx((24, 24), abs=1)
    assert assist.Assistant(workspace, model).outline(USER, "a1", CLICK) == [outline]
    assert model.embedded == 1


def test_other_weights_embed_a_frame_again(workspace):
    first, second = Counting(), Counting()
    second.name = "other"
    for model in (first, second):
        assist.Assistant(workspace, model).outline(USER, "a1", CLICK)
    assert (first.embedded, second.embedded) == (1, 1)


def test_a_revision_by_somebody_who_had_an_outline_says_so(workspace, tmp_path):
    assistant = assist.Assistant(workspace, Counting())
    for key, clicks in (("a0", CLICK), ("a0", CLICK), ("a1", []), ("a2", CLICK)):
        assistant.outline(USER, key, clicks)
    frames = [workspace.tasks[key].frame for key in ("a0", "a1", "a2")]
    workspace.add_person("annotator2", "annotator")
    workspace.assign(frames[2:], to="annotator2")  # Who never saw the outline.
    for frame in frames:
        answer(workspace, task_of(workspace, frame), square())
    for name, tier in (("reviewer1", "intermediate"), ("auditor1", "auditor")):
        workspace.add_person(name, tier)
        workspace.approve(frames, by=name)

    logs = [workspace.log(frame).entries for frame in frames]
    assert [[entry.event for entry in log].count("assisted") for log in logs] == [1, 0, 1]
    drawn = [entry.detail for log in logs for entry in log if entry.event == "revision"]
    assert ["click to segment" in detail for detail in drawn] == [True, False, False]
    assert workspace.export(tmp_path / "export").from_proposal == {"train": 1}
    assert "click to segment: train (1)" in (tmp_path / "export/DATASHEET.md").read_text()


def test_only_a_persons_own_open_training_frames_are_assisted(workspace):
    model = Counting()
    assistant = assist.Assistant(workspace, model)
    workspace.hold([workspace.tasks["a1"].frame], "")
    answer(workspace, workspace.tasks["a2"], square())
    for user, key in ((USER + 1, "a0"), (USER, "a1"), (USER, "a2"), (USER, "../a0")):
        with pytest.raises(ReviewError, match="not in your queue"):
            assistant.outline(user, key, CLICK)
    with pytest.raises(ReviewError, match="kept for measuring"):
        assistant.outline(USER, "b0", CLICK)
    assert model.embedded == 0


def test_a_blind_reading_gets_no_outline_unless_it_is_mixed_in(workspace):
    with workspace.writing() as connection:
        for key, purpose in {"a0": "second", "a1": "mixed-in"}.items():
            theirs = update(assignments).filter_by(id=workspace.tasks[key].assignment)
            connection.execute(theirs, {"purpose": purpose})
    assistant = assist.Assistant(workspace, Counting())
    with pytest.raises(ReviewError, match="kept for measuring"):
        assistant.outline(USER, "a0", CLICK)
    assert assistant.outline(USER, "a1", CLICK)


def test_the_queue_is_embedded_in_the_order_of_work_within_a_bound(workspace, monkeypatch):
    monkeypatch.setattr(assist, "MOST_EMBEDDINGS", 2)
    assistant = assist.Assistant(workspace, Counting())
    keys = {task.image.read_bytes(): key for key, task in workspace.tasks.items()}
    keys = {hashlib.sha256(content).hexdigest(): key for content, key in keys.items()}

    def cached():
        while assistant.embed_next():
            pass
        return {keys[file.stem] for file in workspace.root.glob("cache/*/*/*")}

    assert cached() == {"a0", "a1"}
    assistant.outline(USER, "a2", [])
    assert cached() == {"a2", "a0"}
    workspace.hold([workspace.tasks["a2"].frame], "")
    answer(workspace, workspace.tasks["a0"], square())
    assert cached() == {"a1"}


def test_a_lost_picture_holds_up_no_other_and_shows_no_path(workspace):
    workspace.tasks["a0"].image.unlink()
    model = Counting()
    assistant = assist.Assistant(workspace, model)
    assert [assistant.embed_next() for _ in range(4)] == [True, True, True, False]
    assert model.embedded == 2
    with pytest.raises(InputError, match=r"^This frame cannot be prepared[^/]*$"):
        assistant.outline(USER, "a0", CLICK)


def test_the_service_wants_its_secret_and_takes_only_a_key_and_clicks(workspace):
    good, user = {"key": "a0", "clicks": CLICK}, {"Lapdata-User": str(USER)}
    with (
        answering(assist.Assistant(workspace, Counting()).outline) as address,
        httpx.Client(headers=user, timeout=PATIENCE_S, trust_env=False) as client,
    ):
        assert httpx.URL(address).host == "127.0.0.1"
        assert len(client.post(address, json=good).json()["outlines"]) == 1
        assert client.post(address[:-1], json=good).status_code == 403
        for wrong in ({"image": "a.png"}, {"clicks": [[101, 5, True]]}, {"clicks": CLICK * 21}):
            assert client.post(address, json=good | wrong).status_code == 400


def test_it_refuses_another_server_and_weights_that_are_not_sams(workspace, cli):
    serve = ("review", "serve", "--assist", "-w", workspace.root)
    assert "own server" in cli(*serve, "--url", "http://127.0.0.1:1", status=2).err
    (workspace.root / "lapdata.toml").write_text('offline = "."\nscreen = false')
    assert "sam2.1-hiera-tiny/model.safetensors is missing" in cli(*serve, status=1).err
    folder = workspace.root / "weights/facebook/sam2.1-hiera-tiny"
    folder.mkdir(parents=True)
    save_file({"other": np.zeros(1)}, folder / "model.safetensors")
    assert "does not hold the weights" in cli(*serve, status=1).err
    (workspace.root / "label-studio/remote.json").write_text('{"url": "there", "token": "t"}')
    assert "--own-server" in cli(*serve, status=2).err
