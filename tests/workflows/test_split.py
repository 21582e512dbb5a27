"""Showing, setting and remaking the split."""

import json
from collections import Counter

import cv2
import numpy as np
import pytest
from sqlalchemy import update

from lapdata import Workspace
from lapdata.domain.errors import SplitError, UsageError
from lapdata.splits.plan import parse_ratios
from lapdata.store.tables import frames
from lapdata.workflows.learning.examples import approved_examples
from lapdata.workflows.learning.runs import begin_run
from lapdata.workflows.splits.splitting import fix_split
from tests.workspaces import approved_workspace, write_dataset


def take(workspace, folder, described):
    """Import a frame for each patient. `described` gives each one's "centre,procedure"."""
    data = write_dataset(folder, dict.fromkeys(described, ""), frames=1)
    rows = [f"{name}_0.png,{name},{more}" for name, more in described.items()]
    (data / "patients.csv").write_text("\n".join(["file,patient,centre,procedure", *rows]))
    result = workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    assert not result.problems


def sides(workspace):
    return {patient.name: patient.split for patient in workspace.patients()}


def sizes(summary):
    return {side: len(found.patients) for side, found in summary.sides.items()}


@pytest.fixture
def workspace(tmp_path):
    """Ten patients in each of two centres, and two procedures in each."""
    workspace = Workspace.init(tmp_path / "workspace")
    described = {f"case{n}": f"{'North' if n < 10 else 'South'},kind{n % 2}" for n in range(20)}
    take(workspace, tmp_path / "data", described)
    return workspace


@pytest.mark.parametrize(
    "typed", ["70/10/20", "0.7,0.1,0.2", "7:1:2", "70% 10% 20%", "0,7/0,1/0,2", (14, 2, 4)]
)
def test_ratios_as_people_type_them(typed):
    assert parse_ratios(typed) == (0.7, 0.1, 0.2)


@pytest.mark.parametrize("typed", ["80/20", "0/50/50", "a/b/c", "70/-10/40", "nan/1/1", ""])
def test_doubtful_ratios_are_refused(typed):
    with pytest.raises(UsageError, match="three numbers"):
        parse_ratios(typed)


def test_what_is_shown_is_not_fixed_and_is_what_gets_fixed(workspace):
    shown = workspace.split(ratios="60/20/20", seed=3)
    assert sizes(shown) == {"train": 12, "val": 4, "test": 4}
    assert not shown.fixed and set(sides(workspace).values()) == {None}
    fix_split(workspace)
    fixed = workspace.split()
    assert fixed.fixed and (fixed.sides, fixed.folds) == (shown.sides, shown.folds)
    for side in fixed.sides.values():
        assert len(set(side.centres.values())) == len(set(side.procedures.values())) == 1


def test_a_side_can_be_left_out(tmp_path):
    workspace = approved_workspace(tmp_path, dict.fromkeys("ab", ""), frames=1)
    assert "at least 3 patients" in workspace.split().notes[0]
    assert sizes(workspace.split(ratios="80/20/0", fix=True)) == {"train": 1, "val": 1}


def test_an_external_centre_is_held_out_whole_with_its_later_patients(workspace, tmp_path):
    with pytest.raises(UsageError, match='did you mean "South"'):
        workspace.split(external="soth")
    found = workspace.split(external="south", fix=True)
    assert sizes(found) == {"train": 7, "val": 1, "test": 2, "external": 10}
    take(workspace, tmp_path / "more", {"late": "SOUTH,", "other": "West,"})
    workspace.split(external=["South", "West"])
    assert (sides(workspace)["late"], sides(workspace)["other"]) == ("external", "external")


@pytest.mark.parametrize(
    "change", [{"ratios": "1/1/1"}, {"seed": 1}, {"external": "North"}, {"published": "dsad"}]
)
def test_a_fixed_split_cannot_be_set(workspace, change):
    before = workspace.split(fix=True)
    with pytest.raises(SplitError, match="--anew"):
        workspace.split(**change)
    assert workspace.split() == before


def test_a_published_split(tmp_path):
    names = ["surgery01", "surgery02", "surgery03", "surgery21", "own"]
    workspace = approved_workspace(tmp_path, dict.fromkeys(names, ""), frames=1)
    assert "by the ratios: 1" in workspace.split(published="DSAD", fix=True).notes[-1]
    assert [sides(workspace)[name] for name in names] == ["train", "test", "val", "val", "train"]


