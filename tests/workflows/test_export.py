import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from lapdata import LapdataError, Workspace
from lapdata.domain.errors import SplitError, UsageError
from lapdata.workflows.learning.examples import approved_examples
from lapdata.workflows.publishing import export_lists
from lapdata.workflows.publishing.export_layout import FORMATS
from tests.exported import contents, manifest, pixels
from tests.workspaces import approved_workspace, drawn_still, write_dataset


@pytest.fixture
def workspace(tmp_path):
    return approved_workspace(tmp_path)


def test_png_coco_and_training_masks_agree_with_what_was_imported(workspace):
    folder = workspace.export(format=["masks", "coco"]).folder
    sources = {frame.id: frame.source for frame in workspace.frames()}
    training = {e.frame: e.mask for e in approved_examples(workspace, ["train", "val", "test"])}
    assert len(manifest(folder)) == 8
    for row in manifest(folder):
        picture, truth = drawn_still(sources[row["frame"]])
        coco = COCO(folder / row["split"] / "annotations.json")
        (image,) = (i for i in coco.imgs.values() if i["file_name"].startswith(row["frame"]))
        from_coco = sum(coco.annToMask(a) * a["category_id"] for a in coco.imgToAnns[image["id"]])
        for mask in (pixels(folder / row["mask"]), from_coco, pixels(training[row["frame"]])):
            assert np.array_equal(mask, truth)
        assert np.array_equal(pixels(folder / row["image"]), picture)
        assert row["review"] == "imported"


def test_given_sides_are_obeyed_even_if_one_is_empty(tmp_path):
    result = approved_workspace(tmp_path, {"a": "train", "b": "val"}).export()
    assert result.frames == {"train": 2, "val": 2}
    assert list((result.folder / "test/images").iterdir()) == []


def test_two_patients_are_refused_but_can_go_unsplit(tmp_path):
    workspace = approved_workspace(tmp_path, {"a": "", "b": ""})
    with pytest.raises(SplitError, match="--split none"):
        workspace.export(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert len(list((workspace.export(split="none").folder / "masks").iterdir())) == 4
    assert {frame.split for frame in workspace.frames()} == {None}


def test_only_approved_frames_that_pass_the_gate_leave(workspace):
    held, reopened, *others = (frame.id for frame in workspace.frames())
    workspace.hold([held])
    workspace.reopen([reopened])
    result = workspace.export()
    assert [row["frame"] for row in manifest(result.folder)] == others
    assert result.left_out["held"] == 1


def test_no_source_name_or_metadata_leaves(tmp_path):
    workspace = approved_workspace(tmp_path)
    data = write_dataset(tmp_path / "SECRET", {"SECRET": "train"}, frames=1)
    exif = Image.Exif()
    exif[0x010E] = "SECRET"
    Image.open(data / "images/SECRET_0.png").save(data / "images/SECRET_0.jpg", exif=exif)
    (data / "images/SECRET_0.png").unlink()
    assert workspace.import_annotations(data, patients=data / "patients.csv", approved=True).taken
    exported = contents(workspace.export(format=FORMATS).folder)
    workspace.add_person("annotator1", "annotator")
    workspace.reopen([frame.id for frame in workspace.frames()])
    for name, content in (exported | contents(workspace.pack("annotator1").folder)).items():
        assert b"SECRET" not in content + bytes(name)
        assert bytes(tmp_path) not in content


def test_only_its_own_unchanged_export_is_replaced(workspace, tmp_path):
    first = workspace.export(tmp_path / "out")
    before = contents(first.folder)
    assert workspace.export(first.folder).release == first.release
    assert contents(first.folder) == before
    with pytest.raises(UsageError, match="not an export"):
        workspace.export(tmp_path / "data")
    for name in ("notes.txt", manifest(first.folder)[0]["mask"]):
        copy = shutil.copytree(first.folder, tmp_path / f"copy{len(name)}")
        (copy / name).write_text("somebody's work")
        with pytest.raises(UsageError, match="added or changed"):
            workspace.export(copy)


def test_a_failed_export_leaves_the_earlier_one_and_nothing_else(workspace, tmp_path, monkeypatch):
    before = contents(workspace.export(tmp_path / "sets/out").folder.parent)

    def fail(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(export_lists, "encode_csv", fail)
    with pytest.raises(OSError, match="full"):
        workspace.export(tmp_path / "sets/out", format="coco")
    assert contents(tmp_path / "sets") == before


def test_a_frame_changed_on_the_disk_is_not_exported(workspace):
    cv2.imwrite(workspace.frames()[0].image, np.zeros((64, 96, 3), np.uint8))
    with pytest.raises(LapdataError, match="has changed"):
        workspace.export()


def test_a_class_that_nobody_looked_for_is_not_exported_as_absent(workspace, tmp_path):
    workspace.add_class("bile duct")
    with pytest.raises(UsageError, match='nobody has looked for "bile duct"'):
        workspace.export(only=["hepatic vein", "bile duct"])
    later = write_dataset(tmp_path / "later", {"e": "train"}, frames=1)
    workspace.import_annotations(later, patients=later / "patients.csv", approved=True)

    def values(**options):
        folder = workspace.export(**options).folder
        rows = manifest(folder)
        return [
            (r["unknown_classes"], set(pixels(folder / r["mask"]).flat))
            for r in (rows[0], rows[-1])
        ]

    assert values() == [("3", {1, 2, 255}), ("", {0, 1, 2})]
    assert values(only=["hepatic vein"]) == [("", {0, 2})] * 2
    merge = ["glissonean pedicle,hepatic vein"]
    assert values(merge=merge, only=["hepatic vein"]) == [("", {0, 1})] * 2


def test_by_centre_needs_a_held_out_centre_and_names_none(tmp_path, cli):
    data = write_dataset(tmp_path / "data", dict.fromkeys("abcd", ""), frames=1)
    places = {"a": "North,train", "b": "North,val", "c": "North,test", "d": "Southfield,external"}
    rows = [f"{name}_0.png,{name},{place}" for name, place in places.items()]
    (data / "patients.csv").write_text("\n".join(["file,patient,centre,split", *rows]))
    workspace = Workspace.init(tmp_path)
    workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    last = next(frame.id for frame in workspace.frames() if frame.split == "external")
    workspace.hold([last])
    assert "split --external CENTRE" in cli("export", "--split", "by-centre", status=2).err
    workspace.release([last])

    assert "centre-2 is Southfield" in cli("export", "--split", "by-centre", "--out", "set").out
    centres = {row["split"]: row["centre"] for row in manifest(tmp_path / "set")}
    assert centres == dict.fromkeys(("train", "val", "test"), "centre-1") | {"external": "centre-2"}
    assert not any(b"Southfield" in content for content in contents(tmp_path / "set").values())


@pytest.mark.parametrize(
    "options",
    [
        {"format": "voc"},
        {"only": ["hepatic vien"]},
        {"format": "nnunet", "split": "none"},
        {"format": "clips", "clip_frames": 4},
        {"format": "clips", "clip_spacing_s": float("nan")},
    ],
)
def test_wrong_options_are_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(UsageError, match="--"):
        Workspace.init(tmp_path).export(**options)
    assert not (tmp_path / "exports").exists()
