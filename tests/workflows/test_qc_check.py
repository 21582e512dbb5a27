"""`qc check` on drawn frames, with an encoder that goes by colour."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from sqlalchemy import insert, select, update

from lapdata import Workspace
from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.findings import NOTABLE
from lapdata.domain.review import Channel
from lapdata.domain.shapes import Annotation, Shape
from lapdata.models import out_of_fold
from lapdata.models.encoder import CHANNELS
from lapdata.models.patch_head import GRID, LabelledPatches, fit_head
from lapdata.models.witnesses import Witness, second_opinion
from lapdata.store import tables
from lapdata.workflows.quality import qc_model, qc_rules
from lapdata.workflows.quality.qc_check import summarise_findings
from lapdata.workflows.review.answers import Answer, receive
from lapdata.workflows.review.desk import open_desk
from lapdata.workflows.review.proposals import Proposal, attach
from lapdata.workflows.review.queues import open_tasks
from tests.browsing import ids_of
from tests.stand_in_encoder import stand_in_encoder  # noqa: F401
from tests.workspaces import (
    answer,
    approved_workspace,
    drawn_still,
    square,
    task_of,
    team_workspace,
    write_dataset,
)

BOW_TIE = Annotation((Shape(1, "polygon", ((10, 10), (30, 30), (30, 10), (10, 30))),))
SIDES = dict.fromkeys("abcd", "train") | {"e": "val", "f": "test", "g": "external"}


def planted_workspace(folder, sides=SIDES, frames=4):
    """a_1 lacks class 1, b_1 has its classes swapped, and in c_1 class 1 lies too far right."""
    data = write_dataset(folder / "data", sides, frames, (192, 128))
    changes = {
        "a": lambda mask: mask * (mask != 1),
        "b": lambda mask: np.uint8([0, 2, 1])[mask],
        "c": lambda mask: np.maximum(np.roll(mask == 1, 14, 1), mask * (mask != 1)),
    }
    for patient in sides:
        if change := changes.get({"e": "a", "f": "b", "g": "c"}.get(patient, patient)):
            path = str(data / "masks" / f"{patient}_1.png")
            cv2.imwrite(path, change(cv2.imread(path, 0)))
    rows = [f"{p}_{n}.png,{p},{side}" for p, side in sides.items() for n in range(frames)]
    (data / "patients.csv").write_text("\n".join(["file,patient,split", *rows]))
    workspace = Workspace.init(folder / "workspace")
    workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    return workspace


def dump(workspace):
    review = tables.frames.c["id", "state", "round", "revision_id", "review"]
    history = [[tables.revisions], [tables.verdicts], [tables.assignments], [tables.events]]
    with workspace.reading() as connection:
        return [connection.execute(select(*columns)).all() for columns in (review, *history)]


@pytest.mark.slow
def test_the_model_finds_and_names_errors_of_training_patients(tmp_path, stand_in_encoder, cli):  # noqa: F811
    workspace = planted_workspace(tmp_path)
    ids, before = ids_of(workspace), dump(workspace)
    names, first = {frame: name for name, frame in ids.items()}, {}
    result = cli("qc", "check", "--json", "-w", workspace.root)
    for finding in result.json:
        first.setdefault(names[finding["frame"]], finding)
    assert {name: first[name]["rule"] for name in list(first)[:3]} == {
        "a_1": "missing_mask",
        "b_1": "swapped_mask",
        "c_1": "shifted_mask",
    }
    assert workspace.classes().name_of(1) in first["a_1"]["message"]
    assert "to the left" in first["c_1"]["message"]
    assert len(first) >= 16 / 3 and not any(name[0] in "efg" for name in first)
    for finding in result.json:
        assert finding["message"].startswith("Weak") == (finding["suspicion"] < NOTABLE)
    assert len(stand_in_encoder) == 16 and "12 frames outside the training side" in result.err
    assert dump(workspace) == before

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(qc_model, "Judge", None)
        patch.setattr(qc_rules, "_check", None)
        assert cli("qc", "check", "--json", "-w", workspace.root).json == result.json
    assert ids["a_1"] in cli("qc", "check", "-w", workspace.root).out
    assert not workspace.check(model=False).findings
    summary = summarise_findings(workspace)
    assert (summary.annotated, summary.checked_by_rules, summary.checked_by_model) == (28, 28, 16)
    assert summary.by_rule["missing_mask"] == 1 and summary.by_state == {
        "approved": summary.suspect
    }

    with workspace.writing() as connection:
        held_out = update(tables.patients).where(tables.patients.c.name == "a")
        connection.execute(held_out.values(side="test"))
    workspace.hold([ids["b_1"]])
    suspects = {finding.frame for finding in summarise_findings(workspace).worst}
    assert suspects & {ids["a_1"], ids["b_1"], ids["c_1"]} == {ids["c_1"]}


def test_no_head_judges_a_patient_that_it_was_fitted_on(monkeypatch):
    monkeypatch.setattr(out_of_fold, "fit_head", set)
    groups = [number % 7 for number in range(30)]
    folds = out_of_fold.OutOfFold(groups, groups)
    for group in range(7):
        assert group not in folds.head_for(group) and len(folds.head_for(group)) >= 5


def test_linked_patients_count_as_one(tmp_path):
    workspace = approved_workspace(tmp_path, dict.fromkeys("abc", "train"))
    with workspace.writing() as connection:
        link = {"first_id": 1, "second_id": 2, "reason": "the same footage"}
        connection.execute(insert(tables.patient_links), link)
    assert "this workspace gives 2" in workspace.check().not_checked[0]


@pytest.mark.slow
def test_it_fixes_the_split_and_reads_frames_beyond_the_sample(
    tmp_path,
    stand_in_encoder,  # noqa: F811
    monkeypatch,
):
    monkeypatch.setattr(qc_model, "_MOST_FITTED", 5)
    workspace = planted_workspace(tmp_path, dict.fromkeys("abcdef", ""), frames=2)
    result = workspace.check()
    sides = {frame.id: frame.split for frame in workspace.frames()}
    assert set(sides.values()) == {"train", "val", "test"}
    assert {sides[finding.frame] for finding in result.findings} == {"train"}
    assert len(stand_in_encoder) == result.by_model == list(sides.values()).count("train") > 6
    assert len(list((workspace.root / "cache").rglob("*.safetensors"))) == 6


def test_a_large_workspace_is_not_learnt_from_its_first_patients_alone():
    blocks = [qc_rules.Block([SimpleNamespace(patient_id=p)] * 24, (p,)) for p in range(1000)]
    chosen = [block.group[0] for block in qc_model._sample(blocks)]
    assert len(chosen) == 25 and {patient // 334 for patient in chosen} == {0, 1, 2}


def test_too_few_patients_leave_the_split_open(tmp_path):
    workspace = approved_workspace(tmp_path, dict.fromkeys("abc", ""))
    result = workspace.check()
    assert result.frames == 6 and not result.by_model and "patients" in result.not_checked[0]
    assert {frame.split for frame in workspace.frames()} == {None}


def test_without_weights_the_rules_still_run(tmp_path, cli):
    workspace = approved_workspace(tmp_path, SIDES, frames=1)
    (workspace.root / "lapdata.toml").write_text('offline = "nowhere"\nscreen = false')
    (workspace.root / "qc").mkdir()
    (workspace.root / "qc/rules.toml").write_text("dark_level = 255")
    result = cli("qc", "check", "--json", "-w", workspace.root)
    assert [finding["rule"] for finding in result.json] == ["dark_frame"] * 7
    assert "No model looked" in result.err and "lapdata fetch" in result.err


@pytest.fixture
def team(tmp_path):
    workspace = team_workspace(tmp_path, "abc", frames=1)
    workspace.assign()
    return workspace


def test_reviewers_get_findings_unasked_and_the_worst_first(team, tmp_path):
    *clean, crossed = (task.frame for task in open_tasks(team))
    for frame in clean:
        answer(team, task_of(team, frame), square())
    answer(team, task_of(team, crossed), BOW_TIE)
    assert team.assign(count=1).handouts[0].frames == [crossed]
    team.assign()
    pack = team.pack("reviewer1", tmp_path / "pack")
    assert pack.frames == [crossed, *clean]
    notes = ["crosses itself" in file.read_text() for file in sorted(pack.folder.glob("*.json"))]
    assert notes == [True, False, False]


def test_a_newer_revision_makes_findings_stale(team):
    frame = open_tasks(team)[0].frame
    answer(team, task_of(team, frame), BOW_TIE)
    assert [finding.rule for finding in team.check().findings] == ["self_crossing"]
    team.reject([frame], by="reviewer1", comment="redraw")
    answer(team, task_of(team, frame), square())
    assert not summarise_findings(team).suspect and not team.check().findings


def test_a_proposal_passed_on_unread(team):
    with team.writing() as connection:
        connection.execute(update(tables.patients).values(side="train"))
    frames = [task.frame for task in open_tasks(team)]
    attach(team, [Proposal(frame, square().shapes) for frame in frames])
    work = zip(frames, (square(), square(), square(side=30)), (1.2, 40, 1.2), strict=True)
    for frame, drawn, seconds in work:
        task = task_of(team, frame)
        given = Answer(task.assignment, Channel.LABEL_STUDIO, drawn, seconds=seconds)
        with open_desk(team) as desk:
            receive(desk, replace(given, proposal=task.proposal.id))
    (finding,) = team.check(model=False).findings
    assert (finding.frame, finding.rule) == (frames[0], "hasty_proposal")


def test_a_new_neighbour_has_a_frame_checked_again(tmp_path):
    workspace = team_workspace(tmp_path, "a", frames=3)
    workspace.assign()
    before, middle, after = open_tasks(workspace)
    answer(workspace, before, square())
    answer(workspace, middle, Annotation())
    assert not workspace.check().findings
    answer(workspace, after, square())
    workspace.assign()
    assert summarise_findings(workspace).by_rule == {"empty_between": 1}
    (workspace.root / "qc").mkdir()
    (workspace.root / "qc/rules.toml").write_text("neighbour_s = 0.5")
    assert not workspace.check().findings


def test_a_workspaces_own_thresholds(team):
    answer(team, open_tasks(team)[0], BOW_TIE)
    own = team.root / "qc/rules.toml"
    own.parent.mkdir()
    own.write_text('off = ["self_crossing"]')
    assert not team.check().findings
    own.write_text("speck_aera = 1")
    with pytest.raises(InputError, match=r"rules\.toml: speck_aera"):
        team.check()
    (team.root / "lapdata.toml").write_text('protocol = "rules"')
    with pytest.raises(UsageError, match=r"has no rules\.toml"):
        Workspace.open(team.root).protocol()


def test_a_lost_picture_is_named_and_tried_again(team, cli):
    first, second, _ = open_tasks(team)
    answer(team, first, square())
    answer(team, second, BOW_TIE)
    content = first.image.read_bytes()
    first.image.unlink()
    for _ in range(2):
        result = cli("qc", "check", "-w", team.root, status=1)
        assert first.image.name in result.err and second.frame in result.out
    first.image.write_bytes(content)
    cli("qc", "check", "-w", team.root)


def test_a_mistake_in_all_of_a_patients_frames_does_not_vouch_for_itself():
    def frame(name, wrong=False):
        mask = drawn_still(name, GRID)[1]
        noise = np.random.default_rng(ord(name[0])).normal(size=(*mask.shape, CHANNELS))
        patches = (noise + 20 * np.eye(3, CHANNELS)[mask]).astype(np.float32)
        labels = np.uint8([0, 2, 1])[mask] if wrong else mask
        return LabelledPatches.of(lambda: patches, labels, frozenset({1, 2}), 3), mask

    head = fit_head([frame(name)[0] for name in "abcd"])
    frames = [frame(f"e{number}", wrong=True) for number in range(4)]
    first, *others = (Witness.of(patches, head) for patches, _ in frames)
    assert np.mean(second_opinion(first, others, GRID).argmax(0) == frames[0][1]) > 0.98


@pytest.mark.slow
def test_a_damaged_picture_is_named_without_learning_all_again(tmp_path, stand_in_encoder):  # noqa: F811
    workspace = planted_workspace(tmp_path, dict.fromkeys("abcd", "train"), frames=2)
    workspace.split(fix=True)
    first, second, *_ = workspace.frames()
    shutil.copy(second.image, first.image)
    assert [problem.source for problem in workspace.check().problems] == [first.image]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(qc_model, "Judge", None)
        assert [problem.source for problem in workspace.check().problems] == [first.image]
    workspace.verify(repair=True)
    assert not workspace.check().problems
    assert summarise_findings(workspace).checked_by_model == 8
