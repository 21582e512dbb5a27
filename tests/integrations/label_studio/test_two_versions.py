"""Blind readings in Label Studio, and the reviewer who settles them in Chromium."""

import pytest
from sqlalchemy import update

from lapdata.domain.review import State
from lapdata.store.tables import patients
from lapdata.workflows.review.proposals import Proposal, attach
from tests.integrations.label_studio.reviewing import APPROVE, offered, polygon, tick, typed
from tests.integrations.label_studio.test_review_in_browser import Surgeon
from tests.protocols import use_protocol
from tests.workspaces import square, task_of

pytestmark = pytest.mark.slow

BOW_TIE = polygon(points=((10, 10), (30, 30), (30, 10), (10, 30))) + tick("Done")
OTHER = polygon("glissonean pedicle", ((40, 20), (80, 20), (60, 55))) + tick("Done")


def test_two_blind_readings_are_settled_and_a_third_changes_nothing(review, browser):
    workspace = review.workspace
    use_protocol(workspace, read_twice=1)
    for name in ("annotator2", "annotator3"):
        workspace.add_person(name, "annotator")
    with workspace.writing() as database:
        database.execute(update(patients), {"side": "train"})
    assert attach(workspace, [Proposal(one.id, square().shapes) for one in workspace.frames()])
    frame = workspace.frames(split="train")[0].id
    workspace.assign([frame], to="annotator1")
    workspace.sync()
    assert workspace.sync().sent == 0  # The proposal that it does not show is no reason to resend.

    def screen(name):
        task = review[name].next()
        assert [entry["from_name"] for entry in offered(task)] == ["ticket"]
        return task["data"] | {"key": None}

    bare = screen("annotator1")
    review["annotator1"].answer(BOW_TIE + typed("Is this the vein?", "note"))
    workspace.sync()
    assert screen("annotator2") == bare
    review["annotator2"].answer(OTHER + tick("smoke", control="tags"))
    workspace.sync()
    second = task_of(workspace, frame).second

    review["reviewer1"].answer(polygon(region="added") + tick("Approve B"))
    assert "version A was changed" in workspace.sync().aside[0].cause
    reviewer = Surgeon(browser, review, "reviewer1")
    reviewer.sees("Two people drew this frame")
    reviewer.sees("Glissonean pedicle #smoke")
    finding = reviewer.page.locator(".remarks").get_by_text("Automatic check: The outline of")
    assert finding.is_visible() and "crosses itself" in finding.inner_text()
    assert "(version A)" in finding.inner_text()
    outline = reviewer.page.locator(".version path").nth(1)
    small = outline.bounding_box()
    reviewer.page.locator(".version").nth(1).hover()
    assert outline.bounding_box()["width"] > 2 * small["width"] > 50
    reviewer.submit("Shift+A")
    reviewer.page.context.close()
    workspace.sync()
    audit = task_of(workspace, frame)
    assert (audit.base, audit.second) == (second, None)
    review["auditor1"].answer(APPROVE)
    workspace.sync()
    approved = workspace.frames(state=State.APPROVED)

    workspace.assign(calibration=True, to="annotator3")
    workspace.sync()
    assert screen("annotator3") == bare
    review["annotator3"].answer(OTHER)
    assert workspace.sync().accepted == 1
    assert workspace.frames(state=State.APPROVED) == approved
    report = workspace.agreement()
    dices = [one.agreement.mean.dice.value for one in (*report.pairs, *report.calibration)]
    assert dices == [0, 0, 1, 1]


def test_a_second_reading_that_is_skipped_goes_to_review_without(review):
    use_protocol(review.workspace, read_twice=1)
    review.workspace.add_person("annotator2", "annotator")
    frame = review.up_for_review()
    assert review.waiting("reviewer1") == []
    review["annotator2"].answer([], was_cancelled=True)
    assert review.workspace.sync().skipped == 1
    assert review.waiting("reviewer1") == [task_of(review.workspace, frame).assignment]
