import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from lapdata.domain.shapes import Annotation
from lapdata.geometry.rasterise import rasterise
from lapdata.workflows.review.queues import open_tasks
from tests.workspaces import answer, approved_workspace, drawn_still, square

DRAWINGS = {"annotator1": square(left=10), "annotator2": square(left=14), "annotator3": square(2)}


@pytest.fixture
def workspace(tmp_path):
    return approved_workspace(tmp_path, dict.fromkeys("abc", "train"), frames=1)


def calibrate(workspace, name, *drawings):
    workspace.add_person(name, "annotator")
    workspace.assign(to=name, calibration=True)
    for task, drawing in zip(open_tasks(workspace), drawings, strict=True):
        answer(workspace, task, drawing)


def test_each_pair_and_each_annotator_against_the_truth(workspace, cli):
    for name, drawing in DRAWINGS.items():
        calibrate(workspace, name, *[drawing] * 3)
    report = cli("qc", "agreement", "--json", "--tolerance", 4, "-w", workspace.root).json
    assert [len(report[part]) for part in ("pairs", "calibration")] == [3, 3]
    assert report["all_pairs"]["frames"] == 9
    pair = report["pairs"][0]
    pedicle, vein = pair["agreement"]["classes"][:2]
    assert (pair["people"], pedicle["both"], vein["neither"]) == ([*DRAWINGS][:2], 3, 3)
    assert pedicle["scores"]["dice"]["value"] == pytest.approx(17 / 21)
    assert pedicle["scores"]["surface_dice"] == {"value": 1, "interval": None}
    assert vein["scores"]["kappa"] == {"value": None, "interval": None}

    truth = np.array([drawn_still(f"{patient}_0.png")[1] for patient in "abc"]).ravel()
    drawn = np.tile(rasterise(DRAWINGS["annotator1"].shapes, 96, 64).ravel(), 3)
    kappa = report["calibration"][0]["agreement"]["classes"][0]["scores"]["kappa"]
    assert kappa["value"] == pytest.approx(cohen_kappa_score(truth == 1, drawn == 1))
    shown = cli("qc", "agreement", "-w", workspace.root).out
    assert "annotator1 and annotator2: 3 frames of 3 patients" in shown and "0.810" in shown


def test_unusable_frames_and_newer_classes_are_left_out(workspace, cli):
    unusable = Annotation(unusable=True)
    calibrate(workspace, "annotator1", unusable, unusable, square())
    workspace.add_class("bile duct")
    newer = square(workspace.classes().resolve("bile duct"), left=50)
    calibrate(
        workspace, "annotator2", unusable, square(), Annotation(square().shapes + newer.shapes)
    )
    (pair,) = workspace.agreement().pairs
    assert (pair.unusable_by_one, pair.unusable_by_both, pair.agreement.frames) == (1, 1, 1)
    assert (pair.agreement.classes[-1].unknown, pair.agreement.mean.kappa.value) == (1, 1)
    shown = cli("qc", "agreement", "-w", workspace.root).out
    assert "bile duct is left out of 1 frame" in shown and "1 frame by one side, 1 by both" in shown


def test_with_no_readings_it_says_how_to_get_some(workspace, cli):
    assert "--calibration" in cli("qc", "agreement", "-w", workspace.root).out
    refused = cli("qc", "agreement", "--tolerance", -1, "-w", workspace.root, status=2)
    assert "--tolerance" in refused.err
