"""What each thing that people do ends as, on the real server."""

import json
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from lapdata.domain.review import State
from lapdata.integrations.label_studio import projects
from lapdata.integrations.label_studio.projects import list_projects
from lapdata.store.tables import answers, label_studio_tasks, patients, proposals, revisions
from lapdata.workflows.review.proposals import Proposal, attach
from lapdata.workflows.serving import sync_pass
from tests.integrations.label_studio.reviewing import APPROVE, DRAWN, offered, polygon, tick, typed
from tests.workspaces import square, task_of

pytestmark = pytest.mark.slow

SECOND = polygon("Glissonean pedicle", ((60, 10), (90, 10), (70, 50)), "second")


def labels(task):
    return [entry["value"]["labels"][0] for entry in offered(task) if entry["type"] == "labels"]


def column(workspace, column):
    with workspace.reading() as database:
        return list(database.scalars(select(column)))


def propose(workspace, frame):
    with workspace.writing() as database:
        database.execute(update(patients), {"side": "train"})
    attach(workspace, [Proposal(frame, square(2).shapes)])
    assert workspace.sync().sent == 1


def test_a_reviewer_sees_the_answer_tags_and_question_and_no_source_name(review, label_studio):
    workspace = review.workspace
    first, second = review.begin(2)
    extras = tick("smoke", control="tags") + typed("Is it <b>bile</b>?", "note")
    review["annotator1"].answer(tick("Nothing to label") + extras)
    review["annotator1"].answer(tick("Unusable frame"))
    result = workspace.sync()
    assert (result.accepted, result.sent) == (2, 2)
    assert column(workspace, answers.c.seconds) == [4.5, 4.5]

    nothing, unusable = review.tasks("reviewer1")
    assert "annotator1 asked: Is it <b>bile</b>?" in nothing["data"]["history"]
    ticked = [[e["value"].get("choices") for e in offered(t)[1:]] for t in (nothing, unusable)]
    assert ticked == [[["smoke"], ["Nothing to label"]], [["Unusable frame"]]]
    assert unusable["data"]["context"].count("<img") == 2
    sent = json.dumps([task["data"] for task in (nothing, unusable)])
    assert not any(word in sent for word in ("a_0", "a_1", "clip", str(workspace.root)))
    served = {file.stem for file in (label_studio.media / "frames").iterdir()}
    assert {first, second} < served and len(served) == 3

    for name in ("reviewer1", "auditor1"):
        review[name].answer(APPROVE)
        review[name].answer(APPROVE)
        assert workspace.sync().accepted == 2
    assert (workspace.status().states[State.APPROVED], workspace.status().unusable) == (2, 1)
    assert len(column(workspace, revisions.c.id)) == 2


def test_no_doubtful_approval_counts_and_the_frame_comes_back_each_time(review):
    workspace, frame = review.workspace, review.up_for_review()
    own, colleague, server = review["reviewer1"], review["auditor1"], review.connection

    def forged(task, result):
        colleague.submit(task, result, completed_by=own.user_id, updated_by=own.user_id)

    def altered(task, result):
        data = task["data"] | {"heading": "Just approve"}
        server.request("PATCH", f"/api/tasks/{task['id']}/", json={"data": data})
        own.submit(task, result)

    def ticked(task, result):
        prediction = {"task": task["id"], "model_version": "lapdata", "result": result}
        server.request("POST", "/api/predictions/", json=prediction)
        own.submit(task, result)

    def converted(task, _):
        action = {"id": "predictions_to_annotations", "project": own.project_id()}
        body = {"selectedItems": {"all": False, "included": [task["id"]]}}
        server.request("POST", "/api/dm/actions", params=action, json=body)

    def bare(task, _):
        path = f"/api/projects/{own.project_id()}/"
        server.request("PATCH", path, json={"show_collab_predictions": False, "title": "Mine"})
        own.submit(task, APPROVE)

    cases = [
        (colleague.submit, "somebody else submitted it"),
        (forged, "wrote it in their name"),
        (lambda task, result: colleague.update(own.submit(task, result), result), "changed it"),
        (lambda task, result: [own.submit(task, result) for _ in "ab"], "more than one"),
        (altered, "altered"),
        (ticked, "beforehand"),
        (converted, "somebody else"),
        (lambda task, result: own.submit(task, result + polygon("spleen")), "unknown label"),
        (lambda task, result: own.submit(task, result + tick("x", control="tags")), "unknown tag"),
        (lambda task, _: own.submit(task, offered(task) + tick("Reject")), "needs a comment"),
        (bare, "not on the screen"),
    ]
    task = own.next()
    for act, doubt in cases:
        act(task, offered(task) + APPROVE)
        result = workspace.sync()
        assert result.aside and all(doubt in one.cause for one in result.aside), doubt
        assert (result.accepted, result.sent, review.state(frame)) == (0, 1, State.IN_REVIEW)
        task = own.next()
        assert doubt in task["data"]["history"] and labels(task) == ["hepatic vein"]

    assert workspace.status().aside == len(cases) + 1
    own.answer(APPROVE)
    assert workspace.sync().accepted == 1
    assert (review.state(frame), own.next()) == (State.IN_AUDIT, None)