def test_folds_divide_train_and_val_and_keep_their_patients(workspace, tmp_path):
    first = workspace.split(folds=4, fix=True)
    assert first.folds.keys() == {*first.sides["train"].patients, *first.sides["val"].patients}
    assert Counter(first.folds.values()) == dict.fromkeys(range(4), 4)
    take(workspace, tmp_path / "more", {f"late{n}": "North," for n in range(5)})
    later = workspace.split()
    assert later.folds.items() > first.folds.items()
    halves = workspace.split(folds=2)
    assert set(halves.folds.values()) == {0, 1} and halves.sides == later.sides


def test_a_rare_class_is_spread_or_else_named(tmp_path):
    data = write_dataset(tmp_path / "data", {f"case{n}": "" for n in range(12)}, frames=1)
    for number in range(12):
        mask = np.zeros((64, 96), np.uint8)
        mask[:9], mask[20:29] = number < 3, 2 * (number in (5, 6))
        cv2.imwrite(str(data / f"masks/case{number}_0.png"), mask)
    workspace = Workspace.init(tmp_path / "workspace")
    workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    found = workspace.split()
    common, rare = (item.name for item in list(workspace.classes())[1:3])
    assert [side.classes[common] for side in found.sides.values()] == [1, 1, 1]
    assert found.notes == [
        f'"{rare}" is in no frame of val: 2 unlinked patients show it, '
        "so it cannot be on every side."
    ]


def test_a_new_split_first_says_what_it_spoils(tmp_path):
    given = {"surgery1": "test", "surgery2": "train", "surgery3": "val", "surgery4": "excluded"}
    workspace = approved_workspace(tmp_path, given, frames=1)
    release = workspace.export().release
    begin_run(workspace, "first", "amay-net", 0, approved_examples(workspace, ["train"]), [])
    begin_run(workspace, "harmless", "amay-net", 0, [], approved_examples(workspace, ["val"]))
    frame = {one.split: one.id for one in workspace.frames()}
    with workspace.writing() as connection:
        chosen = update(frames).where(frames.c.id == frame["train"])
        connection.execute(chosen, {"chosen_by": "model"})

    preview = workspace.split(published="dsad", anew=True)
    spoiled = preview.spoiled
    assert (spoiled.moved, spoiled.runs, spoiled.releases) == (2, ["first"], [release])
    assert (spoiled.biased, spoiled.exposed) == ([frame["train"]], [frame["test"]])
    assert sides(workspace) == given and workspace.split().plan.published is None
    with pytest.raises(UsageError, match="not the code"):
        workspace.split(seed=1, anew=True, confirm=preview.code)
    begin_run(workspace, "unseen", "amay-net", 0, approved_examples(workspace, ["train"]), [])
    with pytest.raises(UsageError, match="not the code"):
        workspace.split(published="dsad", anew=True, confirm=preview.code)
    assert sides(workspace) == given

    code = workspace.split(published="dsad", anew=True).code
    made = workspace.split(published="dsad", anew=True, confirm=code)
    assert made.spoiled.runs == ["first", "unseen"]
    assert sides(workspace) == given | {"surgery1": "train", "surgery2": "test"}


def test_the_command(workspace, cli):
    shown = cli("split", "--external", "north", "-w", workspace.root)
    assert "patients from North" in shown.out and "not fixed" in shown.out
    assert json.loads(cli("split", "--fix", "--json", "-w", workspace.root).out)["fixed"]
    preview = cli("split", "--anew", "--external", "none", "-w", workspace.root)
    assert "Nothing has been changed" in preview.out and "external" in sides(workspace).values()
    confirm = preview.out.split()[-2:]
    cli("split", "--anew", "--external", "none", *confirm, "-w", workspace.root)
    assert "external" not in sides(workspace).values()


def test_a_plan_that_cannot_be_met_gives_nobody_a_side(workspace, tmp_path):
    take(workspace, tmp_path / "more", {"lone": "West,"})
    assert "at least 3 patients" in workspace.split(external=["North", "South"]).notes[0]
    assert "external" not in workspace.split(external="none", fix=True).sides


def test_a_settled_split_is_not_worked_out_again_until_something_is_new(
    workspace, tmp_path, monkeypatch
):
    fix_split(workspace)
    with monkeypatch.context() as patch:
        patch.delattr("lapdata.workflows.splits.splitting.give_sides")
        fix_split(workspace)
    take(workspace, tmp_path / "more", {"late": "North,"})
    workspace.report()  # It compares the new frames, and gives no side.
    fix_split(workspace)
    assert sides(workspace)["late"]
