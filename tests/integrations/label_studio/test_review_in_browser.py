"""Three people in Chromium, from a bare frame to the export."""

import csv

import numpy as np
import pytest
from PIL import Image
from sqlalchemy import func, select

from lapdata.domain.review import State
from lapdata.domain.shapes import Shape
from lapdata.geometry.rasterise import rasterise
from lapdata.store.tables import revisions
from tests.browser import logged_in_page, wait_for_editor, wait_for_paint
from tests.integrations.label_studio.reviewing import APPROVE, DRAWN, SIZE
from tests.workspaces import task_of

pytestmark = pytest.mark.slow

# The middles of pixels, so that a click lands in the same pixel at any zoom.
PEDICLE = ((10.5, 10.5), (40.5, 10.5), (40.5, 30.5), (10.5, 30.5))
VEIN = ((55.5, 35.5), (85.5, 35.5), (70.5, 55.5))
MOVED_CORNER = (45.5, 45.5)
COMMENT = "Add the <b>vein</b> & $image"
# The one wait by the clock. It is a least time, so a slow machine does no harm.
NO_DOUBLE_CLICK_MS = 350


class Surgeon:
    def __init__(self, browser, review, name):
        link = review.workspace.logins(name)[0].link
        self.page = logged_in_page(browser, link, review.account(name))

    def sees(self, text):
        """Wait until the frame with this text beside it is ready for the keys."""
        self.page.get_by_text(text).first.wait_for()
        self.page.locator(".lapdata canvas[width]").first.wait_for()
        wait_for_editor(self.page)

    def point(self, x, y):
        box = self.page.locator(".konvajs-content").bounding_box()
        return box["x"] + x / SIZE[0] * box["width"], box["y"] + y / SIZE[1] * box["height"]

    def hover(self, place):
        self.page.mouse.move(*self.point(*place))
        self.page.wait_for_timeout(NO_DOUBLE_CLICK_MS)
        wait_for_paint(self.page)

    def click(self, corner):
        self.hover(corner)
        self.page.mouse.click(*self.point(*corner))

    def draw(self, key, corners):
        self.page.keyboard.press(key)
        for corner in (*corners, corners[0]):
            self.click(corner)
        self.page.wait_for_function("!window.Htx.annotationStore.selected.isDrawing")

    def drag(self, start, end):
        self.hover(start)
        self.page.mouse.down()
        self.page.mouse.move(*self.point(*end), steps=5)
        self.page.mouse.up()
        wait_for_paint(self.page)

    def submit(self, *keys):
        def is_submit(response):
            return response.request.method == "POST" and "/annotations" in response.url

        with self.page.expect_response(is_submit):
            for key in (*keys, "Enter"):
                self.page.keyboard.press(key)


def test_draw_reject_rework_correct_audit_and_export(review, browser, tmp_path):
    workspace = review.workspace
    workspace.rename_class("hepatic vein", "<i>vein</i> $key")
    (workspace.root / "guidelines.md").write_text("Mind the <u>vein</u> at $image")
    (frame,) = review.begin()

    annotator = Surgeon(browser, review, "annotator1")
    annotator.sees("Mind the <u>vein</u>")
    annotator.sees("<i>vein</i>")
    annotator.draw("1", PEDICLE)
    annotator.submit("a")
    workspace.sync()

    reviewer = Surgeon(browser, review, "reviewer1")
    reviewer.sees("Review ·")
    reviewer.page.keyboard.press("x")
    reviewer.page.locator("textarea[name=comment]:focus").wait_for()
    reviewer.page.keyboard.type(COMMENT)
    reviewer.submit()
    workspace.sync()

    annotator.sees(f"reviewer1 rejected: {COMMENT}")  # Nobody reloads: an empty stream wakes up.
    annotator.draw("2", VEIN)
    annotator.submit("a")
    workspace.sync()
    annotator.page.context.close()

    reviewer.sees("reviewer1 rejected")
    reviewer.drag((25, 20), (28, 24))  # The whole polygon, by a slip of the mouse.
    reviewer.submit("a")
    assert "moved as a whole" in workspace.sync().aside[0].cause
    reviewer.sees("moved as a whole")
    reviewer.click((25, 20))
    reviewer.drag(PEDICLE[2], MOVED_CORNER)
    reviewer.submit("a")
    workspace.sync()
    reviewer.page.context.close()

    corrected = task_of(workspace, frame).base_revision
    last_shapes = task_of(workspace, frame).base.shapes
    auditor = Surgeon(browser, review, "auditor1")
    auditor.sees("Audit ·")
    auditor.submit("a")
    workspace.sync()
    auditor.page.context.close()
    assert review.state(frame) == State.APPROVED
    with workspace.reading() as database:
        assert database.scalar(select(func.max(revisions.c.id))) == corrected

    workspace.export(tmp_path / "export", split="none")
    (row,) = csv.DictReader((tmp_path / "export" / "manifest.csv").read_text().splitlines())
    pedicle = (*PEDICLE[:2], MOVED_CORNER, PEDICLE[3])
    drawn = rasterise([Shape(1, "polygon", pedicle), Shape(2, "polygon", VEIN)], *SIZE)
    exported = np.asarray(Image.open(tmp_path / "export" / row["mask"]))
    assert np.array_equal(exported, drawn), last_shapes


def test_two_roles_share_a_link_and_an_unseen_picture_is_not_submitted(review, browser):
    workspace, (frame,) = review.workspace, review.begin()
    workspace.add_person("reviewer1", "annotator")
    (own,) = workspace.assign(to="reviewer1", count=1).handouts[0].frames
    workspace.sync()
    review["annotator1"].answer(DRAWN)
    workspace.sync()

    surgeon = Surgeon(browser, review, "reviewer1")
    surgeon.sees("Annotate ·")
    surgeon.page.route(lambda url: frame in url, lambda route: route.abort())
    surgeon.page.keyboard.press("b")
    surgeon.page.keyboard.press("i")
    surgeon.drag((20, 20), (60, 40))
    surgeon.page.wait_for_function("window.Htx.annotationStore.selected.objects[0].regs.length")
    surgeon.submit("a")
    surgeon.page.get_by_text("issue loading").wait_for()
    surgeon.page.wait_for_function("!Htx.isSubmitting")
    surgeon.page.keyboard.press("a")
    surgeon.page.keyboard.press("Enter")
    surgeon.page.click("[name=submit]")
    surgeon.page.wait_for_function("!Htx.isSubmitting")
    surgeon.page.context.close()

    assert (workspace.sync().accepted, review.state(frame)) == (1, State.IN_REVIEW)
    workspace.add_person("auditor1", "intermediate")
    workspace.sync()
    (stroke,) = task_of(workspace, own).base.shapes
    assert (stroke.kind, rasterise([stroke], *SIZE)[30, 40]) == ("mask", 255)
    review["reviewer1"].answer(APPROVE)
    assert workspace.sync().accepted == 1
