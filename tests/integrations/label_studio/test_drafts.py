"""Work that is on the screen, and not yet on the server, in a real browser."""

import re
from datetime import timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

from lapdata.domain.review import State
from lapdata.domain.shapes import Annotation
from lapdata.formats.label_studio_regions import read_regions
from lapdata.geometry.rasterise import rasterise
from lapdata.store.tables import answers
from lapdata.workflows.serving import sync_pass
from tests.integrations.label_studio.reviewing import SIZE
from tests.integrations.label_studio.test_review_in_browser import PEDICLE, VEIN, Surgeon
from tests.integrations.label_studio.test_sync import column
from tests.waiting import wait_until

pytestmark = pytest.mark.slow

EDITOR = "Htx.annotationStore.selected"


def painted(result, workspace):
    regions = read_regions(result, workspace.classes(), *SIZE)
    return rasterise([region.shape for region in regions], *SIZE)


def test_drafts_outlast_a_refused_submit_and_leaving_and_keep_their_strokes(
    review, browser, monkeypatch
):
    workspace, handed = review.workspace, review.begin()
    (task,), project = review.tasks("annotator1"), review.project("annotator1")
    user_id = review["annotator1"].user_id
    annotator = Surgeon(browser, review, "annotator1")
    page = annotator.page
    annotator.sees("Annotate ·")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="OK").click()
    expect(page.get_by_text("Choose an answer first")).to_be_hidden()

    annotator.draw("1", PEDICLE)
    for key in "ub2":
        page.keyboard.press(key)
    brush_tools = f"{EDITOR}.objects[0].getToolsManager().allTools().filter((t) => t.setStroke)"
    page.evaluate(f"{brush_tools}.forEach((tool) => tool.setStroke(120))")
    annotator.drag((55, 40), (85, 50))
    stroke = f"{EDITOR}.regions.findLast((region) => region.touches)"
    page.wait_for_function(f"Boolean({stroke}) && !{EDITOR}.isDrawing")
    page.evaluate(f"{EDITOR}.selectArea({stroke})")
    page.keyboard.press("e")
    annotator.drag((70, 35), (70, 58))
    page.keyboard.press("a")
    on_screen = painted(page.evaluate(f"{EDITOR}.serializeAnnotation()"), workspace)
    assert on_screen[[20, 41, 45], [20, 58, 70]].tolist() == [1, 2, 0]

    page.wait_for_function(f"!{EDITOR}.isDraftSaving")
    leave = "dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    assert not page.evaluate(f"{EDITOR}.autosave(); {leave}")  # The browser would ask first.
    wait_until(lambda: "Done" in str(project.draft(task["id"], user_id)))
    page.context.close()

    workspace.hold(handed)
    monkeypatch.setattr(sync_pass, "RETIRED_FOR", timedelta(0))
    workspace.sync()
    (kept,) = column(workspace, answers.c.content)
    saved = rasterise(Annotation.from_json(kept["annotation"]).shapes, *SIZE)
    assert np.count_nonzero(saved != on_screen) < 0.03 * np.count_nonzero(on_screen == 2)


def test_a_submit_waits_for_a_server_that_cannot_be_reached(review, browser):
    (frame,) = review.begin()
    annotator = Surgeon(browser, review, "annotator1")
    page = annotator.page
    annotator.sees("Annotate ·")
    annotator.draw("2", VEIN)
    page.keyboard.press("a")
    page.route(re.compile(r"/api/tasks/\d+/annotations"), lambda request: request.abort())
    page.keyboard.press("Enter")
    expect(page.locator(".unreachable")).to_be_visible()
    page.unroute_all()
    expect(page.get_by_text("No More Tasks").or_(page.get_by_text("No frame is"))).to_be_visible()
    page.context.close()
    assert review.workspace.sync().accepted == 1
    assert review.state(frame) == State.IN_REVIEW
