import csv
import shutil
import subprocess
import sys
import tracemalloc

import cv2
import numpy as np
import pytest
from PIL import Image

import lapdata
from tests.metrics.masks import boxes

SQUARE = boxes((1, 10, 30, 10, 30))


@pytest.fixture
def write(tmp_path):
    def write_pair(name, predicted, truth):
        for folder, mask in (("pred", predicted), ("truth", truth)):
            if mask is not None:
                (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(tmp_path / folder / f"{name}.png"), mask)

    return write_pair


def test_json_table_and_csv(cli, write, tmp_path):
    write("a.1", boxes((1, 10, 30, 10, 30), (1, 50, 53, 50, 53)), SQUARE)
    write("=b", boxes((2, 0, 5, 0, 5)), boxes())
    (tmp_path / "pred" / "._a.1.png").write_bytes(b"a Mac's litter")
    (tmp_path / "names.txt").write_text("background\nliver\n[tool]\nvein\n")
    result = cli("score", "pred", "truth", "--json").json
    invented, speck = result["frames"]
    assert (speck["name"], speck["class"], speck["iou"]) == ("a.1", 1, 400 / 409)
    assert speck["hd95"] == pytest.approx(31.035, abs=1e-3)
    assert (invented["class"], invented["dice"], invented["recall"]) == (2, 0, None)
    assert result["summary"]["complete"]
    assert result["summary"]["mean"]["pooled"]["dice"] == {"value": 400 / 809, "interval": None}

    shown = cli("score", "pred", "truth", "--classes", "names.txt", "--csv", "out/rows.csv").out
    assert all(text in shown for text in ("[tool]", "vein", "0.989", "1 false alarm"))
    rows = list(csv.DictReader((tmp_path / "out/rows.csv").read_text().splitlines()))
    assert [(row["name"], row["class_name"], row["recall"]) for row in rows] == [
        ("'=b", "[tool]", ""),
        ("a.1", "liver", "1.0"),
    ]


def test_each_bad_file_is_named_and_the_rest_is_scored(cli, write, tmp_path):
    write("case1/good", SQUARE, SQUARE)
    write("lost", None, SQUARE)
    write("extra", SQUARE, None)
    write("small", SQUARE[:32], SQUARE)
    write("seven", SQUARE * 7, SQUARE)
    write("broken", SQUARE, SQUARE)
    write("twice", SQUARE, SQUARE)
    (tmp_path / "truth/broken.png").write_bytes(b"no picture")
    cv2.imwrite(str(tmp_path / "pred/twice.bmp"), SQUARE)
    (tmp_path / "names.txt").write_text("background\nliver\n")
    call = ("score", "pred", "truth", "--classes", "names.txt")
    finished = cli(*call, status=1)
    assert "INCOMPLETE. Scored 1 frame and left out 6" in finished.out
    for cause in (
        "lost.png: has no mask in pred",
        "extra.png: has no mask in truth",
        "pred/small.png: is 64×32, but its truth is 64×64",
        "pred/seven.png: holds the value 7",
        "truth/broken.png: is not a",
        "twice.png: has several masks",
    ):
        assert cause in finished.err
    result = cli(*call, "--json", status=1).json
    assert [row["name"] for row in result["frames"]] == ["case1/good"]
    assert (result["summary"]["complete"], len(result["problems"])) == (False, 6)


def test_wrong_calls(cli, write, tmp_path):
    write("a", SQUARE, None)
    assert "truth is not a folder" in cli("score", "pred", "truth", status=2).err
    (tmp_path / "truth").mkdir()
    assert "holds no masks" in cli("score", "pred", "truth", status=2).err
    assert "--tolerance" in cli("score", "pred", "pred", "--tolerance", "nan", status=2).err
    assert "is a folder" in cli("score", "pred", "pred", "--csv", ".", status=2).err
    write("b", None, SQUARE)
    assert "Scored 0 frames" in cli("score", "pred", "truth", status=1).out


