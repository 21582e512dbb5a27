import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from lapdata import convert
from tests.labelme_files import CLASSES, encoded, in_base64, noise, put, record, write_labelme


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


@pytest.fixture
def class_list(tmp_path):
    return put(tmp_path / "classes.txt", "\n".join(CLASSES.names).encode())


def test_good_files_go_in_and_bad_ones_are_named(cli, tmp_path, class_list):
    write_labelme(tmp_path / "in" / "case1" / "frame.1.json", imagePath="other.jpg")
    write_labelme(tmp_path / "in" / "bad.json", [record("livr")])
    finished = cli("convert", "in", "out", "--classes", class_list, status=1)
    assert 'bad.json: shape 1: unknown label "livr"; did you mean "liver"?' in finished.err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["frame.1.png"]
    mask = Image.open(tmp_path / "out" / "frame.1.png")
    assert (mask.mode, mask.size, np.sum(mask)) == ("L", (64, 48), 121)


def test_a_second_run_replaces_its_masks(cli, tmp_path, class_list):
    for class_id in (1, 2):
        write_labelme(tmp_path / "a.json", [record(CLASSES.names[class_id])])
        result = cli("convert", "a.json", ".", "--classes", class_list, "--json").json
        assert (result["masks"], result["problems"]) == (["a.png"], [])
        assert np.max(Image.open(tmp_path / "a.png")) == class_id


def test_wrong_calls(cli, tmp_path, class_list):
    write_labelme(tmp_path / "in" / "a.json")
    cli("convert", "gone", "out", "--classes", class_list, status=2)
    cli("convert", "in", class_list, "--classes", class_list, status=2)
    cli("convert", "in", "out", "--classes", class_list, "--format", "xml", status=2)
    cli("convert", "in", "out", "--classes", class_list, "--encoding", "klingon", status=2)
    put(class_list, b"liver\ngrasper")
    assert "classes.txt: " in cli("convert", "in", "out", "--classes", class_list, status=1).err
    assert not (tmp_path / "out").exists()


def test_inputs_with_one_name_never_overwrite_each_other(tmp_path):
    for name in ("p1/a.json", "p2/a.JSON", "p2/a.json", "p2/b.json"):
        write_labelme(tmp_path / "in" / name)
    result = convert(str(tmp_path / "in"), str(tmp_path / "out"), CLASSES.names)
    assert files_in(tmp_path / "out") == ["b.png", "p1/a.png", "p2/a.png"]
    assert result.in_subfolders == 2
    [problem] = result.problems
    assert "is already the mask of" in problem.cause


def test_pictures_are_never_overwritten(tmp_path):
    grey, colour = encoded(noise()[..., 0]), encoded(noise())
    pictures = {"own.png": grey, "anothers.png": grey, "embedded.png": colour}
    for name, content in pictures.items():
        put(tmp_path / name, content)
    write_labelme(tmp_path / "own.json", imagePath="own.png")
    write_labelme(tmp_path / "anothers.json")
    write_labelme(tmp_path / "embedded.json", imageData=in_base64(colour))
    write_labelme(tmp_path / "z.json", imagePath="anothers.png")
    result = convert(tmp_path, tmp_path, CLASSES.names)
    assert (result.masks, len(result.problems)) == ((tmp_path / "z.png",), 3)
    assert {name: (tmp_path / name).read_bytes() for name in pictures} == pictures


def test_masks_are_converted_but_not_onto_themselves(tmp_path):
    mask = noise()[..., 0] % 4
    put(tmp_path / "in" / "images" / "a.png", encoded(noise()))
    put(tmp_path / "in" / "masks" / "a.png", encoded(mask.astype(np.uint16)))
    [written] = convert(tmp_path / "in", tmp_path / "out", CLASSES.names).masks
    assert np.array_equal(Image.open(written), mask)
    assert convert(tmp_path / "in", tmp_path / "in" / "masks", CLASSES.names).masks == ()


def test_large_batches_in_workers_from_two_folders(tmp_path, monkeypatch):
    for class_id in (1, 2):
        folder = tmp_path / str(class_id)
        for number in range(400):
            write_labelme(folder / "in" / f"{number}.json", [record(CLASSES.names[class_id])])
        monkeypatch.chdir(folder)
        masks = convert("in", "out", CLASSES.names).masks
        assert [np.sum(Image.open(mask)) for mask in masks] == [121 * class_id] * 400


def test_the_command_loads_no_heavy_library(tmp_path, class_list):
    file = write_labelme(tmp_path / "a.json")
    arguments = ["convert", file, tmp_path / "out", "--classes", class_list]
    command = [sys.executable, "-X", "importtime", "-m", "lapdata", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "cv2" in imported
    assert not imported & {"sqlalchemy", "av", "torch", "scipy"}
