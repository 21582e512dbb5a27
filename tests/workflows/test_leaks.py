"""Auditing other people's folders."""

import json
from pathlib import PurePath

import cv2
import numpy as np
import pytest

import lapdata
from benchmarks.leaks import plant
from lapdata.domain.errors import UsageError
from lapdata.formats.side_folders import is_label, side_of
from lapdata.video.drawn import DrawnOperation
from lapdata.video.writing import write_video


def save(file, picture, *options):
    file.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(file), picture[..., ::-1], options)


def scene(seed, number=0):
    return list(DrawnOperation(seed).pictures((number + 1) / 5, 5))[number]


@pytest.fixture
def clean(tmp_path):
    root = tmp_path / "set"
    for seed, side in enumerate(["train", "train", "Validation", "test"]):
        picture = scene(seed)
        cv2.putText(picture, "THEATRE 2  REC", (90, 80), 0, 1.4, (255, 255, 255), 3)
        save(root / side / f"images/case{seed}_0.png", picture)
        save(root / side / f"images/case{seed}_1.png", np.zeros_like(picture))
        save(root / side / f"masks/case{seed}_0.png", scene(0))
    return root


@pytest.mark.parametrize(
    ("path", "side"),
    [
        ("images/val2017/a.jpg", "val"),
        ("Test set/images/train.jpg", "test"),
        ("train_test_split/training/a.jpg", "train"),
        ("imagesTs/a.png", "test"),
        ("external_test/a.png", "external"),
        ("interval/latest/a.png", None),
    ],
)
def test_sides_are_known_by_their_folders(path, side):
    assert side_of(PurePath(path)) == side


def test_labels_are_known_by_their_names():
    assert all(is_label(PurePath(p)) for p in ("train/Masks/a.png", "frame_8_endo_color_mask.png"))
    assert not is_label(PurePath("mask_rcnn/train/label_studio_1/a.png"))


def test_black_frames_captions_and_masks_are_no_leaks(clean, cli):
    audit = lapdata.leaks(clean, patient_pattern=r"case(\d)")
    assert (audit.patients, audit.matches, audit.problems) == ([], [], [])
    assert audit.files == {"train": 4, "val": 2, "test": 2}
    assert "Patients were not compared" in cli("leaks", clean).err


def test_every_kind_of_leak(clean, cli, tmp_path):
    for seed in (5, 6, 7):
        save(clean / f"train/case{seed}.png", scene(seed))
    save(clean / "test/case0_same.png", scene(5))
    save(clean / "test/case8_small.jpg", cv2.resize(scene(6), (256, 256)), 1, 70)
    save(clean / "test/case9_next.png", scene(7, 3))
    (clean / "test/case9_cut.png").write_bytes(b"\x89PNG")
    sheet = tmp_path / "sheet.jpg"
    done = cli(
        "leaks", clean, "--patient-pattern", r"case(\d)", "--sheet", sheet, "--json", status=1
    )
    audit = json.loads(done.out)
    assert [(m["kind"], m["first"], m["second"]) for m in audit["matches"]] == [
        ("identical", "train/case5.png", "test/case0_same.png"),
        ("copy", "train/case6.png", "test/case8_small.jpg"),
        ("neighbour", "train/case7.png", "test/case9_next.png"),
    ]
    assert audit["patients"] == [{"patient": "0", "centre": "", "files": {"train": 2, "test": 1}}]
    assert "case9_cut.png" in done.err and cv2.imread(str(sheet)).any()


def test_videos_are_sampled(clean):
    write_video(clean / "train/film.mp4", DrawnOperation(8).pictures(2, 2), 2)
    save(clean / "test/still.png", scene(8, 5))
    assert {match.second for match in lapdata.leaks(clean).matches} == {"test/still.png"}


def test_a_folder_with_one_side_is_no_clean_result(clean):
    with pytest.raises(UsageError, match="sides seen: none"):
        lapdata.leaks(clean / "train")


@pytest.mark.slow
def test_real_footage(real_data, tmp_path):
    copies, neighbours = plant(real_data, tmp_path, every=9)
    found = {(match.first, match.second) for match in lapdata.leaks(tmp_path).matches}
    assert copies <= found
    leaking = {second for _, second in found} - {second for _, second in copies}
    assert leaking <= neighbours and len(leaking) >= 0.95 * len(neighbours)
