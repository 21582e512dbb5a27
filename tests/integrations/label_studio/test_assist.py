"""`review serve --assist` with the real server, the real weights and a real browser."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from lapdata import Workspace
from lapdata.domain.clicks import SIZES
from lapdata.domain.review import Tier
from lapdata.geometry.rasterise import rasterise
from lapdata.integrations.label_studio.connection import LabelStudioError
from lapdata.integrations.label_studio.network import Network
from lapdata.integrations.label_studio.server import attach
from lapdata.workflows.review.queues import open_tasks
from lapdata.workflows.serving.serve import Ready
from tests.browser import logged_in_page, wait_for_editor, wait_for_paint
from tests.integrations.label_studio.reviewing import DRAWN, Review
from tests.integrations.label_studio.test_trust import read
from tests.models.drifting import dice
from tests.waiting import PATIENCE_S, wait_until
from tests.workspaces import drawn_still, write_dataset

SIZE = (640, 400)
ASSIST = "/api/lapdata/assist/"
REGIONS = "Htx.annotationStore.selected.regions.filter((region) => region.type)"
CORNERS = f"{REGIONS}.map((region) => region.points.map((point) => [point.x, point.y]))"


@pytest.fixture(scope="module")
def assisted(tmp_path_factory):
    """The annotator's queue holds a training frame, then a test frame."""
    folder = tmp_path_factory.mktemp("assist")
    data = write_dataset(folder / "data", {"a": "train", "b": "test"}, 1, SIZE)
    workspace = Workspace.init(folder / "workspace")
    workspace.ingest(data / "images", patients=data / "patients.csv")
    workspace.add_person("annotator1", Tier.ANNOTATOR)
    workspace.add_person("reviewer1", Tier.INTERMEDIATE)
    workspace.assign([frame.id for frame in workspace.frames()])
    stop, news = Event(), []
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        serving = pool.submit(workspace.serve, stop, news.append, Network(port=0), assist=True)
        stack.callback(serving.result)
        stack.callback(stop.set)
        wait_until(lambda: serving.done() or any(isinstance(one, Ready) for one in news), 900)
        connection = stack.enter_context(attach(workspace.root / "label-studio" / "server"))
        yield Review(workspace, connection, stack)


def click(page, region, **how):
    """At the middle of a region of the frame."""
    y, x = np.argwhere(region).mean(axis=0) / region.shape
    wait_for_paint(page)
    box = page.locator('.lapdata img[alt="image"]').bounding_box()
    page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"], **how)


def outlined(page, action):
    with page.expect_response(f"**{ASSIST}") as reply:
        action()
    assert reply.value.ok
    expect(page.locator(".assist")).to_contain_text("Choose a class")
    return reply.value.request.post_data_json["clicks"]


@pytest.mark.slow
def test_no_account_can_turn_the_server_on_another_address(assisted):
    annotator, project = assisted["annotator1"], assisted.project("annotator1").id
    key = annotator.next()["data"]["key"]
    with socket.create_server(("127.0.0.1", 0)) as mock:
        url = f"http://127.0.0.1:{mock.getsockname()[1]}"
        backend = {"project": project, "url": url, "title": "mock", "is_interactive": True}
        for method, path in (
            ("POST", "/api/ml/"),
            ("PATCH", "/api/ml/1"),
            ("POST", "/api/ml/1/interactive-annotating"),
            ("POST", "/api/webhooks/"),
            ("POST", f"/api/projects/{project}/import"),
        ):
            assert annotator.client.request(method, path, json=backend).status_code == 403
        naming = {"key": key, "clicks": [], "url": url}
        assert annotator.client.post(ASSIST, json=naming).status_code == 400
        with pytest.raises(LabelStudioError):  # Label Studio's own block holds for the owner too.
            assisted.connection.request("POST", "/api/ml/", json=backend)
        assert assisted.connection.get("/api/ml/", project=project).json() == []
        mock.setblocking(False)
        with pytest.raises(BlockingIOError):
            mock.accept()

    question, pretending = {"key": key, "clicks": []}, {"Lapdata-User": str(annotator.user_id)}
    assert annotator.client.post(ASSIST, json=question).status_code == 200
    colleague = assisted["reviewer1"].client.post(ASSIST, json=question, headers=pretending)
    assert "not in your queue" in colleague.json()["detail"]
    stranger = httpx.post(
        assisted.connection.url + ASSIST, json=question, timeout=PATIENCE_S, trust_env=False
    )
    assert stranger.status_code == 401


