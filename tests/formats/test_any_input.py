"""Whatever a file holds, a reader gives pixels or a cause, and takes no picture from afar."""

import copy
import csv
import io
import json
import os
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lapdata.domain.classes import label_key
from lapdata.domain.errors import InputError, LapdataError, Problem
from lapdata.domain.presets import preset_classes
from lapdata.domain.releases import RELEASE_FILE
from lapdata.domain.segments import clock
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.class_list import read_class_list
from lapdata.formats.images import clean_image, read_picture
from lapdata.formats.label_studio_brush import encode_region
from lapdata.formats.label_table import read_label_map
from lapdata.formats.labelme import encode_labelme
from lapdata.formats.patient_table import read_patient_table
from lapdata.formats.toml import read_toml
from lapdata.geometry.bitmaps import shapes_from_mask
from lapdata.geometry.rasterise import rasterise
from lapdata.store.settings import Settings
from lapdata.workflows.intake.convert import convert
from tests.coco_files import CATEGORIES, annotation, image
from tests.formats.reading import read_source
from tests.labelme_files import CLASSES, HEIGHT, SQUARE, WIDTH, encoded, noise, put, record

SIZE = {"original_width": WIDTH, "original_height": HEIGHT}
LABEL = {"polygonlabels": ["liver"]}
VALUES = [{"points": SQUARE}, {"x": 9, "y": 9, "width": 5, "height": 5, "rotation": 3}]
VALUES += [{"x": 9, "y": 9, "radiusX": 5, "radiusY": 5}]


def document(format, picture="a.png"):
    regions = [{"type": "polygonlabels", "value": value | LABEL, **SIZE} for value in VALUES]
    rle = {"size": [HEIGHT, WIDTH], "counts": [5, WIDTH * HEIGHT - 5]}
    return {
        "labelme": {"shapes": [record()], "imagePath": picture}
        | {"imageWidth": WIDTH, "imageHeight": HEIGHT},
        "label-studio": [
            {"id": 1, "data": {"image": picture}, "annotations": [{"result": regions}]}
        ],
        "coco": {
            "images": [image(picture, unknown_category_ids=[7], ignore=rle)],
            "annotations": [annotation(), annotation([], bbox=[1, 1, 4, 4])],
            "categories": CATEGORIES[:2],
        },
    }[format]


