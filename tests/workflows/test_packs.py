import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sqlalchemy import select

from lapdata.domain.errors import ReviewError, UsageError
from lapdata.domain.review import Channel
from lapdata.domain.shapes import Annotation, Shape
from lapdata.store.tables import assignments
from lapdata.workflows.review.answers import Answer, receive
from lapdata.workflows.review.desk import open_desk
from tests.labelme_gui import save_in_labelme
from tests.workspaces import TEAM, team_workspace

TRIANGLE = {"label": "Hepatic  Vein", "shape_type": "polygon", "points": [[5, 5], [40, 5], [5, 40]]}


@pytest.fixture
def workspace(tmp_path):
    return team_workspace(tmp_path, patients="a", frames=2)


def first_file(folder):
    return min(folder.glob("*.json"))


def edit(folder, *ticks, shapes=None):
    content = json.loads(first_file(folder).read_text())
    assert set(ticks) <= content["flags"].keys()
    content["flags"] |= dict.fromkeys(ticks, True)
    content["shapes"] = content["shapes"] if shapes is None else shapes
    first_file(folder).write_text(json.dumps(content))


def turn(workspace, person, *ticks, shapes=None):
    folder = workspace.pack(person).folder
    edit(folder, *ticks, shapes=shapes)
    return folder, workspace.import_annotations(folder, by=person)


def state(workspace):
    return workspace.frames()[0].state


def test_reject_rework_correct_and_audit(workspace):
    _, result = turn(workspace, "annotator1", "tag: smoke", shapes=[TRIANGLE])
    assert (result.taken, result.unanswered, state(workspace)) == (1, 1, "in_review")
    turn(workspace, "reviewer1", "reject", shapes=[TRIANGLE | {"description": "too small"}])
    assert state(workspace) == "annotating"

    larger = TRIANGLE | {"points": [[5, 5], [50, 5], [5, 50]]}
    rework, _ = turn(workspace, "annotator1", shapes=[larger])
    assert (
        "note: reviewer1 rejected: too small" in json.loads(first_file(rework).read_text())["flags"]
    )
    turn(workspace, "reviewer1", "approve", shapes=[larger | {"label": "glissonean pedicle"}])
    turn(workspace, "auditor1", "approve")

    entries = workspace.log(workspace.frames()[0].id).entries
    assert [(e.event, e.person, e.revision) for e in entries if e.event != "assigned"] == [
        ("revision", "annotator1", 1),
        ("reject", "reviewer1", 1),
        ("revision", "annotator1", 2),
        ("revision", "reviewer1", 3),
        ("approve", "reviewer1", 3),
        ("approve", "auditor1", 3),
    ]
    assert state(workspace) == "approved"
    assert "Glissonean pedicle #smoke" in [entry.detail for entry in entries]


def test_no_tick_is_no_verdict_and_two_are_an_error(workspace):
    turn(workspace, "annotator1", shapes=[TRIANGLE])
    assert turn(workspace, "reviewer1")[1].unanswered == 1
    for ticks, cause in ((("approve", "reject"), "both"), (("reject",), "no reason")):
        (problem,) = turn(workspace, "reviewer1", *ticks)[1].problems
        assert cause in problem.cause
    assert state(workspace) == "in_review"


def test_importing_again_changes_nothing(workspace):
    folder, _ = turn(workspace, "annotator1", shapes=[TRIANGLE])
    turn(workspace, "reviewer1", "approve")
    again = workspace.import_annotations(folder, by="annotator1")
    assert (again.taken, again.known, again.problems, state(workspace)) == (0, 1, [], "in_audit")


def test_a_stale_pack_is_kept_aside_and_can_be_taken(workspace):
    folder, _ = turn(workspace, "annotator1", shapes=[TRIANGLE])
    turn(workspace, "reviewer1", "approve")
    turn(workspace, "auditor1", "approve")
    edit(folder, shapes=[TRIANGLE, TRIANGLE | {"label": "__ignore__"}])
    (problem,) = workspace.import_annotations(folder, by="annotator1").problems
    assert "stale" in problem.cause
    assert (state(workspace), workspace.frames()[0].revision) == ("approved", 1)

    workspace.resolve(workspace.aside()[0].id, take=True)
    assert (state(workspace), workspace.frames()[0].revision) == ("in_review", 2)
    assert workspace.aside() == []