def test_merged_classes_are_one(cli, write):
    write("a", SQUARE * 3, boxes((1, 10, 30, 10, 30), (3, 10, 20, 10, 30)))
    (row,) = cli("score", "pred", "truth", "--merge", "1,3", "--json").json["frames"]
    assert (row["class"], row["dice"], row["hd95"]) == (1, 1, 0)


def test_masks_of_0_and_255_are_never_scored_as_ignored(cli, write):
    half = boxes((1, 10, 20, 10, 30))
    write("a", half * 255, SQUARE * 255)
    finished = cli("score", "pred", "truth", "--json")
    assert finished.json["frames"][0]["iou"] == 0.5
    assert "255 is scored as class 1" in finished.err

    write("a", half, SQUARE * 255)
    assert "--binary" in cli("score", "pred", "truth", status=1).err
    assert cli("score", "pred", "truth", "--binary", "--json").json["frames"][0]["iou"] == 0.5

    write("a", half * 255, SQUARE)
    assert "masks in pred hold only" in cli("score", "pred", "truth", status=1).err
    assert cli("score", "pred", "truth", "--binary", "--json").json["frames"][0]["iou"] == 0.5


def test_binary_never_turns_an_ignored_region_into_the_object(cli, write):
    write("a", SQUARE * 255, boxes((1, 10, 30, 10, 30), (255, 40, 60, 40, 60)))
    assert "both 1 and 255" in cli("score", "pred", "truth", "--binary", status=1).err


def test_palettes_suffixes_in_any_case_and_names_that_repeat_in_folders(cli, write, tmp_path):
    write("one/a", SQUARE * 2, None)
    write("two/a", SQUARE * 2, SQUARE)
    palette = Image.fromarray(SQUARE * 2)
    palette.putpalette([9, 9, 9, 255, 255, 255, 128, 0, 0])
    (tmp_path / "truth/one").mkdir()
    palette.save(tmp_path / "truth/one/a.PNG")
    rows = cli("score", "pred", "truth", "--json").json["frames"]
    assert [(row["name"], row["class"], row["dice"]) for row in rows] == [
        ("one/a", 2, 1),
        ("two/a", 1, 0),
        ("two/a", 2, 0),
    ]


def test_a_name_that_is_not_utf8(cli, write, tmp_path):
    write("a", SQUARE, None)
    (tmp_path / "pred/a.png").rename(tmp_path / "pred/caf\udce9.png")
    assert cli("score", "pred", "pred", "--json").json["frames"][0]["name"] == "caf\\udce9"


def test_255_in_a_prediction_is_no_free_pass(cli, write):
    write("a", np.full_like(SQUARE, 255), SQUARE)
    finished = cli("score", "pred", "truth", "--json")
    assert finished.json["frames"][0]["dice"] == 0
    assert "counts as background" in finished.err


def test_no_masks_are_kept(write, tmp_path):
    large = boxes((1, 100, 300, 100, 300), size=600)
    for number in range(40):
        write(str(number), large, large)
    score = lapdata.score
    tracemalloc.start()
    result = score(tmp_path / "pred", tmp_path / "truth")
    kept = tracemalloc.take_snapshot().filter_traces(
        [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    )
    tracemalloc.stop()
    assert len(result.frames) == 40
    assert sum(trace.size for trace in kept.traces) < large.nbytes


def test_scoring_loads_no_heavy_library(write, tmp_path):
    write("a", SQUARE, SQUARE)
    command = [sys.executable, "-X", "importtime", "-m", "lapdata", "score", "pred", "truth"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"av", "matplotlib", "numba", "scipy", "sqlalchemy", "torch"}


def test_real_masks_against_themselves(real_data, tmp_path):
    endoscapes = real_data / "endoscapes"
    for file in (endoscapes / "masks").glob("153_*"):
        shutil.copy(file, tmp_path)
    result = lapdata.score(tmp_path, tmp_path, classes=endoscapes / "classes.txt")
    assert [problem.source for problem in result.problems] == ["153_32700.png"]
    assert {(row["dice"], row["hd95"]) for row in result.rows()} == {(1, 0)}
