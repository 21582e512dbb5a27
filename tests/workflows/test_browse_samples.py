"""What `browse` shows of each frame. These tests need no running App."""

import re
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lapdata import Workspace
from lapdata.domain.shapes import Annotation
from lapdata.formats.masks import read_mask
from lapdata.workflows.learning.runs import find_run
from lapdata.workflows.scoring import browse
from lapdata.workflows.scoring.browse import Browsing
from lapdata.workflows.scoring.browse_layout import field_suffixes
from lapdata.workflows.scoring.browse_maps import Error
from tests.browsing import ids_of, network_that_goes_by_colour, workspace_with_run
from tests.models.drawn import one_thread  # noqa: F401
from tests.workspaces import answer, square, task_of, team_workspace

SCORES = re.compile("mean_dice|dice_|iou_|hd95_|missed|false_alarm|confidently")


class Recorder:
    """Stands where the App does, and keeps what it is given."""

    url = ""

    def __init__(self):
        self.samples = {}

    def arrange(self, layout):
        self.fields = {field.name for field in layout.fields} | {"filepath", "width", "height"}

    def keys(self):
        return list(self.samples)

    def put(self, samples):
        assert all(sample.keys() <= self.fields for sample in samples)
        self.samples |= {sample["frame"]: sample for sample in samples}
        return len(samples)

    def remove(self, keys):
        for key in keys:
            del self.samples[key]

    def tagged(self, tags, fields):
        return []

    def serve(self):
        pass


class Shown:
    def __init__(self, workspace, unlabelled=500):
        run = find_run(workspace, None) if workspace.runs() else None
        self.app, self.ids = Recorder(), ids_of(workspace)
        self.browsing = Browsing(workspace, self.app, run, unlabelled, "cpu", lambda *_: None)

    def __getitem__(self, name):
        return self.app.samples[self.ids[name]]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return workspace_with_run(tmp_path_factory.mktemp("browse"))


@pytest.fixture
def workspace(original, tmp_path):
    return Workspace.open(shutil.copytree(original.root, tmp_path / "copy"))


@pytest.fixture(autouse=True)
def seen():
    with network_that_goes_by_colour() as counts:
        yield counts


def scores_in(sample):
    return [name for name in sample if SCORES.match(name)]


def annotate(workspace, frame, annotation):
    workspace.assign()
    answer(workspace, task_of(workspace, frame), annotation)


def test_scores_are_those_of_evaluate(workspace):
    shown = Shown(workspace)
    suffixes = {1: "Glissonean_pedicle", 2: "hepatic_vein"}
    for split, exposure in (("val", "tuning"), ("test", "unseen")):
        for example, score in workspace.evaluate(split=split).frames:
            sample = shown.app.samples[example.frame]
            assert sample["exposure"] == exposure
            for class_id, suffix in suffixes.items():
                assert sample[f"dice_{suffix}"] == score.classes[class_id].dice
                assert sample[f"iou_{suffix}"] == score.classes[class_id].iou
            assert sample["hd95_Glissonean_pedicle"] == score.classes[1].hd95
    assert (shown["d_0"]["missed"], shown["d_0"]["dice_hepatic_vein"]) == (["hepatic vein"], 0)
    assert (shown["d_1"]["false_alarms"], shown["d_1"]["missed"]) == (["hepatic vein"], [])


def test_the_error_map_tells_the_kind_of_mistake(workspace):
    shown = Shown(workspace)
    for name, error in (("d_0", Error.FALSE_NEGATIVE), ("d_1", Error.FALSE_POSITIVE)):
        errors, truth, predicted = (
            read_mask(workspace.root / shown[name][field])
            for field in ("errors", "truth", "prediction_filled")
        )
        assert np.bincount(errors[errors > 0]).argmax() == error
        assert not errors[truth == predicted].any()
    heat = read_mask(workspace.root / shown["c_1"]["uncertainty"])
    assert heat[5:15, 165:175].max() > 90
    assert not heat[40:].any()


def test_a_fitted_patient_gets_maps_and_no_score(workspace):
    shown = Shown(workspace)
    for name in ("a_0", "a_1", "b_0", "b_1"):
        assert shown[name]["exposure"] == "fitted"
        assert {"prediction", "errors", "uncertainty"} <= shown[name].keys()
        assert not scores_in(shown[name])
    assert shown["a_0"]["disputed_area"] > 0.05 > shown["a_1"]["disputed_area"]


def test_held_out_truth_that_is_still_open_never_meets_a_prediction(workspace):
    shown = Shown(workspace)
    assert "prediction" in shown["a_9"]
    assert "prediction" not in shown["d_9"]
    workspace.reopen([shown.ids["d_0"]])
    annotate(workspace, shown.ids["d_9"], square())
    shown.browsing.refresh()
    for name in ("d_0", "d_9"):
        assert "truth" in shown[name]
        assert not {"prediction", "errors", "uncertainty", "run"} & shown[name].keys()
        assert not scores_in(shown[name])