@pytest.mark.parametrize("shapes", [(), (Shape(1, "polygon", ((1, 1), (9, 1), (1, 9))),)])
def test_an_answer_that_newer_work_has_overtaken(workspace, cli, shapes):
    workspace.assign(to="annotator1", count=1)
    with open_desk(workspace) as desk:
        asked = desk.connection.scalar(select(assignments.c.id))
        receive(desk, Answer(asked, Channel.LABEL_STUDIO, Annotation(shapes), doubt="a slip"))
    (kept,) = workspace.aside()
    assert (kept.has_shapes, kept.state, kept.overtaken) == (bool(shapes), "annotating", False)

    turn(workspace, "annotator1", shapes=[TRIANGLE])
    turn(workspace, "reviewer1", "approve")
    turn(workspace, "auditor1", "approve")
    assert (workspace.aside()[0].state, workspace.aside()[0].overtaken) == ("approved", True)
    resolve = ("review", "resolve", kept.id, "-w", workspace.root)
    assert "--dismiss" in cli(*resolve, status=2).err
    cli(*resolve, "--take", status=0 if shapes else 1)
    assert state(workspace) == ("in_review" if shapes else "approved")


def test_an_empty_answer_that_arrives_late_replaces_no_colleagues_work(workspace):
    late, frame = workspace.pack("annotator1").folder, workspace.frames()[0].id
    workspace.add_person("annotator2", "annotator")
    workspace.assign([frame], to="annotator2")
    turn(workspace, "annotator2", shapes=[TRIANGLE])
    edit(late, "nothing to label")
    workspace.import_annotations(late, by="annotator1")
    (kept,) = workspace.aside()
    assert kept.overtaken
    with pytest.raises(ReviewError, match="would replace newer work"):
        workspace.resolve(kept.id, take=True)


def test_a_verdict_binds_to_the_revision_that_was_seen(workspace):
    drawn, _ = turn(workspace, "annotator1", shapes=[TRIANGLE])
    seen = workspace.pack("reviewer1").folder
    edit(drawn, shapes=[TRIANGLE | {"label": "glissonean pedicle"}])
    assert workspace.import_annotations(drawn, by="annotator1").taken == 1

    edit(seen, "approve")
    assert workspace.import_annotations(seen, by="reviewer1").problems
    frame = workspace.frames()[0].id
    assert "--revision 2" in workspace.approve([frame], by="reviewer1").problems[0].cause
    assert workspace.approve([frame], by="reviewer1", revision=1).problems
    assert state(workspace) == "in_review"
    assert workspace.approve([frame], by="reviewer1", revision=2).states == {frame: "in_audit"}
    assert workspace.log(frame).entries[-1].channel == "terminal"


@pytest.mark.parametrize("by", [None, "reviewer1"])
def test_a_pack_counts_only_for_its_person(workspace, by):
    folder = workspace.pack("annotator1").folder
    edit(folder, shapes=[TRIANGLE])
    result = workspace.import_annotations(folder, by=by, approved=by is None)
    assert "pack of annotator1" in result.problems[0].cause
    assert state(workspace) == "annotating"


def test_a_file_copied_over_another_is_refused(workspace):
    folder = workspace.pack("annotator1").folder
    edit(folder, shapes=[TRIANGLE])
    shutil.copy(first_file(folder), max(folder.glob("*.json")))
    (problem,) = workspace.import_annotations(folder, by="annotator1").problems
    assert "renamed or copied" in problem.cause


@pytest.mark.parametrize(("tick", "exported"), [("nothing to label", 2), ("unusable frame", 1)])
def test_explicit_answers_go_through_review(workspace, tick, exported):
    for ticks, shapes in (([tick], None), ([], [TRIANGLE])):
        turn(workspace, "annotator1", *ticks, shapes=shapes)
        turn(workspace, "reviewer1", "approve")
        turn(workspace, "auditor1", "approve")
    result = workspace.export(split="none")
    assert (result.frames["none"], result.left_out["unusable"]) == (exported, 2 - exported)
    assert workspace.status().unusable == 2 - exported


def test_a_pack_never_overwrites_a_folder(workspace):
    with pytest.raises(UsageError, match="not empty"):
        workspace.pack("annotator1", workspace.pack("annotator1").folder)


