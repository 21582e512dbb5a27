import csv
import shutil

import cv2
import numpy as np
import pytest
from sqlalchemy import select, update

import lapdata
from lapdata import Workspace
from lapdata.domain.errors import InputError, SplitError, UsageError
from lapdata.domain.review import Channel
from lapdata.store.tables import frames, patients, proposals, revisions
from lapdata.workflows.learning.examples import approved_examples
from lapdata.workflows.review.desk import Origin, open_desk
from lapdata.workflows.scoring.browse_relabel import MODEL_INFLUENCE
from tests.workspaces import square, write_dataset

RECIPE = """
network = { architecture = "amay-net", backbone = "test_resnet", channels = 16, pretrained = false }
training = { width = 96, batch = 4, rate = 0.02 }
"""
SIDES = {"a": "train", "b": "val", "c": "test", "d": "test", "e": "test"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    import torch

    folder = tmp_path_factory.mktemp("evaluate")
    data = write_dataset(folder / "data", SIDES, frames=3)
    (folder / "classes.txt").write_text("background\ndisc\nbox\n")
    workspace = Workspace.init(folder / "workspace", classes=folder / "classes.txt")
    workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    (workspace.root / "models").mkdir(exist_ok=True)
    (workspace.root / "models/tiny.toml").write_text(RECIPE)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    workspace.train("tiny", epochs=1, name="merged", merge=["disc,box"], device="cpu")
    workspace.train("tiny", epochs=30, name="first", device="cpu")
    yield workspace.root
    torch.set_num_threads(threads)


@pytest.fixture
def workspace(original, tmp_path):
    return Workspace.open(shutil.copytree(original, tmp_path, dirs_exist_ok=True))


@pytest.fixture
def masks(workspace):
    """Another tool's masks for the test side: the truth, two pixels to the right."""
    workspace.export(workspace.root / "export")
    folder = shutil.copytree(workspace.root / "export/test/masks", workspace.root / "theirs")
    for file in folder.iterdir():
        cv2.imwrite(str(file), np.roll(cv2.imread(str(file), 0), 2, axis=1))
    return folder


def change(workspace, statement):
    with workspace.writing() as connection:
        connection.execute(statement)


def test_a_run_scores_as_its_own_masks_and_probabilities_do(workspace, masks):
    from lapdata.models.predictor import Predictor

    predictor, confidences, right, errors = (
        Predictor.load(workspace.root / "runs/first"),
        [],
        [],
        [],
    )
    for example in approved_examples(workspace, ["test"]):
        prediction = predictor.predict(cv2.imread(str(example.image))[..., ::-1].copy())
        cv2.imwrite(str(masks / f"{example.frame}.png"), prediction.mask())
        truth, probabilities = cv2.imread(str(example.mask), 0), prediction.probabilities()
        confidences.append(probabilities.max(axis=0))
        right.append(prediction.mask() == truth)
        errors.append(np.abs(probabilities[1] - (truth == 1)).mean())
    result = workspace.evaluate(split="test")
    folders = lapdata.score(masks, workspace.root / "export/test/masks")
    assert (result.run, result.tuning, result.summary.patients) == ("first", False, 3)
    for metric in ("dice", "hd95"):
        assert result.summary.mean.per_frame[metric].value == pytest.approx(
            folders.summary.mean.per_frame[metric].value, rel=1e-3
        )
    assert result.summary.classes[0].per_frame["mae"].mean == pytest.approx(np.mean(errors), 1e-3)
    bins = result.confidence.all_pixels
    for ours, expected in ((bins.confidence, confidences), (bins.accuracy, right)):
        average = np.average(np.nan_to_num(ours), weights=bins.pixels)
        assert average == pytest.approx(np.mean(expected), 1e-3)
    assert sum(result.confidence.foreground.pixels) < sum(bins.pixels) == 9 * 96 * 64
    assert (result.speed.frames, result.speed.frame_size) == (9, (96, 64))


def test_table_tables_and_plots(workspace, cli):
    shown = cli("evaluate", "--out", "scores").out
    for text in (
        '"first" on val (tuning scores)',
        "Under 6 patients give no",
        "t-IoU",
        "ECE",
        "frames/s",
    ):
        assert text in shown
    for plot in ("confusion", "calibration", "patients"):
        assert cv2.imread(f"scores/{plot}.png").std() > 10
    result = cli("evaluate", "--json").json
    with (workspace.root / "scores/summary.csv").open() as file:
        first = next(csv.DictReader(file))
    assert float(first["value"]) == result["summary"]["classes"][0]["pooled"]["dice"]["value"]
    assert (first["low"], result["tuning"]) == ("", True)


def test_another_tools_masks_by_patient_centre_and_tag(workspace, masks, cli):
    change(workspace, update(patients).where(patients.c.name == "c").values(centre="north"))
    smoky = approved_examples(workspace, ["test"])[0].frame
    with workspace.writing() as connection:
        old = connection.execute(select(revisions).where(revisions.c.frame_id == smoky)).one()
        tagged = old._asdict() | {"id": 999, "tags": ["smoke"]}
        connection.execute(revisions.insert(), tagged)
        connection.execute(update(frames).where(frames.c.id == smoky).values(revision_id=999))
    result = cli("evaluate", "--split", "test", "--predictions", masks, "--json").json
    box = result["summary"]["classes"][1]
    assert box["pooled"]["dice"]["value"] == 14 / 16
    assert (box["per_frame"]["hd95"]["mean"], box["per_frame"]["hd95"]["interval"]) == (2, None)
    assert {name: group["frames"] for name, group in result["by_centre"].items()} == {
        "": 6,
        "north": 3,
    }
    assert [group["frames"] for group in result["by_patient"].values()] == [3, 3, 3]
    assert result["by_tag"]["smoke"]["frames"] == 1
    assert result["confusion"]["pixels"][2] == [9 * 12 * 2, 0, 9 * 12 * 14]
    assert (result["confidence"], result["speed"]) == (None, None)
    over_time = result["over_time"]
    assert (over_time["pairs"], over_time["spacing_s"]) == (6, 1)
    assert over_time["classes"][1]["predicted"] == over_time["classes"][1]["truth"]


def test_a_missing_stray_or_resized_mask_is_named(workspace, masks, cli):
    renamed, resized = sorted(masks.iterdir())[:2]
    renamed.rename(masks / "other.png")
    cv2.imwrite(str(resized), np.zeros((32, 48), np.uint8))
    finished = cli("evaluate", "--split", "test", "--predictions", masks, status=1)
    assert "(incomplete): 7 frames" in finished.out
    for cause in (f"{renamed.stem}: has no mask", "other.png: is named after no", "is 48×32"):
        assert cause in finished.err


def test_a_patient_that_the_run_or_its_parent_was_fitted_on_is_refused(workspace):
    def move(name, side):
        change(workspace, update(patients).where(patients.c.name == name).values(side=side))

    move("a", "external")
    move("e", "train")
    workspace.train("tiny", epochs=1, name="child", start_from="first", device="cpu")
    for run in ("first", "child"):
        with pytest.raises(SplitError, match="was fitted on"):
            workspace.evaluate(run=run, split="external")
    move("b", "test")
    assert workspace.evaluate(run="child", split="test").tuning


def test_frames_that_a_model_chose_are_left_out_and_counted(workspace, masks):
    chosen = approved_examples(workspace, ["test"])[0].frame
    change(workspace, update(frames).where(frames.c.id == chosen).values(chosen_by="model"))
    result = workspace.evaluate(split="test", predictions=masks)
    assert (result.summary.frames, result.problems) == (8, [])
    assert result.notes == ["Frames left out because a model chose them: 1."]
    everything = workspace.evaluate(split="test", predictions=masks, include_model_chosen=True)
    assert everything.summary.frames == 9


def test_truth_that_began_as_a_proposal_is_left_out_and_counted(workspace, masks):
    frame = approved_examples(workspace, ["test"])[0].frame
    everything = workspace.classes().foreground_ids
    with open_desk(workspace) as desk:
        new = {"id": 7, "frame_id": frame, "created_at": "", "shapes": []}
        desk.connection.execute(proposals.insert(), new)
        for proposal in (7, None):  # A later correction still rests on the proposal.
            origin = Origin(Channel.LABELME, None, everything, proposal=proposal)
            desk.submit(frame, square(side=20 + (proposal or 0)), origin)
    change(workspace, update(frames).where(frames.c.id == frame).values(state="approved"))
    result = workspace.evaluate(split="test", predictions=masks)
    assert (result.summary.frames, result.problems) == (8, [])
    assert result.notes == ["Frames left out because their truth began as a proposal: 1."]
    kept = workspace.evaluate(split="test", predictions=masks, include_model_chosen=True)
    assert (kept.summary.frames, len(kept.notes)) == (9, 1)


def test_frames_relabelled_beside_a_prediction_are_counted(workspace, masks, cli):
    scored, other = (approved_examples(workspace, [side])[0].frame for side in ("test", "val"))
    with open_desk(workspace) as desk:
        for frame in (scored, scored, other):
            desk.note(frame, MODEL_INFLUENCE, "")
    finished = cli("evaluate", "--split", "test", "--predictions", masks, "--json")
    assert (finished.json["relabelled"], finished.json["summary"]["frames"]) == ([scored], 9)
    assert "beside a prediction, which flatters these scores: 1." in finished.err


def dice_of(result):
    return {item.name: item.pooled["dice"].value for item in result.summary.classes}


@pytest.mark.parametrize(
    ("options", "name"), [({"merge": ["disc,box"]}, "disc+box"), ({"only": ["box"]}, "box")]
)
def test_an_exports_own_masks_are_perfect(workspace, cli, options, name):
    export = workspace.export(workspace.root / "special", **options)
    call = {"split": "test", "predictions": export.folder / "test/masks"}
    assert dice_of(workspace.evaluate(**call)) == {name: 1}

    plain = workspace.export(workspace.root / "plain")
    with pytest.raises(UsageError, match=f"--export {export.release}") as refusal:
        workspace.evaluate(**call)
    assert f"--export {plain.release}  (disc, box)" in str(refusal.value)
    assert dice_of(workspace.evaluate(**call, export=export.release)) == {name: 1}
    asked = ("--split", "test", "--predictions", call["predictions"], "--export", "special")
    assert f"export {export.release}: {name}." in cli("evaluate", *asked).err


def test_a_merge_under_which_the_exports_agree_needs_no_choice(workspace, masks):
    merged = workspace.export(merge=["box,disc"]).folder / "test/masks"
    result = workspace.evaluate(split="test", predictions=merged, merge=["disc,box"])
    assert dice_of(result) == {"disc+box": 1}


def test_masks_whose_values_are_not_the_exports_get_no_score(workspace, cli):
    folder = workspace.export(only=["box"]).folder / "test/masks"
    for value, message in ((1, "holds 1 (disc), which the export lacks"), (255, "only 0 and 255")):
        for file in folder.iterdir():
            cv2.imwrite(str(file), (cv2.imread(str(file), 0) > 0) * np.uint8(value))
        finished = cli("evaluate", "--split", "test", "--predictions", folder, status=1)
        assert message in finished.err
        assert "Dice" not in finished.out


def test_a_frame_approved_after_the_export_is_not_missed(workspace):
    late = frames.c.id == approved_examples(workspace, ["test"])[0].frame
    change(workspace, update(frames).where(late).values(state="in_audit"))
    folder = workspace.export().folder / "test/masks"
    change(workspace, update(frames).where(late).values(state="approved"))
    result = workspace.evaluate(split="test", predictions=folder)
    assert (result.summary.frames, result.problems) == (8, [])
    assert result.notes == ["Frames left out because the export does not hold them: 1."]


def test_masks_of_another_side_or_an_unknown_export(masks, cli):
    assert "give the --split" in cli("evaluate", "--predictions", masks, status=2).err
    assert "no export" in cli("evaluate", "--predictions", masks, "--export", "runs", status=2).err


def test_a_run_keeps_its_merge_and_is_not_scored_on_a_later_class(workspace):
    workspace.add_class("clip")
    for asked in ({"run": "merged"}, {"run": "first", "merge": ["box,disc"]}):
        result = workspace.evaluate(**asked)
        assert [item.name for item in result.summary.classes] == ["disc+box"]
        assert result.confusion.names == ["background", "disc+box"]
        assert "clip" in result.notes[0]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--split", "train"], 2, "one of: val, test, external"),
        (["--split", "external"], 1, "no approved frames"),
        (["--run", "frist"], 2, 'did you mean "first"'),
        (["--run", "first", "--predictions", "."], 2, "not both"),
        (["--predictions", "runs"], 2, "no mask in runs"),
        (["--export", "runs"], 2, "give both"),
        (["--csv", "."], 2, "is a folder"),
        (["--out", "lapdata.toml"], 2, "is a file"),
    ],
)
def test_wrong_calls(workspace, cli, arguments, status, message):
    assert message in cli("evaluate", *arguments, status=status).err


def test_a_replaced_picture_gives_no_score(workspace):
    workspace.split(fix=True)
    first, second, *_ = workspace.frames(split="val")
    shutil.copy(second.image, first.image)
    with pytest.raises(InputError, match="has changed since it came in"):
        workspace.evaluate()


def test_the_truth_is_the_revision_whatever_happened_to_its_mask_file(workspace, masks):
    before = workspace.evaluate(split="test", predictions=masks).summary
    edited, damaged, *_ = approved_examples(workspace, ["test"])
    cv2.imwrite(str(edited.mask), np.zeros((edited.height, edited.width), np.uint8))
    damaged.mask.write_bytes(b"")
    after = workspace.evaluate(split="test", predictions=masks).summary
    assert after.mean.pooled["dice"].value == before.mean.pooled["dice"].value
