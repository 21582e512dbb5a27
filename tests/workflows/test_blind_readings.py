import json

import pytest

from lapdata.domain.errors import InputError, ReviewError
from lapdata.domain.review import Decision, Protocol, Tier
from lapdata.store.protocols import read_protocol
from lapdata.workflows.review.answers import Answer, receive
from lapdata.workflows.review.desk import open_desk
from lapdata.workflows.review.proposals import Proposal, attach
from lapdata.workflows.review.queues import open_tasks
from lapdata.workflows.review.readings import Awaited
from tests.protocols import use_protocol
from tests.workspaces import (
    answer,
    approved_workspace,
    square,
    task_of,
    team_workspace,
    write_dataset,
)

A, B = square(left=10), square(left=20)


@pytest.fixture
def workspace(tmp_path):
    """Its one frame is read twice."""
    workspace = team_workspace(tmp_path, patients="a", frames=1)
    workspace.add_person("annotator2", "annotator")
    use_protocol(workspace, read_twice=1)
    return workspace


@pytest.fixture
def approved(tmp_path):
    workspace = approved_workspace(tmp_path, dict.fromkeys("abc", "train"), frames=2)
    for name in ("annotator1", "annotator2"):
        workspace.add_person(name, "annotator")
    return workspace


def next_task(workspace, **options):
    workspace.assign(**options)
    (task,) = open_tasks(workspace)
    return task


def holder(workspace, task):
    return next(person.name for person in workspace.team() if person.id == task.person_id)


def give_side(workspace, folder, side):
    """To patient a."""
    table = folder / "data/patients.csv"
    table.write_text(table.read_text().replace(",a,,", f",a,{side},"))
    workspace.ingest(folder / "data/images", patients=table)


def fill_in(file, *ticks, drawing=None, note=""):
    content = json.loads(file.read_text())
    content["flags"] |= dict.fromkeys(ticks, True)
    if drawing:
        shape = {"label": "glissonean pedicle", "shape_type": "polygon", "description": note}
        content["shapes"] = [shape | {"points": drawing.shapes[0].points}]
    file.write_text(json.dumps(content))


def files(pack):
    return sorted(pack.folder.glob("*.json"))


def without_ids(file):
    content = json.loads(file.read_text())
    ids = {"assignment": None, "frame": None}
    return content | {"imagePath": None, "lapdata": content["lapdata"] | ids}


def test_the_share_is_stable_and_seeded():
    def chosen(share, seed):
        protocol = Protocol("", (Tier.AUDITOR,), 2, 50, read_twice=share, seed=seed)
        return {number for number in range(2000) if protocol.reads_twice(f"{number:016x}")}

    assert 160 < len(chosen(0.1, 0)) < 240
    assert chosen(0, 0) == set() and chosen(0.1, 0) < chosen(0.2, 0)
    assert len(chosen(0.1, 0) & chosen(0.1, 1)) < 40


def test_the_shipped_protocol_and_a_share_in_percent(workspace):
    assert read_protocol("agreement", workspace.root).read_twice == 0.1
    use_protocol(workspace, read_twice=10)
    with pytest.raises(InputError, match=r"three-tier\.toml: read_twice"):
        workspace.assign()


def test_two_blind_packs_and_a_reviewer_who_corrects_the_second(workspace, tmp_path):
    (frame,) = workspace.frames()
    give_side(workspace, tmp_path, "train")
    assert attach(workspace, [Proposal(frame.id, A.shapes)]) == [frame.id]
    seen = []
    for name, drawing in (("annotator1", A), ("annotator2", B)):
        pack = workspace.pack(name)
        seen.append(without_ids(files(pack)[0]))
        fill_in(files(pack)[0], drawing=drawing, note=f"is {drawing.shapes[0].points[0]} right?")
        assert workspace.import_annotations(pack.folder, by=name).taken == 1
    assert seen[0] == seen[1] and seen[0]["shapes"] == []

    pack = workspace.pack("reviewer1")
    first, second = files(pack)
    assert [without_ids(file)["shapes"][0]["points"][0][0] for file in (first, second)] == [10, 20]
    assert "annotator2 asked" in second.read_text()
    untouched = first.read_text()
    fill_in(first, "reject: an outline is wrong")
    fill_in(second, "approve", drawing=square(left=21))
    problems = workspace.import_annotations(pack.folder, by="reviewer1").problems
    assert ["both versions" in problem.cause for problem in problems] == [True, True]
    first.write_text(untouched)
    result = workspace.import_annotations(pack.folder, by="reviewer1")
    assert (result.taken, result.unanswered, result.problems, result.notes) == (1, 0, [], [])

    audit = next_task(workspace)
    assert (audit.tier, audit.base, audit.second) == (Tier.AUDITOR, square(left=21), None)
    log = [(e.event, e.person) for e in workspace.log(frame.id).entries]
    assert ("reading", "annotator2") in log and ("revision", "annotator2") not in log


