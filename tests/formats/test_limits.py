"""Input past each limit is refused, and input at it is read, under a cap on memory and time."""

import json
import os
import resource
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

from lapdata.domain import limits
from lapdata.formats.label_studio_brush import encode_region
from tests.coco_files import annotation, image, write_coco
from tests.labelme_files import encoded, in_base64, noise, put, record, write_labelme

MEMORY_BYTES, CPU_SECONDS, CPU_SECONDS_EACH = 2 * 2**30, 60, 5
SIDE = limits.MAX_SIDE
LARGEST = {"imageWidth": SIDE, "imageHeight": SIDE}

READ_EACH = """
import json, sys, time
from pathlib import Path
from lapdata.domain.errors import LapdataError
from lapdata.formats.label_table import read_label_map
from lapdata.formats.class_list import classes_from_names, read_class_list
from lapdata.formats.patient_table import read_patient_table
from tests.formats.reading import read_source
from lapdata.formats.toml import read_toml
from lapdata.geometry.rasterise import rasterise
from lapdata.store.settings import Settings

classes = classes_from_names(["background", "liver"])
readers = {
    "table": lambda file: read_patient_table(file, None),
    "classes": read_class_list,
    "map": lambda file: read_label_map(file, classes, None),
    "toml": lambda file: read_toml(file, Settings),
}
for format, name in json.load(sys.stdin):
    started, file, said = time.process_time(), Path(name), "was taken"
    try:
        if format in readers:
            readers[format](file)
        elif hasattr(item := read_source(file, format, classes, file.parent)[0], "cause"):
            said = item.cause
        else:
            assert rasterise(item.shapes, item.width, item.height).any()
    except LapdataError as error:
        said = str(error)
    print(json.dumps([said[:300], time.process_time() - started]), flush=True)
"""


def hollow(path, size):
    os.truncate(put(path, b""), size)
    return path


def huge_png(width, height):
    """Only its header tells the size."""
    png = encoded(noise(1, 1))
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def zigzag(points, height):
    return [[number * (SIDE - 1) / points, number % 2 * height] for number in range(points)]


def cases(folder):
    """A format, a file, and what the answer must say."""
    names = (folder / f"{number}.json" for number in range(100))

    def labelme(records, **keys):
        return "labelme", write_labelme(next(names), records, **LARGEST | keys)

    def coco(*segmentations):
        images = [image(width=SIDE, height=SIDE)]
        return "coco", write_coco(next(names), list(map(annotation, segmentations)), images)

    def rle(counts):
        return coco({"size": [SIDE, SIDE], "counts": counts})

    def label_studio(value, times):
        region = {"type": "brushlabels", "value": value | {"brushlabels": ["liver"]}}
        result = [region | {"original_width": SIDE, "original_height": SIDE}] * times
        task = {"data": {"image": "a.png"}, "annotations": [{"result": result}]}
        return "label-studio", put(next(names), json.dumps(task).encode())

    yield "coco", hollow(next(names), limits.MAX_JSON_BYTES + 1), "limit is 512 MB"
    yield "coco", put(next(names), b"[" * 10**6), "recursion limit"
    yield "coco", put(next(names), b"[" + b"[]," * (limits.MAX_JSON_VALUES // 2)), "too many values"
    yield "table", hollow(folder / "table.csv", limits.MAX_TEXT_BYTES + 1), "limit is 128 MB"
    yield "table", put(folder / "lines.csv", b"a,b\n" * 10**7), "header"
    yield "table", put(folder / "cell.csv", b'file,patient\n"' + b"a" * 10**6), "field limit"
    for format in ("classes", "map", "toml"):
        yield format, hollow(folder / format, limits.MAX_LIST_BYTES + 1), "limit is 1 MB"
    yield "toml", put(folder / "deep.toml", b"a = " + b"[" * 10**5), "not valid TOML"

    for side in (SIDE + 1, 10**6):
        put(folder / "images" / f"{side}.png", encoded(noise()))
        yield "masks", put(folder / "masks" / f"{side}.png", huge_png(side, side)), "8192×8192"
    yield *labelme([], imageWidth=10**9), "8192×8192"
    bomb = in_base64(huge_png(10**5, 10**5))
    yield *labelme([], imageData=bomb), "8192×8192"
    yield *labelme([record(points=[[0, 0], [9, 9]], shape_type="mask", mask=bomb)]), "8192×8192"
    yield *labelme([record()] * (limits.MAX_SHAPES + 1)), "limit is 10,000"
    yield *labelme([record(points=[[1, 1]] * (limits.MAX_POINTS + 1))]), f"{limits.MAX_POINTS:,}"
    yield *labelme([record(points=zigzag(limits.MAX_POINTS, SIDE))]), "outlines are"
    yield *labelme([record(points=[[0, 0], [SIDE, SIDE]], shape_type="rectangle")] * 99), "span"
    yield *labelme([record("l" * 10**7)]), "unknown label"
    longest = zigzag(limits.MAX_POINTS, limits.MAX_OUTLINE // limits.MAX_POINTS - 1)
    yield *labelme([record(points=longest)]), "was taken"

    yield *coco([np.ravel(longest).tolist()]), "was taken"
    yield *coco([np.ravel(zigzag(limits.MAX_POINTS, SIDE)).tolist()]), "outlines are"
    yield *coco([[0, 0, 1e9, 0, 1e9, 1e9]]), "±100,000"
    yield *coco(*[{"size": [SIDE, SIDE], "counts": [0, SIDE**2]}] * 999), "span"
    yield *coco({"size": [10**6, 10**6], "counts": [0, 10**12]}), "height and width"
    yield *rle([0, SIDE**2]), "was taken"
    yield *rle("1" * (limits.MAX_RLE_LENGTH + 1)), "limit is 8,000,000"
    for counts in ("1" * limits.MAX_RLE_LENGTH, "o" * 999, "oooooo?" * 99, "0O", [0, 2**32 - 1]):
        yield *rle(counts), "damaged"

    brush = {"rle": encode_region(np.ones((8, 8), bool))}
    yield *label_studio(brush, 1), "has 64 pixels"
    yield *label_studio(brush, 999), "span"
    yield *label_studio({"imageDataURL": f"data:image/png;base64,{bomb}"}, 1), "8192×8192"
    yield *label_studio({"points": []}, limits.MAX_SHAPES + 1), "limit is 10,000"


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


@pytest.mark.slow
def test_each_limit_under_a_cap(tmp_path):
    expected = list(cases(tmp_path))
    finished = subprocess.run(
        [sys.executable, "-c", READ_EACH],
        input=json.dumps([(format, str(file)) for format, file, _ in expected]),
        capture_output=True,
        text=True,
        preexec_fn=capped,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    assert finished.returncode == 0, finished.stderr
    for (_, file, cause), line in zip(expected, finished.stdout.splitlines(), strict=True):
        said, seconds = json.loads(line)
        assert cause in said and seconds < CPU_SECONDS_EACH, (file, said, seconds)


def test_the_manual_states_every_limit():
    table = (Path(__file__).parents[2] / "docs/formats.md").read_text().partition("## Limits")[2]
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            assert (f"{value >> 20} MB" if name.endswith("BYTES") else f"{value:,}") in table, name