def test_a_class_renamed_or_added_while_a_pack_is_out(workspace):
    folder = workspace.pack("annotator1").folder
    workspace.rename_class("hepatic vein", "vein")
    workspace.add_class("bile duct")
    edit(folder, shapes=[TRIANGLE])
    workspace.import_annotations(folder, by="annotator1")
    turn(workspace, "reviewer1", "approve")
    turn(workspace, "auditor1", "approve")
    release = json.loads((workspace.export(split="none").folder / "release.json").read_text())
    assert [item["name"] for item in release["classes"]][1:] == ["Glissonean pedicle", "vein"]


def test_a_leaver_s_pack_is_kept_aside(workspace):
    folder = workspace.pack("annotator1").folder
    edit(folder, shapes=[TRIANGLE])
    workspace.remove_person("annotator1")
    assert "kept aside" in workspace.import_annotations(folder, by="annotator1").problems[0].cause
    workspace.resolve(workspace.aside()[0].id, take=True)
    assert state(workspace) == "in_review"


def test_a_file_drawn_afresh_in_a_pack_is_kept_aside(workspace):
    folder = workspace.pack("annotator1").folder
    content = json.loads(first_file(folder).read_text())
    del content["lapdata"]
    first_file(folder).write_text(json.dumps(content | {"shapes": [TRIANGLE], "flags": {}}))
    assert "kept aside" in workspace.import_annotations(folder, by="annotator1").problems[0].cause
    assert state(workspace) == "annotating"
    frame = workspace.resolve(workspace.aside()[0].id, take=True)
    assert "hepatic vein" in [entry.detail for entry in workspace.log(frame).entries]


def test_a_correction_with_no_verdict_is_named(workspace):
    turn(workspace, "annotator1", shapes=[TRIANGLE])
    _, result = turn(workspace, "reviewer1", shapes=[TRIANGLE | {"label": "glissonean pedicle"}])
    assert (result.unanswered, result.problems, state(workspace)) == (1, [], "in_review")
    assert "no verdict" in result.notes[0]


def test_a_reviewer_s_shapes_taken_from_aside_are_no_search_for_a_new_class(workspace):
    turn(workspace, "annotator1", shapes=[TRIANGLE])
    workspace.add_class("bile duct")
    late = workspace.pack("reviewer1").folder
    turn(workspace, "reviewer1", "approve")
    edit(late, "approve", shapes=[TRIANGLE, TRIANGLE | {"label": "__ignore__"}])
    workspace.import_annotations(late, by="reviewer1")
    frame = workspace.resolve(workspace.aside()[0].id, take=True)
    workspace.approve([frame], by="reviewer1")
    workspace.approve([frame], by="auditor1")
    release = json.loads((workspace.export(split="none").folder / "release.json").read_text())
    assert "bile duct" not in [item["name"] for item in release["classes"]]


def test_a_zipped_pack_says_to_unpack_it(workspace, tmp_path):
    archive = shutil.make_archive(tmp_path / "back", "zip", workspace.pack("annotator1").folder)
    with pytest.raises(UsageError, match="unpack it"):
        workspace.import_annotations(archive, by="annotator1")


@pytest.mark.slow
def test_a_real_frame_through_all_tiers_in_the_real_labelme(cli, real_data, tmp_path):
    cli("ingest", real_data / "videos/autolaparo.mp4")
    for name, tier in TEAM.items():
        cli("team", "add", name, "--role", tier)
        cli("review", "assign", "--to", name, "--count", 1)
        cli("review", "pack", name, "--out", name)
        file = first_file(tmp_path / name)
        if tier == "annotator":
            edit(file.parent, shapes=[TRIANGLE | {"group_id": None, "flags": {}}])
        save_in_labelme([file], {file: ["tag: blood" if tier == "annotator" else "approve"]})
        assert cli("import", name, "--by", name, "--json").json["taken"] == 1
    (frame,) = cli("frames", "--state", "approved", "--json").json
    assert frame["revision"] == 1, "saving untouched shapes is no correction"
    cli("export", "--split", "none", "--out", "out")
    mask = np.asarray(Image.open(tmp_path / f"out/masks/{frame['id']}.png"))
    assert (mask.shape, np.count_nonzero(mask == 2)) == ((1080, 1920), 36 * 37 // 2)