def test_neither_reader_reviews_and_rework_goes_to_the_first(workspace):
    answer(workspace, task := next_task(workspace), A)
    answer(workspace, next_task(workspace), B)
    for name in ("annotator1", "annotator2"):
        workspace.add_person(name, "intermediate")
        assert "annotated it" in workspace.approve([task.frame], by=name).problems[0].cause
    answer(workspace, next_task(workspace), decision=Decision.REJECT, comment="both are wrong")
    answer(workspace, rework := task_of(workspace, task.frame), square(left=15))
    assert (holder(workspace, rework), rework.base) == ("annotator1", A)
    review = next_task(workspace)
    assert (holder(workspace, review), review.second) == ("reviewer1", None)


def test_each_reader_can_amend_without_disturbing_the_other(workspace):
    answer(workspace, first := next_task(workspace), square(left=1))
    second = next_task(workspace)
    answer(workspace, first, square(left=2))
    assert open_tasks(workspace)[0].assignment == second.assignment
    answer(workspace, second, square(left=3))
    early = next_task(workspace)
    answer(workspace, first, A)
    answer(workspace, second, B)
    assert answer(workspace, early, early.second, Decision.APPROVE).outcome == "set_aside"
    review = next_task(workspace)
    assert (review.base, review.second) == (A, B)
    answer(workspace, review, decision=Decision.APPROVE)
    assert answer(workspace, second, A).outcome == "set_aside"
    (pair,) = workspace.agreement().pairs
    assert pair.agreement.mean.dice.value == pytest.approx(11 / 21)


def test_no_frame_is_stranded_without_a_second_reader(workspace, cli):
    answer(workspace, task := next_task(workspace), A)
    assert workspace.assign(to="reviewer1").awaited == [Awaited(("annotator2",), 1)]
    assert "second reading by annotator2: 1 frame" in cli("status", "-w", workspace.root).out
    workspace.assign()
    workspace.remove_person("annotator2")
    assert workspace.status().awaited == [Awaited((), 1)]
    said = cli("review", "assign", "-w", workspace.root).out
    assert "1 frame went to review with no second reading" in said
    assert task_of(workspace, task.frame).tier is Tier.INTERMEDIATE


def test_nothing_is_propagated_from_a_first_reading(workspace, tmp_path):
    give_side(workspace, tmp_path, "train")
    answer(workspace, task := next_task(workspace), A)
    assert "second reading" in workspace.propagate([task.frame]).problems[0].cause


def test_a_frame_that_the_auditor_settled_does_not_say_so_in_a_calibration(workspace):
    use_protocol(workspace, settle_after=1)
    answer(workspace, next_task(workspace), A)
    answer(workspace, next_task(workspace), decision=Decision.REJECT, comment="wider")
    answer(workspace, next_task(workspace), decision=Decision.APPROVE)
    task = next_task(workspace, calibration=True)
    assert (holder(workspace, task), task.settling, task.remarks) == ("annotator2", False, ())


def test_the_only_reviewer_is_not_spent_on_a_second_reading(workspace):
    workspace.remove_person("annotator2")
    answer(workspace, next_task(workspace), A)
    workspace.add_person("reviewer1", "annotator")
    assert next_task(workspace).tier is Tier.INTERMEDIATE


def test_nor_is_the_only_reviewer_while_the_team_has_no_auditor_yet(workspace):
    for name in ("annotator2", "auditor1"):
        workspace.remove_person(name)
    answer(workspace, next_task(workspace), A)
    workspace.add_person("reviewer1", "annotator")
    assert next_task(workspace).tier is Tier.INTERMEDIATE


def test_the_hours_left_include_second_readings(tmp_path):
    workspace = team_workspace(tmp_path, patients="a", frames=4)
    workspace.assign(count=1)
    for decision, seconds in ((None, 100), (Decision.APPROVE, 10), (Decision.APPROVE, 1)):
        answer(workspace, next_task(workspace, new_frames=False), A, decision, seconds=seconds)
    use_protocol(workspace, read_twice=1)
    workspace.assign(count=2)
    workspace.add_person("annotator2", "annotator")
    answer(workspace, open_tasks(workspace)[0], A, seconds=100)
    found = workspace.status()
    assert found.hours_left * 3600 == pytest.approx(111 + 211)
    assert found.hours_left_in_all * 3600 == pytest.approx(111 + 211 + 211)


