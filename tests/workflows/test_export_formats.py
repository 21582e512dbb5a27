"""Each format, read by a program that was not written here."""

import json
import os
import re
import shutil
import subprocess
import sys
from hashlib import sha256

import numpy as np
import pytest
from markdown_it import MarkdownIt

from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.shapes import Annotation, Shape
from lapdata.formats.labelme import read_labelme
from lapdata.geometry.rasterise import rasterise
from lapdata.workflows.publishing.export_layout import FORMATS
from tests.environments import packages_beside
from tests.exported import manifest, pixels, redraw
from tests.labelme_gui import save_in_labelme
from tests.workspaces import approved_workspace, write_dataset

NAME = "=vein | <b>*x*</b>: [肝](y) #1"
SIDES = {"a": "train", "b": "train", "c": "val", "d": "test", "e": "external"}
AWKWARD = Annotation(
    (
        Shape(1, "circle", ((40, 30), (40, 55))),
        Shape(0, "rectangle", ((30, 20), (36, 26))),
        Shape(2, "polygon", ((42.5, 30.5), (55, 33), (44, 44))),
        Shape(255, "rectangle", ((80, 0), (89, 9))),
        Shape(2, "rectangle", ((2, 2), (2, 2))),
    ),
    frozenset({"smoke"}),
)
NNUNET = (
    *("nnunetv2==2.8.1", "batchgenerators", "acvl-utils", "nibabel", "SimpleITK"),
    *("blosc2", "ndindex", "msgpack", "numexpr"),
)
NNUNET_CHECK = """
import multiprocessing.dummy, sys, types
from nnunetv2.experiment_planning import verify_dataset_integrity as check
# Each of its spawned processes would load torch again.
check.multiprocessing = types.SimpleNamespace(get_context=lambda _: multiprocessing.dummy)
check.verify_dataset_integrity(sys.argv[1], 1)
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """In every format, with a hole, a dot and ignore in the first frame. It has been moved."""
    root = tmp_path_factory.mktemp("formats")
    workspace = approved_workspace(root, SIDES, frames=3)
    workspace.rename_class("hepatic vein", NAME)
    redraw(workspace, workspace.frames()[0].id, AWKWARD)
    result = workspace.export(format=FORMATS, clip_frames=3)
    return result, result.folder.rename(root / "moved")


def partly_known(tmp_path):
    workspace = approved_workspace(tmp_path)
    redraw(workspace, workspace.frames()[0].id, AWKWARD)
    workspace.add_class("bile duct")
    later = write_dataset(tmp_path / "later", {"e": "train"}, frames=1)
    workspace.import_annotations(later, patients=later / "patients.csv", approved=True)
    return workspace


@pytest.mark.slow
def test_supervision_finds_in_yolo_the_loss_that_was_reported(exported):
    import supervision
    import yaml

    result, folder = exported
    folders = yaml.safe_load((folder / "data.yaml").read_text())
    assert "path" not in folders
    lost = ignored = frames = 0
    for side in result.frames:
        images = folder / folders[side]
        dataset = supervision.DetectionDataset.from_yolo(
            str(images), str(images.with_name("labels")), str(folder / "data.yaml"), True
        )
        assert dataset.classes == ["Glissonean pedicle", NAME]
        for path, _, found in dataset:
            truth = pixels(path.replace("/images/", "/masks/"))
            painted = np.tensordot(found.class_id + 1, np.asarray(found.mask), 1)
            lost += ((painted != truth) & (truth != 255)).sum()
            ignored += ((painted == 0) & (truth == 255)).sum()
            frames += 1
    assert (frames, lost, ignored) == (15, 1, 100)
    assert (result.yolo.lost_pixels, result.yolo.ignore_pixels) == (lost, ignored)


def test_yolo_leaves_out_frames_in_which_a_class_is_unknown(tmp_path, cli):
    workspace = partly_known(tmp_path)
    finished = cli("export", "-w", workspace.root, "--format", "yolo", "--json")
    assert finished.json["frames"] == {"train": 1}
    assert "Left out 8 frames" in finished.err
    assert "100 ignore pixels" not in finished.err
    both = ["masks", "yolo"]
    with pytest.raises(UsageError, match=r"\(8\), and the other formats would lose them"):
        workspace.export(format=both)
    assert sum(workspace.export(format=both, only=["hepatic vein"]).frames.values()) == 9


def test_nnunet_has_the_same_pixels_and_folds_by_patient(exported):
    _, folder = exported
    raw, rows = folder / "Dataset501_Lapdata", {row["frame"]: row for row in manifest(folder)}
    labels = json.loads((raw / "dataset.json").read_text())["labels"]
    assert labels == {"background": 0, "Glissonean pedicle": 1, NAME: 2, "ignore": 3}
    for frame, row in rows.items():
        ending = {"test": "Ts", "external": "External"}.get(row["split"], "Tr")
        picture, mask = pixels(folder / row["image"]), pixels(folder / row["mask"])
        assert np.array_equal(pixels(raw / f"images{ending}/{frame}_0000.png"), picture)
        assert np.array_equal(pixels(raw / f"labels{ending}/{frame}.png"), np.minimum(mask, 3))
    fitted = sorted(frame for frame, row in rows.items() if row["split"] in ("train", "val"))
    folds = json.loads((raw / "splits_final.json").read_text())
    assert len(folds) == 3
    assert sorted(frame for fold in folds for frame in fold["val"]) == fitted
    for fold in folds:
        assert sorted(fold["train"] + fold["val"]) == fitted
        train, val = ({rows[frame]["patient"] for frame in fold[s]} for s in ("train", "val"))
        assert train.isdisjoint(val)


@pytest.mark.slow
def test_nnunet_accepts_classes_whose_ids_have_gaps(tmp_path):
    result = partly_known(tmp_path).export(format="nnunet", only=["hepatic vein", "bile duct"])
    raw = result.folder / "Dataset501_Lapdata"
    assert {value for f in raw.glob("labelsTr/*") for value in pixels(f).flat} == {0, 1, 3}
    checked = subprocess.run(
        [sys.executable, "-c", NNUNET_CHECK, raw],
        env=os.environ | {"PYTHONPATH": str(packages_beside(*NNUNET))},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "verify_dataset_integrity Done" in checked.stdout


def assert_labelme_equals_masks(workspace, folder):
    for row in manifest(folder):
        file = (folder / row["image"]).with_suffix(".json")
        read = read_labelme(file, workspace.classes(), folder)
        assert read.image == folder / row["image"]
        assert read.flags == set(filter(None, row["tags"].split("|")))
        assert np.array_equal(rasterise(read.shapes, 96, 64), pixels(folder / row["mask"]))


@pytest.mark.parametrize("only", [(), ["hepatic vein"], ["hepatic vein", "bile duct"]])
def test_labelme_shapes_paint_the_masks(tmp_path, only):
    workspace = partly_known(tmp_path)
    folder = workspace.export(format=["labelme", "masks"], only=only).folder
    assert_labelme_equals_masks(workspace, folder)


@pytest.mark.slow
def test_labelme_opens_and_saves_them(tmp_path):
    workspace = partly_known(tmp_path)
    folder = workspace.export(format=["labelme", "masks"]).folder
    save_in_labelme(folder.glob("train/images/*.json"))
    assert_labelme_equals_masks(workspace, folder)


def test_a_clip_holds_its_patients_neighbours_and_no_held_frame(tmp_path):
    workspace = approved_workspace(tmp_path, frames=4)
    first, unlabelled, third, held = (frame.id for frame in workspace.frames()[:4])
    workspace.reopen([unlabelled])
    workspace.hold([held])
    folder = workspace.export(format="clips").folder / "train"
    files = {frame.id: frame.image for frame in workspace.frames()}
    clip = [row for row in manifest(folder, "clips.csv") if row["frame"] == third]
    assert [row["shows"] for row in clip] == [first, unlabelled, third, third, third]
    assert [float(row["offset_s"]) for row in clip] == [-2, -1, 0, 0, 0]
    for row in clip:
        assert np.array_equal(pixels(folder / row["image"]), pixels(files[row["shows"]]))
    assert (folder / f"masks/{third}.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize("split", ["by-patient", "none"])
def test_mlcroissant_validates_and_loads_it(tmp_path, split):
    import mlcroissant

    workspace = approved_workspace(tmp_path)
    workspace.rename_class("hepatic vein", NAME)
    folder = shutil.move(workspace.export(split=split).folder, tmp_path / "moved")
    dataset = mlcroissant.Dataset(folder / "croissant.json")
    assert not dataset.metadata.issues.errors
    assert [r["classes/name"] for r in dataset.records("classes")][2] == NAME
    rows = {row["frame"]: row for row in manifest(folder)}
    assert [record["frames/frame"].decode() for record in dataset.records("frames")] == list(rows)
    for column in ("image", "mask"):
        records = {r[f"{column}s/frame"].decode(): r for r in dataset.records(f"{column}s")}
        assert records.keys() == rows.keys()
        for frame, record in records.items():
            assert record[f"{column}s/patient"].decode() == rows[frame]["patient"]
            # mlcroissant turns every picture into RGB.
            written = np.atleast_3d(pixels(folder / rows[frame][column]))
            assert (np.asarray(record[f"{column}s/content"]) == written).all()


def test_the_datasheet_counts_the_data_and_keeps_names_as_text(exported):
    result, folder = exported
    text = (folder / "DATASHEET.md").read_text(encoding="utf-8")
    html = MarkdownIt("commonmark").enable("table").render(text)
    assert "<td>=vein | &lt;b&gt;*x*&lt;/b&gt;: [肝](y) #1</td>" in html
    area = sum((pixels(folder / row["mask"]) == 1).sum() for row in manifest(folder))
    assert f"| 1 | Glissonean pedicle | 6 | 3 | 3 | 3 | 5 | {area:,} | 0 |" in text
    assert "| intermediate+auditor | 1 |\n| imported | 14 |" in text
    assert str(result.yolo) in text
    assert "annotator1" not in text


def test_every_data_file_has_its_checksum(exported):
    _, folder = exported
    lines = (line.split("  ") for line in (folder / "SHA256SUMS").read_text().splitlines())
    files = {f.relative_to(folder).as_posix(): f for f in folder.rglob("*") if f.is_file()}
    for checksum, name in lines:
        assert sha256(files.pop(name).read_bytes()).hexdigest() == checksum
    assert set(files) == {"SHA256SUMS", "release.json", "DATASHEET.md", "croissant.json"}


@pytest.mark.slow
def test_the_torch_dataset_reads_the_same_from_every_source(tmp_path):
    import pickle

    import torch

    from lapdata import Dataset

    workspace = partly_known(tmp_path)
    folders = [workspace.export(format=name).folder for name in ("clips", "coco", "yolo")]
    rows = [row for row in manifest(folders[0]) if row["split"] == "train"]
    for source in (workspace, workspace.root, folders[1], folders[0]):
        dataset = pickle.loads(pickle.dumps(Dataset(source, "train")))
        assert list(dataset.classes) == [0, 1, 2, 3]
        (batch,) = torch.utils.data.DataLoader(dataset, batch_size=8, num_workers=1)
        assert batch["frame"] == [row["frame"] for row in rows]
        for row, image, mask in zip(rows, batch["image"], batch["mask"], strict=True):
            assert np.array_equal(mask, pixels(folders[0] / row["mask"]))
            assert np.allclose(image.permute(1, 2, 0) * 255, pixels(folders[0] / row["image"]))
    assert torch.equal(batch["clip"][:, 2], batch["image"])
    for source, split, hint in (
        (folders[2], "train", "--format masks"),
        (folders[0], "external", "it has: test, train, val"),
        (tmp_path, "train", "neither"),
    ):
        with pytest.raises(UsageError, match=hint):
            Dataset(source, split)


def test_a_dataset_trusts_neither_the_paths_nor_the_regions_of_an_export(tmp_path):
    from lapdata import Dataset

    folder = approved_workspace(tmp_path).export(format="coco").folder
    file = folder / "train/annotations.json"
    file.write_text(re.sub(r'"counts": ?"', '"counts": "ooo0', file.read_text()))
    with pytest.raises(InputError, match="damaged"):
        Dataset(folder)[0]
    row = next(row for row in manifest(folder) if row["split"] == "train")
    listed = (folder / "manifest.csv").read_text()
    far = tmp_path / "data/images/a_0.png"
    for written in (str(far), "../../../data/images/a_0.png"):
        (folder / "manifest.csv").write_text(listed.replace(row["image"], written))
        with pytest.raises(InputError, match="not found in the folder"):
            Dataset(folder)