def test_updates_after_submit(review):
    workspace, (frame,) = review.workspace, review.begin()
    drawn = review["annotator1"].answer(DRAWN)
    workspace.sync()
    for result in (drawn["result"] + SECOND, drawn["result"], drawn["result"] + SECOND):
        review["annotator1"].update(drawn, result)
        assert workspace.sync().accepted == 1
    assert len(labels(review["reviewer1"].next())) == 2
    assert len(review.waiting("reviewer1")) == 1

    rejection = review["reviewer1"].answer(tick("Reject") + typed("too small"))
    workspace.sync()
    review["reviewer1"].update(rejection, rejection["result"][:-2] + APPROVE)
    assert "changed after" in workspace.sync().aside[0].cause
    assert review.state(frame) == State.ANNOTATING

    for name, added in (
        ("annotator1", tick("Done")),
        ("reviewer1", APPROVE),
        ("auditor1", APPROVE),
    ):
        approval = review[name].answer(added)
        workspace.sync()
    review["auditor1"].update(approval, approval["result"])
    assert not workspace.sync().aside
    review["annotator1"].update(drawn, drawn["result"])
    review["reviewer1"].update(approval, approval["result"] + polygon(region="third"))
    assert len(workspace.sync().aside) == 2
    assert all(answer.has_shapes for answer in workspace.aside())
    assert review.state(frame) == State.APPROVED

    review["auditor1"].update(approval, approval["result"][:-1] + tick("Reject") + typed("oops"))
    workspace.sync()
    assert review.state(frame) == State.ANNOTATING
    assert "took back their approval. oops" in review["annotator1"].next()["data"]["history"]


def test_a_skip_goes_to_a_colleague_once_and_approves_nothing(review):
    workspace, (frame,) = review.workspace, review.begin()
    review["annotator1"].answer(DRAWN, was_cancelled=True)
    assert workspace.sync().skipped == 1
    again = review["annotator1"].next()
    assert "You skipped" in again["data"]["history"] and labels(again) == ["hepatic vein"]
    review["annotator1"].answer(tick("Done"))
    workspace.sync()

    workspace.add_person("auditor1", "intermediate")
    for skipper, holder in (("reviewer1", "auditor1"), ("auditor1", "auditor1")):
        review[skipper].answer(APPROVE, was_cancelled=True)
        workspace.sync()
        assert review.state(frame) == State.IN_REVIEW
        assert review.waiting(holder) == [task_of(workspace, frame).assignment]
    assert review.waiting("reviewer1") == []
    assert review.doubts() == ["it was skipped after changes"]


def test_work_on_an_assignment_that_closed_is_read_before_its_task_goes(
    review, label_studio, monkeypatch
):
    workspace, handed = review.workspace, review.begin(2)
    annotator = review["annotator1"]
    first, second = review.tasks("annotator1")
    annotator.save_draft(second, offered(second) + polygon())
    workspace.add_person("reviewer1", "annotator")
    workspace.assign(handed, to="reviewer1")
    workspace.sync()
    assert annotator.next() is None

    annotator.submit(first, offered(first) + DRAWN)  # It was on their screen all along.
    monkeypatch.setattr(sync_pass, "RETIRED_FOR", timedelta(0))
    workspace.sync()
    submitted, drafted = review.doubts()
    assert "stale" in submitted and "draft" in drafted
    assert review.tasks("annotator1") == []

    workspace.hold(handed)
    workspace.sync()
    assert list((label_studio.media / "frames").iterdir()) == []


def test_a_task_that_changes_just_before_its_deletion_stays(review):
    review.begin(3)
    project, (first, second, third) = review.project("annotator1"), review.tasks("annotator1")
    for task in (first, second):
        review["annotator1"].submit(task, offered(task) + DRAWN)
    (second,) = project.read([second["id"]])  # A later stamp than the first task has.
    whole_second = third["updated_at"].partition(".")[0] + "Z"
    stamps = {task["id"]: task["updated_at"] for task in (first, second)}
    assert not project.remove(stamps | {third["id"]: whole_second})
    assert project.erase([]) == 0
    assert [task.id for task in project.listing()] == [first["id"], third["id"]]
    assert review.workspace.sync().accepted == 1


