import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import Problem
from lapdata.formats.label_studio_brush import decode_alpha
from lapdata.formats.readers import recognise
from lapdata.geometry.bitmaps import shape_region
from tests.formats.reading import read_source

CLASSES = ClassSet.from_names(["background", "liver"])
SIZE = {"original_width": 20, "original_height": 10}
BOX = {"x": 10, "y": 20, "width": 50, "height": 50, "rectanglelabels": ["liver"]}
UNSIZED = {"id": "r", "type": "rectanglelabels", "value": BOX}
REGION = UNSIZED | SIZE


def task(image="a.png", result=(REGION,), **more):
    return {"data": {"image": image}, "annotations": [{"result": list(result)}], **more}


def choice(text):
    return {"type": "choices", "value": {"choices": [text]}}


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (20, 10)).save(path)
    return path


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "study" / "export").mkdir(parents=True)
    return folder


@pytest.fixture
def read(root):
    def read(document):
        (root / "tasks.json").write_text(json.dumps(document))
        return read_source(root / "tasks.json", "label-studio", CLASSES, root)

    return read


def test_convert_recognises_an_export(cli, tmp_path):
    (tmp_path / "tasks.json").write_text(json.dumps([task(result=[REGION | {"from_name": "b"}])]))
    (tmp_path / "classes.txt").write_text("background\nliver\n")
    cli("convert", "tasks.json", "out", "--classes", "classes.txt")
    expected = np.zeros((10, 20))
    expected[2:7, 2:12] = 1
    assert np.array_equal(Image.open(tmp_path / "out" / "a.png"), expected)


def test_one_task_reads_as_a_list_of_one(read):
    assert read(task()) == read([task()]) == read({"tasks": [task()]})


@pytest.mark.parametrize(
    ("url", "name", "place"),
    [
        ("/data/upload/1/b5f5ca91-0.png", "0.png", "0.png"),
        ("/data/upload/1/b5f5ca91-0.png", "0.png", "images/b5f5ca91-0.png"),
        ("/data/local-files/?d=x/20240101-a.png", "20240101-a.png", "../x/20240101-a.png"),
        ("/data/local-files/?d=x/%E8%82%9D%20%2B.png", "肝 +.png", "frames/肝 +.png"),
        ("/data/local-files/?d=x%5Ca.png", "a.png", "frames/x/a.png"),
        ("https://example.invalid/x/a.png?signature=1", "a.png", "../images/a.png"),
    ],
)
def test_the_picture_is_found_and_gives_the_size(read, root, url, name, place):
    file = picture(root / place).resolve()
    (item,) = read(task(url, [UNSIZED]))
    assert (item.name, item.image, item.width, item.height) == (name, file, 20, 10)


def test_no_picture_is_taken_from_further_away(read, root, tmp_path):
    far = picture(tmp_path / "far.png")
    (root / "link.png").symlink_to(far)
    for url in (str(far), "../../far.png", "link.png"):
        assert read(task(url))[0].image is None


def test_namesakes_never_get_each_others_picture(read, root):
    first = picture(root / "video1" / "0.png")
    items = read([task(f"/data/local-files/?d=all/video{n}/0.png") for n in (1, 2)])
    assert [item.image for item in items] == [first, None]


def test_only_a_tasks_one_submitted_annotation_counts(read):
    done, skip = (
        {"result": [REGION]},
        {"result": [REGION, choice("Approve")], "was_cancelled": True},
    )
    kept, problem = read(
        [
            task("skipped.png", annotations=[skip]),
            task("draft.png", annotations=[], drafts=[done], predictions=[done]),
            task("kept.png", annotations=[skip, done]),
            task("twice.png", annotations=[done, done]),
        ]
    )
    assert (kept.name, kept.flags) == ("kept.png", frozenset())
    assert problem.cause.startswith("task 4 (twice.png): has 2 annotations")


def test_choices_become_flags_and_texts_notes(read):
    comment = {"type": "textarea", "value": {"text": ["too wide"]}}
    of_region = {"id": "r", "type": "choices", "value": {"x": 10, "choices": ["blurred"]}}
    answers = [choice("Rejected"), choice("Unusable frame"), choice("smoke"), comment, of_region]
    (item,) = read(task(result=[REGION, *answers]))
    assert (item.flags, item.notes) == ({"reject", "unusable", "smoke"}, ("too wide",))


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([{"image": "a.png", "annotation_id": 1}], "JSON_MIN"),
        ({"images": []}, "not a Label Studio export"),
        ([task(annotations=[])], "no submitted annotation"),
        (task(annotations=[3]), "not a list of annotations"),
        (task(result=[UNSIZED]), "states no picture size"),
        (task(result=[REGION | {"original_width": 10**9}]), "not a usable size"),
        (task("a text"), "names no picture"),
        (task(result=[REGION, REGION | {"id": "s", "item_index": 1}]), "several pictures"),
        (task(result=[choice("Approve")], predictions=[1]), "approved with no region"),
    ],
)
def test_what_cannot_be_read_says_why(read, document, cause):
    (problem,) = read(document)
    assert cause in problem.cause


@pytest.mark.slow
def test_real_brushes_equal_their_coco_export(real_data):
    source = real_data / "annotations/labelstudio/TeamRAT/labels.json"
    oracle = json.loads((real_data / "annotations/coco/TeamRAT/labels.json").read_bytes())
    records = {record["image"]["file_name"]: record["annotations"] for record in oracle}
    classes = ClassSet.from_names(["background", "fascicle"])
    items = read_source(source, recognise(source), classes, source.parent)
    compared = 0
    for item, exported in zip(items, json.loads(source.read_bytes()), strict=True):
        regions = exported["annotations"][0]["result"]
        expected = records[f"imgs/{item.name}"]
        for shape, region, record in zip(item.shapes, regions, expected, strict=True):
            alpha = decode_alpha(region["value"]["rle"], item.width, item.height)
            assert np.array_equal(alpha > 0, coco_mask.decode(record["segmentation"]))
            assert np.array_equal(alpha >= 128, shape_region(shape, item.width, item.height))
            compared += 1
    assert compared == 321


def test_a_real_review_export(real_data):
    source = real_data / "annotations/labelstudio/server-1.23/review.JSON.json"
    classes = ClassSet.from_names(["background", "Liver", "Gallbladder", "Instrument"])
    items = read_source(source, "label-studio", classes, source.parent)
    assert items[0].flags == {"reject"}
    assert "fix lower edge" in items[0].notes[-1]
    (problem,) = [item for item in items if isinstance(item, Problem)]
    assert "approved with no region" in problem.cause