@pytest.mark.slow
def test_clicks_become_the_annotators_own_polygons(assisted, browser):
    workspace, truth = assisted.workspace, drawn_still("a_0.png", SIZE)[1]
    frame, held_out = (task.frame for task in open_tasks(workspace))
    wait_until(lambda: any(workspace.root.glob("cache/sam*/*/*.safetensors")))
    link = workspace.logins("annotator1")[0].link
    page = logged_in_page(browser, link, assisted.account("annotator1"))
    toggle = page.locator(".assist input")
    expect(toggle).to_be_checked()
    wait_for_editor(page)

    for value in (1, 2):
        page.keyboard.press(str(value))
        assert len(outlined(page, lambda value=value: click(page, truth == value))) == 1
    sizes = [page.evaluate(CORNERS)]
    for _ in range(SIZES):
        outlined(page, lambda: page.keyboard.press("w"))
        sizes.append(page.evaluate(CORNERS))
    assert sizes[0] == sizes[-1] != sizes[-2]
    corner = np.zeros_like(truth, bool)
    corner[20, 20] = True
    outlined(page, lambda: click(page, corner, button="right"))
    page.keyboard.down("Shift")
    clicks = outlined(page, lambda: click(page, truth == 2))
    page.keyboard.up("Shift")
    assert [inside for *_, inside in clicks] == [True, False, True]
    assert page.evaluate(f"{REGIONS}.map((region) => region.type)") == ["polygonregion"] * 2

    # Its corners can be dragged as those of any polygon.
    click(page, truth == 1)
    page.wait_for_function(f"{REGIONS}[0].inSelection")
    wait_for_paint(page)
    x, y = page.evaluate(f"[{REGIONS}[0].points[0].x, {REGIONS}[0].points[0].y]")
    box = page.locator('.lapdata img[alt="image"]').bounding_box()
    start = box["x"] + x * box["width"] / 100, box["y"] + y * box["height"] / 100
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(start[0], start[1] - 12, steps=4)
    page.mouse.up()
    assert page.evaluate(f"{REGIONS}[0].points[0].y") < y - 0.5
    page.keyboard.press("u")

    [embedded] = workspace.root.glob("cache/sam*/*/*")
    page.keyboard.press("m")
    expect(toggle).not_to_be_checked()
    page.keyboard.press("a")
    page.keyboard.press("Enter")
    expect(page.locator(".assist")).to_contain_text("kept for measuring")
    expect(toggle).to_be_disabled()
    wait_until(lambda: assisted.state(frame) == "in_review")
    assert (assisted.state(held_out), assisted.doubts()) == ("annotating", [])
    workspace.assign([frame])
    [shapes] = (task.base.shapes for task in open_tasks(workspace) if task.frame == frame)
    assert [shape.kind for shape in shapes] == ["polygon"] * 2
    assert min(dice(rasterise(shapes, *SIZE) == value, truth == value) for value in (1, 2)) > 0.9
    # The held-out frame is never embedded. The other's embedding goes once it has left the queue.
    assert set(workspace.root.glob("cache/sam*/*/*")) <= {embedded}


def test_a_stray_key_point_is_no_shape():
    place, common = {"x": 40, "y": 30, "width": 0.5}, {"id": "click", "to_name": "image"}
    stray = [
        common | {"from_name": "point", "type": "keypoint", "value": place},
        common | {"from_name": "labels", "type": "labels", "value": place | {"labels": ["ignore"]}},
    ]
    with_point, without = (read(r, None, Tier.ANNOTATOR) for r in (stray + DRAWN, DRAWN))
    assert with_point == without and without.annotation.shapes and not without.doubt
