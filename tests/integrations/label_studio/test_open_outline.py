"""One stray click begins an outline, and Label Studio then submits nothing."""

import pytest

from tests.browser import wait_for_editor
from tests.integrations.label_studio.test_review_in_browser import PEDICLE, VEIN, Surgeon
from tests.workspaces import task_of

pytestmark = pytest.mark.slow

IS_OPEN = "Htx.annotationStore.selected.hasIncompletePolygons"


def test_a_stray_point_is_explained_and_can_be_deleted(review, browser):
    (frame,) = review.begin()
    surgeon = Surgeon(browser, review, "annotator1")
    page, hint = surgeon.page, surgeon.page.get_by_text("An outline is still open")
    surgeon.sees("Annotate ·")
    surgeon.draw("1", PEDICLE)
    page.keyboard.press("2")
    for try_to_submit in (
        lambda: page.keyboard.press("Enter"),
        lambda: page.get_by_role("button", name="Submit").first.click(force=True),
    ):
        surgeon.click(VEIN[0])
        page.wait_for_function(IS_OPEN)
        page.keyboard.press("Backspace")  # Until the hint offers it, this deletes no drawing.
        assert page.evaluate(IS_OPEN) and not hint.count()
        try_to_submit()
        hint.wait_for()
        page.keyboard.press("Backspace")
        hint.wait_for(state="detached")
        wait_for_editor(page)
    surgeon.submit("a")
    page.context.close()

    assert review.workspace.sync().accepted == 1
    assert [shape.class_id for shape in task_of(review.workspace, frame).base.shapes] == [1]