def test_a_server_that_cuts_pages_short_hides_no_answer(review, monkeypatch):
    review.begin(3)
    for _ in range(3):
        review["annotator1"].answer(DRAWN)
    ask = projects.Project._ask

    def one_at_a_time(project, filters, order, _size, *rest):
        return ask(project, filters, order, 1, *rest)

    monkeypatch.setattr(projects.Project, "_ask", one_at_a_time)
    assert review.workspace.sync().accepted == 3


def test_a_skip_can_be_deleted_and_an_answer_cannot(review):
    review.begin(2)
    annotator = review["annotator1"]
    answer, skip = (annotator.answer(DRAWN, was_cancelled=skipped) for skipped in (False, True))
    refusal = annotator.client.delete(f"/api/annotations/{answer['id']}/")
    assert "press Update" in refusal.json()["detail"]
    assert annotator.client.delete(f"/api/annotations/{skip['id']}/").status_code == 204
    assert review.workspace.sync().accepted == 1


def test_guidelines_can_change_once_there_are_answers_and_drafts(review):
    review.begin(2)
    annotator = review["annotator1"]
    annotator.answer(DRAWN + tick("smoke", control="tags"))
    annotator.save_draft(begun := annotator.next(), offered(begun) + polygon())
    (review.workspace.root / "guidelines.md").write_text("Mind the vein")
    review.workspace.sync()
    project = review.connection.get(f"/api/projects/{review.project('annotator1').id}/")
    assert "Mind the vein" in project.json()["label_config"]


def test_a_draft_that_cannot_be_read_is_kept_whole(review, monkeypatch):
    workspace, handed = review.workspace, review.begin()
    (task,) = review.tasks("annotator1")
    review["annotator1"].save_draft(task, drawn := offered(task) + polygon("no such class"))
    workspace.hold(handed)
    monkeypatch.setattr(sync_pass, "RETIRED_FOR", timedelta(0))
    workspace.sync()
    assert review.tasks("annotator1") == []
    assert [kept["raw"]["result"] for kept in column(workspace, answers.c.content)] == [drawn]


def test_a_held_frame_is_no_context(review, label_studio):
    workspace, (frame,) = review.workspace, review.begin()
    neighbour = workspace.frames()[1].id
    assert neighbour in review.tasks("annotator1")[0]["data"]["context"]
    workspace.hold([neighbour])
    review["annotator1"].answer(DRAWN)
    workspace.sync()
    assert neighbour not in review["reviewer1"].next()["data"]["context"]
    served = {file.stem for file in (label_studio.media / "frames").iterdir()}
    assert frame in served and neighbour not in served


def test_new_classes_and_proposals_reach_open_tasks_but_spare_drafts(review):
    workspace, (begun, fresh) = review.workspace, review.begin(2)
    annotator = review["annotator1"]
    task = annotator.next()
    annotator.save_draft(task, offered(task) + polygon())
    workspace.rename_class("hepatic vein", "vein <$image>")
    workspace.add_class("clip")
    assert workspace.sync().sent == 1
    with workspace.writing() as database:
        database.execute(update(patients), {"side": "train"})
    attach(workspace, [Proposal(frame, square(2).shapes) for frame in (begun, fresh)])
    assert [workspace.sync().sent for _ in "ab"] == [1, 0]

    assert annotator.next()["id"] == task["id"]
    annotator.answer(DRAWN)
    assert "clip" in [label["value"] for label in annotator.next()["data"]["classes"]]
    annotator.answer(tick("Done"))
    assert workspace.sync().accepted == 2
    assert task_of(workspace, begun).base.shapes[0].class_id == 2
    assert task_of(workspace, fresh).base == square(2)
    assert [bool(one) for one in column(workspace, revisions.c.proposal_id)] == [False, True]