def test_the_researcher_can_do_without_a_slow_second_reader(workspace):
    answer(workspace, first := next_task(workspace), A)
    second = next_task(workspace)
    assert workspace.assign([first.frame], to="reviewer1").read_once == [first.frame]
    assert answer(workspace, second, B).outcome == "set_aside"


def test_a_calibration_round_changes_nothing(approved, tmp_path):
    before, release = approved.frames(), approved.export(tmp_path / "before", split="none")
    one, other = approved.assign(calibration=True, count=3).handouts
    assert one.frames == other.frames
    assert len({frame.patient for frame in before if frame.id in one.frames}) == 3
    assert approved.assign(calibration=True, count=3).handouts == []
    assert approved.remove_person("annotator2") == 3

    pack = approved.pack("annotator1")
    for file in files(pack):
        assert without_ids(file)["shapes"] == []
        fill_in(file, drawing=A)
    assert approved.import_annotations(pack.folder, by="annotator1").taken == 3
    assert approved.import_annotations(pack.folder, by="annotator1").known == 3
    assert approved.frames() == before
    again = approved.export(tmp_path / "after", split="none")
    manifests = [(one.folder / "manifest.csv").read_text() for one in (release, again)]
    assert manifests[0] == manifests[1]
    assert approved.status().tiers[Tier.ANNOTATOR].done == 0
    assert approved.agreement().calibration[0].agreement.frames == 3

    (rest,) = approved.assign(calibration=True).handouts
    assert {*rest.frames} == {frame.id for frame in before} - {*one.frames}
    assert "has seen it" in approved.assign(one.frames[:1], calibration=True).problems[0].cause


def test_a_calibration_answer_from_aside_is_only_ever_a_reading(approved):
    task, before = (
        next_task(approved, to="annotator1", calibration=True, count=1),
        approved.frames(),
    )
    with open_desk(approved) as desk:
        receive(desk, Answer(task.assignment, "labelme", A, doubt="it was made afresh"))
        receive(desk, Answer(task.assignment, "labelme", B, doubt="a colleague's", writer=2))
    own, foreign = approved.aside()
    with pytest.raises(ReviewError, match="dismiss it"):
        approved.resolve(foreign.id, take=True)
    approved.resolve(own.id, take=True)
    assert (approved.frames(), open_tasks(approved)) == (before, [])
    assert approved.agreement().calibration[0].agreement.frames == 1


def test_mixed_in_frames_look_like_the_others_and_were_never_seen(approved, tmp_path):
    data = write_dataset(tmp_path / "new", {"b": "train"}, frames=22)
    approved.ingest(data / "images", patients=data / "patients.csv")
    known = {frame.source: frame.id for frame in approved.frames(state="approved")}
    carried_from = next(frame for frame in approved.frames() if frame.source == "b_0.png")
    new = [frame.id for frame in approved.frames(state="unlabelled")]
    attach(approved, [Proposal(new[0], (), source_revision_id=carried_from.revision)])
    use_protocol(approved, mix_in=0.2, batch=12)

    pack = approved.pack("annotator1")
    mixed = set(pack.frames) & set(known.values())
    assert len(pack.frames) == 12 and 1 <= len(mixed) <= 5
    assert known["b_1.png"] in mixed and known["b_0.png"] not in mixed
    bare = [without_ids(file) for file in files(pack) if new[0] not in file.name]
    assert all(content == bare[0] for content in bare)
    for task in open_tasks(approved):
        answer(approved, task, A)
    assert len(approved.frames(state="approved")) == len(known)
    assert not mixed & set(approved.pack("annotator1").frames)


def test_an_excluded_patient_s_frames_leave_the_queues_and_work_is_kept(tmp_path):
    workspace = team_workspace(tmp_path, patients="ab", frames=1)
    workspace.assign()
    gone, stays = open_tasks(workspace)
    give_side(workspace, tmp_path, "excluded")
    assert workspace.assign().excluded == [gone.frame]
    assert open_tasks(workspace) == [stays]
    assert "excluded" in workspace.assign([gone.frame]).problems[0].cause
    answer(workspace, gone, A)
    workspace.resolve(workspace.aside()[0].id, take=True)
    assert "Glissonean pedicle" in [entry.detail for entry in workspace.log(gone.frame).entries]