def places(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from places(node[key], (*path, key))


FORMATS = ["labelme", "label-studio", "coco"]
ODD = [None, True, -1, 0.5, 10**400, 1e300, float("nan"), "", "\0.png", "x" * 5000 + ".png"]
ODD += [[], [[]], [None], [[1], [1, 2]], {}, {"a": 1}]


def with_odd_values(document):
    """The JSON of the document, with each odd value in each place in turn."""
    original = json.loads(json.dumps([document]))
    for *path, key in list(places(original))[1:]:
        for value in ODD:
            holder = changed = copy.deepcopy(original)
            for step in path:
                holder = holder[step]
            holder[key] = value
            yield json.dumps(changed[0]).encode()


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_no_value_in_any_place_raises(tmp_path, format):
    for content in with_odd_values(document(format)):
        for item in read_source(put(tmp_path / "a.json", content), format, CLASSES, tmp_path):
            assert isinstance(item, Problem) or item.width * item.height == (
                rasterise(item.shapes, item.width, item.height).size
            )


@pytest.mark.parametrize("format", FORMATS)
def test_no_spelling_of_a_path_reaches_past_the_parent(tmp_path, format):
    root, far = tmp_path / "study" / "labels", put(tmp_path / "far" / "x.png", encoded(noise()))
    near = put(tmp_path / "study" / "near.png", encoded(noise()))
    root.mkdir()
    (root / "link.png").symlink_to(far)
    for folder in ("linked", "images"):
        (root / folder).symlink_to(far.parent)

    def found(written):
        file = put(root / "a.json", json.dumps(document(format, written)).encode())
        return read_source(file, format, CLASSES, root)[0].image

    assert found("../near.png").samefile(near)
    windows = str(far).replace("/", "\\")
    for written in (
        *(str(far), "../../far/x.png", "link.png", "linked/x.png", "linked/../far/x.png"),
        *(windows, f"C:{windows}", f"\\{windows}", "..\\..\\far\\x.png", "C:x.png"),
        *(far.as_uri(), "..%2F..%2Ffar%2Fx.png", "/data/local-files/?d=../../far/x.png"),
    ):
        assert found(written) is None, written


def test_no_path_leads_a_mask_out_of_its_folder(tmp_path):
    names = ["../../up/a.png", "/root/a.png", "C:\\case\\a.png"]
    images = [image(name, id=number) for number, name in enumerate(names)]
    file = put(
        tmp_path / "in" / "c.json", json.dumps(document("coco") | {"images": images}).encode()
    )
    masks = convert(file, tmp_path / "out", CLASSES.names).masks
    assert masks == tuple(tmp_path / "out" / name / "a.png" for name in ("up", "root", "case"))


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP"])
@settings(max_examples=40)
@given(changes=st.dictionaries(st.integers(0, 150), st.integers(0, 255), max_size=3))
def test_no_damage_to_a_mask_raises(tmp_path, kind, changes):
    content = bytearray(encoded(noise(8, 8)[..., 0] % 5, kind))
    for place, byte in changes.items():
        content[place % len(content)] = byte
    put(tmp_path / "images" / "a.png", encoded(noise(8, 8)))
    (item,) = read_source(put(tmp_path / "masks" / "a.png", content), "masks", CLASSES, tmp_path)
    assert isinstance(item, Problem) or rasterise(item.shapes, 8, 8).max() in (*range(5), 255)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP", "WEBP"])
@settings(max_examples=40)
@given(changes=st.dictionaries(st.integers(0, 700), st.integers(0, 255), max_size=3))
def test_a_damaged_picture_is_refused_or_stored_as_it_was_seen(kind, changes):
    content = bytearray(encoded(noise(8, 8), kind, orientation=1))
    for place, byte in changes.items():
        content[place % len(content)] = byte
    try:
        stored = clean_image(bytes(content))
    except InputError:
        return
    assert read_picture(stored.content).shape == stored.picture.shape


@pytest.mark.parametrize("format", ["nnunet", "masks"])
def test_no_value_in_a_data_sets_description_raises(tmp_path, format):
    for name in ("imagesTr/a_0000.png", "images/a.png", "labelsTr/a.png", "masks/a.png"):
        put(tmp_path / name, encoded(np.eye(8, dtype=np.uint8)))
    put(tmp_path / "manifest.csv", b"frame,patient\na,p1")
    release = {"release": "1", "classes": [{"id": 1, "name": "liver"}]}
    name, source, original = {
        "nnunet": ("dataset.json", "labelsTr/a.png", {"labels": {"background": 0, "liver": 1}}),
        "masks": (RELEASE_FILE, "masks/a.png", release),
    }[format]
    kinds = set()
    for number, content in enumerate(with_odd_values(original)):
        os.utime(put(tmp_path / name, content), (2e9 + number,) * 2)  # It is cached by its time.
        kinds |= set(map(type, read_source(tmp_path / source, format, CLASSES, tmp_path)))
    assert kinds == {Problem, AnnotatedImage}


@settings(max_examples=25)
@given(arrays(np.uint8, (8, 8), elements=st.integers(0, 2)))
def test_a_mask_comes_back_from_each_layout(tmp_path, places):
    classes, picture = preset_classes("cholecseg8k"), encoded(noise(8, 8))

    def values(background, liver, ignore):
        return np.array([background, liver, ignore], np.uint8)[places]

    def read(format, name, content):
        (item,) = read_source(put(tmp_path / name, content), format, classes, tmp_path)
        return rasterise(item.shapes, 8, 8).tolist()

    mask = values(0, 2, 255)
    put(tmp_path / "frame_1_endo_watershed_mask.png", encoded(np.dstack([values(50, 21, 0)] * 3)))
    assert read("cholecseg8k", "frame_1_endo.png", picture) == mask.tolist()
    put(tmp_path / "liver/01/mask00.png", encoded(values(0, 255, 0)))
    assert read("dsad", "liver/01/image00.png", picture) == values(0, 2, 0).tolist()
    put(tmp_path / "dataset.json", b'{"labels": {"background": 0, "liver": 1, "ignore": 2}}')
    put(tmp_path / "imagesTr/a_0000.png", picture)
    assert read("nnunet", "labelsTr/a.png", encoded(places)) == mask.tolist()
    written = encode_labelme("a.png", 8, 8, shapes_from_mask(mask), classes, {}, {})
    assert read("labelme", "a.json", written) == mask.tolist()
    brush = {"rle": encode_region(mask == 2), "brushlabels": ["liver"]}
    region = {"type": "brushlabels", "value": brush, "original_width": 8, "original_height": 8}
    task = {"data": {"image": "b.png"}, "annotations": [{"result": [region]}]}
    assert read("label-studio", "b.json", json.dumps(task).encode()) == values(0, 2, 0).tolist()


TEXT_READERS = {
    "file,patient,start\n": lambda file: read_patient_table(file, None),
    "label,class\n": lambda file: read_label_map(file, CLASSES, None),
    "background\n": read_class_list,
    "tags = ": lambda file: read_toml(file, Settings),
}


@pytest.mark.parametrize("start", TEXT_READERS)
@given(rest=st.text(',;"\r\n\0[]=*#:.1²a ').map(str.encode) | st.binary())
def test_no_text_gives_a_traceback(tmp_path, start, rest):
    with suppress(LapdataError):
        assert TEXT_READERS[start](put(tmp_path / "file", start.encode() + rest)) is not None


words = st.text('01aBé肝 ,;"', min_size=1, max_size=6).map(str.strip).filter(bool)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gbk"])


@given(st.lists(st.tuples(words, st.integers(0, 99_999))), st.sampled_from(",;\t"), encodings)
def test_a_patient_table_comes_back(tmp_path, rows, separator, encoding):
    text = io.StringIO()
    lines = [(f"{n}.mp4", patient, clock(time)) for n, (patient, time) in enumerate(rows)]
    csv.writer(text, delimiter=separator).writerows([("File", "Patient", "Time"), *lines])
    file = put(tmp_path / "table.csv", text.getvalue().encode(encoding))
    read = read_patient_table(file, "gbk" if encoding == "gbk" else None)
    assert [(row.placement.patient, row.placement.time_s) for row in read] == rows


@given(st.lists(words, min_size=1, unique_by=label_key), st.sampled_from(",;\t"), encodings)
def test_a_label_map_comes_back(tmp_path, labels, separator, encoding):
    text, ids = io.StringIO(), [number % len(CLASSES) for number in range(len(labels))]
    rows = [(f"x{label}", CLASSES.name_of(one)) for label, one in zip(labels, ids, strict=True)]
    csv.writer(text, delimiter=separator).writerows([("Label", "Class"), *rows])
    file = put(tmp_path / "map.csv", text.getvalue().encode(encoding))
    read = read_label_map(file, CLASSES, "gbk" if encoding == "gbk" else None)
    assert [read.resolve(label) for label, _ in rows] == ids


@given(st.lists(words, min_size=1, unique_by=label_key), st.sampled_from(["\n", "\r\n"]), encodings)
def test_a_class_list_comes_back(tmp_path, names, newline, encoding):
    file = put(tmp_path / "classes.txt", newline.join(["background", *names]).encode(encoding))
    assert read_class_list(file, "gbk" if encoding == "gbk" else None).names[1:] == names