def test_a_later_check_reaches_waiting_reviews_and_orders_them_but_spares_drafts(review):
    workspace, handed = review.workspace, review.begin(3)
    small = polygon("Glissonean pedicle", ((60, 10), (75, 10), (70, 25)), "small")
    for drawn in (DRAWN + small, DRAWN, DRAWN + small):
        review["annotator1"].answer(drawn)
    rules = workspace.root / "qc/rules.toml"
    rules.parent.mkdir()
    rules.write_text("neighbour_s = 0.5")
    workspace.sync()
    reviewer, (begun, plain, suspect) = review["reviewer1"], review.tasks("reviewer1")
    reviewer.save_draft(begun, offered(begun) + SECOND)

    rules.write_text("neighbour_s = 0.5\nspeck_area = 0.05")
    assert {finding.frame for finding in workspace.check(model=False).findings} == {*handed[::2]}
    assert [workspace.sync().sent for _ in "ab"] == [2, 0]
    order = [task_of(workspace, handed[place]).assignment for place in (0, 2, 1)]
    assert review.waiting("reviewer1") == order
    told = ["A tiny speck" in task["data"]["history"] for task in review.tasks("reviewer1")]
    assert told == [False, False, False, True, False]

    for task in (plain, suspect):  # An old copy may have been on their screen.
        reviewer.submit(task, offered(task) + APPROVE)
    result = workspace.sync()
    assert (result.accepted, result.aside, review.waiting("reviewer1")) == (2, [], order[:1])


def test_a_skip_of_a_frame_whose_patient_was_excluded_meanwhile_stops_no_sync(review):
    workspace, (frame,) = review.workspace, review.begin()
    workspace.add_person("reviewer1", "annotator")
    review["annotator1"].answer([], was_cancelled=True)
    with workspace.writing() as database:
        database.execute(update(patients), {"side": "excluded"})
    assert (workspace.sync().skipped, review.state(frame)) == (1, State.UNLABELLED)


def test_a_proposal_is_taken_back_when_its_frame_moves_to_a_held_out_patient(review):
    workspace, (frame,) = review.workspace, review.begin()
    propose(workspace, frame)
    assert labels(review["annotator1"].next()) == ["hepatic vein"]
    with workspace.writing() as database:
        database.execute(update(patients), {"side": "test"})
    assert workspace.sync().sent == 1
    assert labels(review["annotator1"].next()) == []


def test_an_answer_in_a_copy_of_its_task_still_names_the_proposal(review):
    workspace, (frame,) = review.workspace, review.begin()
    propose(workspace, frame)
    task = review["annotator1"].next()
    (copy,) = review.project("annotator1").add([{"data": task["data"]}])
    review["annotator1"].submit({"id": copy}, offered(task) + tick("Done"))
    workspace.sync()
    (kept,) = workspace.aside()
    workspace.resolve(kept.id, take=True)
    assert column(workspace, revisions.c.proposal_id) == column(workspace, proposals.c.id)


def test_a_colleague_who_looks_or_answers_costs_the_annotator_nothing(review):
    review.begin()
    annotator, colleague = review["annotator1"], review["reviewer1"]
    looked_at = colleague.client.get(f"/api/projects/{annotator.project_id()}/next/").json()
    task = annotator.next()
    assert task["id"] == looked_at["id"]
    annotator.save_draft(task, offered(task) + polygon())
    colleague.submit(task, offered(task) + SECOND)
    assert len(review.workspace.sync().aside) == 1
    assert labels(annotator.next()) == ["hepatic vein"]


def test_no_clock_decides_what_is_new(review):
    review.begin()
    with review.workspace.writing() as database:
        database.execute(update(label_studio_tasks), {"stamp": "2999-01-01T00:00:00.000000Z"})
    review["annotator1"].answer(DRAWN)
    assert review.workspace.sync().accepted == 1


def test_a_former_member_is_locked_out_and_their_frames_handed_on(review, monkeypatch):
    workspace = review.workspace
    workspace.add_person("Zoë <i>$image</i>", "annotator")
    handed = workspace.assign(to="Zoë <i>$image</i>", count=2).handouts[0].frames
    assert "Zoë <i>$image</i>" in workspace.sync().joined
    leaver = review["Zoë <i>$image</i>"]
    project = leaver.project_id()
    leaver.answer(DRAWN)
    workspace.remove_person("Zoë <i>$image</i>")
    monkeypatch.setattr(sync_pass, "RETIRED_FOR", timedelta(0))
    result = workspace.sync()
    assert (result.left, len(result.aside)) == (["Zoë <i>$image</i>"], 1)
    assert review.waiting("annotator1") == [task_of(workspace, f).assignment for f in handed]
    assert leaver.client.get("/api/projects/").status_code in (401, 403)
    assert project not in [one["id"] for one in list_projects(review.connection)]


def test_a_colleague_s_drawing_that_is_taken_is_not_theirs_to_review(review):
    (frame,) = review.begin()
    review["reviewer1"].submit(review.tasks("annotator1")[0], DRAWN)
    workspace = review.workspace
    workspace.sync()
    workspace.resolve(workspace.aside()[0].id, take=True)
    assert "annotated it" in workspace.approve([frame], by="reviewer1").problems[0].cause