def test_drafts_rejections_and_unusable_frames(workspace):
    shown = Shown(workspace)
    annotate(workspace, shown.ids["a_9"], square())
    annotate(workspace, shown.ids["d_9"], Annotation((), unusable=True))
    workspace.reject([shown.ids["a_9"]], by="reviewer1", comment="too small")
    workspace.approve([shown.ids["d_9"]], by="reviewer1")
    workspace.approve([shown.ids["d_9"]], by="auditor1")
    shown.browsing.refresh()
    draft = shown["a_9"]
    assert (draft["annotator"], draft["rejection"]) == ("annotator1", "too small")
    assert "errors" in draft
    assert not scores_in(draft)
    assert shown["d_9"]["flags"] == ["unusable"]
    assert not {"truth", "prediction"} & shown["d_9"].keys()
    annotate(workspace, shown.ids["a_9"], square(side=30))
    workspace.approve([shown.ids["a_9"]], by="reviewer1")
    shown.browsing.refresh()
    assert "rejection" not in shown["a_9"]
    assert shown["a_9"]["errors"] != draft["errors"]


def test_a_held_frame_goes_and_takes_its_maps(workspace):
    shown = Shown(workspace)
    errors = workspace.root / shown["c_0"]["errors"]
    workspace.hold([shown.ids["c_0"], shown.ids["d_9"]])
    assert shown.browsing.refresh().removed == 2
    assert len(shown.app.samples) == len(Shown(workspace).app.samples) == 8
    assert not errors.exists()


def test_a_frame_is_predicted_again_once_a_region_is_black(workspace):
    shown = Shown(workspace)
    assert shown["d_0"]["mean_dice"] > 0
    for centre in {patient.centre for patient in workspace.patients()}:
        workspace.blackout(centre=centre, add=["0,0,100,100"])
    shown.browsing.refresh()
    assert shown["d_0"]["mean_dice"] == 0


def test_nothing_is_made_twice(workspace, seen):
    def files():
        return {f: f.stat().st_mtime_ns for f in (workspace.root / "fiftyone").rglob("*.*")}

    first = Shown(workspace)
    made = files()
    assert sum(seen) == first.browsing.opened.predicted == 9
    workspace.add_person("auditor2", "auditor")
    assert first.browsing.refresh().written == 0
    workspace.rename_class("hepatic vein", "v. hepática")
    workspace.add_class("tool")
    second = Shown(workspace)
    assert (sum(seen), files()) == (9, made)
    assert second["d_0"]["dice_v_hepática"] == 0
    assert second["d_0"]["not_looked_for"] == ["tool"]
    assert not any("tool" in name for name in second.app.fields)


def test_a_new_run_is_shown_with_its_merge(workspace):
    Shown(workspace)
    workspace.train("tiny", name="joined", merge=["1,2"])
    shown = Shown(workspace)
    assert shown.browsing.opened.predicted == 9
    assert shown["c_0"]["run"] == "joined"
    assert shown["c_0"]["dice_Glissonean_pedicle_hepatic_vein"] > 0.9


def test_unscored_frames_are_predicted_after_the_app_opens(workspace, monkeypatch):
    monkeypatch.setattr(browse, "_OPENING_S", 0)
    shown = Shown(workspace)
    assert (shown.browsing.scored, shown.browsing.waiting) == (4, 5)
    assert "mean_dice" in shown["d_1"]
    assert "prediction" not in shown["a_0"]
    while shown.browsing.waiting:
        shown.browsing.refresh()
    assert "prediction" in shown["a_0"]


def test_a_damaged_file_is_named_and_the_rest_go_in(workspace):
    first = Shown(workspace)
    shutil.rmtree((workspace.root / first["c_0"]["errors"]).parent)
    (workspace.root / first["c_0"]["filepath"]).write_bytes(b"")
    (workspace.root / first["c_1"]["errors"]).with_suffix(".json").write_bytes(b"")
    second = Shown(workspace)
    assert len(second.browsing.opened.problems) == 2
    assert len(second.app.samples) == 10
    assert "mean_dice" in second["d_0"]
    assert Shown(workspace)["c_1"] == first["c_1"]


def test_with_no_labels_and_no_model_a_stable_sample_is_shown(tmp_path):
    workspace = team_workspace(tmp_path, patients=["smith", "jones"], frames=4)
    shown = Shown(workspace, unlabelled=5)
    assert (shown.browsing.frames, shown.browsing.left_out) == (5, 3)
    assert shown.app.samples.keys() <= Shown(workspace, unlabelled=6).app.samples.keys()
    assert not re.search("smith|jones", repr(shown.app.samples))
    assert all(cv2.imread(s["filepath"]) is not None for s in shown.app.samples.values())
    assert {frame.split for frame in workspace.frames()} == {None}


@given(st.lists(st.text("ab1._ $肝é", min_size=1), unique=True))
def test_class_names_become_distinct_field_names(names):
    suffixes = list(field_suffixes(dict(enumerate(names, 1))).values())
    assert len(set(suffixes)) == len(names)
    assert all(re.fullmatch(r"[^\W_]+(_[^\W_]+)*", suffix) for suffix in suffixes)
