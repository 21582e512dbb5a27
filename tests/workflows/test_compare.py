import csv
import shutil

import cv2
import numpy as np
import pytest
from sqlalchemy import update

from lapdata import Workspace
from lapdata.domain.errors import InputError, SplitError, UsageError, WeightsError
from lapdata.domain.progress import no_progress
from lapdata.store.tables import patients
from lapdata.workflows.learning.runs import find_run
from lapdata.workflows.scoring import compare_entrants
from lapdata.workflows.scoring.comparison_tables import as_markdown
from tests.models.drawn import add_tiny_recipe, one_thread  # noqa: F401
from tests.workspaces import approved_workspace

SIDES = {"a": "train", "b": "train", "c": "val"} | dict.fromkeys("defghi", "test")


def add_recipe(workspace, name, text):
    (workspace.root / "models" / f"{name}.toml").write_text(f'extends = "tiny"\n{text}\n')


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    workspace = add_tiny_recipe(approved_workspace(folder, SIDES), "rate = 0.02")
    add_recipe(workspace, "plain", "network.attention = false")
    workspace.export(workspace.root / "export")
    shutil.copytree(workspace.root / "export/test/masks", workspace.root / "exact")
    for file in shutil.copytree(workspace.root / "exact", workspace.root / "shifted").iterdir():
        cv2.imwrite(str(file), np.roll(cv2.imread(str(file), 0), 2, axis=1))
    return workspace.root


@pytest.fixture
def workspace(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path, dirs_exist_ok=True))
    monkeypatch.setattr("lapdata.workflows.scoring.compare._MOST_TIMINGS", 1)
    return Workspace.open(tmp_path)


@pytest.mark.slow
def test_recipes_runs_and_masks_in_one_table_with_evaluates_scores(workspace, cli):
    workspace.train("tiny", epochs=8, name="first")
    shown = cli("compare", "shifted", "plain", "first", "--epochs=2", "--split=test", "--out=table")
    assert find_run(workspace, None).name == "first"
    markdown = (workspace.root / "table/comparison.md").read_text()
    assert markdown in shown.out and "tuning" not in markdown
    for words in "12 frames of 6 patients", "unequal budgets", "in torch", "t-IoU", "(the truth)":
        assert words in markdown
    with (workspace.root / "table/comparison.csv").open() as file:
        rows = {r["model"]: r for r in csv.DictReader(file) if r["class_name"] == "mean of classes"}
    assert list(rows) == ["shifted", "plain", "first"]
    for name, source in ("shifted", {"predictions": "shifted"}), ("first", {"run": "first"}):
        mean = workspace.evaluate(split="test", **source).summary.mean
        columns = [float(rows[name][key]) for key in ("dice", "dice_low", "dice_high", "hd95")]
        dice, hd95 = mean.pooled["dice"], mean.per_frame["hd95"]
        assert columns == pytest.approx([dice.value, *dice.interval, hd95.value])
    gain = float(rows["first"]["dice"]) - float(rows["shifted"]["dice"])
    assert float(rows["first"]["dice_difference"]) == pytest.approx(gain)
    assert int(rows["plain"]["parameters"]) < int(rows["first"]["parameters"])
    assert (rows["plain"]["epochs"], rows["shifted"]["parameters"]) == ("2.0", "")


@pytest.mark.slow
def test_a_rerun_keeps_finished_runs_but_never_a_stale_one(workspace, caplog):
    def stop(status):
        if status.run.startswith("plain"):
            raise KeyboardInterrupt

    def trained(**options):
        seen = []
        result = workspace.compare(["tiny", "plain"], watch=seen.append, **options)
        return result, sorted({status.run.split("-")[0] for status in seen})

    with pytest.raises(KeyboardInterrupt):
        workspace.compare(["tiny", "plain"], epochs=1, watch=stop)
    result, names = trained(epochs=1)
    assert names == ["plain"] and result.tuning and not result.notes
    assert find_run(workspace, None).recipe == "plain" and "run of a comparison" in caplog.text
    assert result.models[1].difference.mean["dice"].interval is None
    assert "no intervals" in as_markdown(result) and "(tuning scores)" in as_markdown(result)
    add_recipe(workspace, "plain", "network.multiscale = false")
    assert trained(epochs=1)[1] == ["plain"]
    assert trained(epochs=2)[1] == ["plain", "tiny"]


@pytest.mark.parametrize(
    ("last", "text", "error", "words"),
    [
        ("plian", "", UsageError, 'did you mean "plain"'),
        ("tiny", "", UsageError, "twice"),
        ("last", "network.atention = false", InputError, "atention"),
        ("last", 'network.backbone = "resnet19"', UsageError, "resnet19"),
        ("last", "network.pretrained = true", WeightsError, "is missing"),
    ],
)
def test_a_mistake_in_the_last_model_stops_all_training(workspace, last, text, error, words):
    add_recipe(workspace, "last", text)
    settings = workspace.root / "lapdata.toml"
    settings.write_text('offline = "."\n' + settings.read_text())
    (workspace.root / "weights").mkdir()
    with pytest.raises(error, match=words):
        Workspace.open().compare(["tiny", last], epochs=1)
    assert not workspace.runs()


def test_a_recipe_needs_a_budget(workspace):
    with pytest.raises(UsageError, match="--minutes or --epochs"):
        workspace.compare(["tiny", "plain"])


def test_a_missing_mask_is_not_forgiven(workspace):
    next((workspace.root / "shifted").iterdir()).unlink()
    with pytest.raises(InputError, match=r"shifted: frame .* every frame's mask"):
        workspace.compare(["tiny", "shifted"], epochs=1, split="test")
    assert not workspace.runs()


def test_a_recipe_that_fails_leaves_the_others_their_table(workspace, monkeypatch, cli):
    def diverge(*_, **__):
        raise InputError("the loss is no longer a number")

    monkeypatch.setattr(compare_entrants, "train", diverge)
    options = "--epochs=1", "--split=test", "--json"
    result = cli("compare", "shifted", "tiny", "exact", *options, status=1).json
    assert [problem["source"] for problem in result["problems"]] == ["tiny"]
    assert [model["name"] for model in result["models"]] == ["shifted", "exact"]
    difference = result["models"][1]["difference"]
    assert difference["ahead"] == 6 and difference["mean"]["dice"]["interval"][0] > 0


def test_one_runs_merge_holds_for_all_and_its_patients_are_refused(workspace):
    workspace.train("tiny", epochs=1, name="merged", merge=["1,2"])
    result = workspace.compare(["exact", "merged"], split="test")
    assert [len(model.summary.classes) for model in result.models] == [1, 1]
    assert result.models[0].summary.mean.pooled["dice"].value == 1
    assert any("merged for all" in note for note in result.notes)
    with workspace.writing() as connection:
        connection.execute(update(patients).where(patients.c.side == "train").values(side="test"))
    with pytest.raises(SplitError, match="fitted"):
        workspace.compare(["exact", "merged"], split="test")


def test_a_runs_name_changes_with_its_val_frames_and_pictures_but_not_with_test(workspace):
    def name():
        terms = compare_entrants.Terms(None, 1, 0, (), "cpu")
        return compare_entrants.plan_runs(workspace, ["tiny"], terms, no_progress)["tiny"]

    first = name()
    workspace.hold([workspace.frames(split="test")[0].id])
    assert name() == first
    workspace.hold([workspace.frames(split="val")[0].id])
    assert (second := name()) != first
    workspace.blackout(centre="", add=["0,0,20,20"])
    assert name() not in (first, second)
