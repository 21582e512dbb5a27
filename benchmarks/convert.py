"""`lapdata convert` beside LabelMe's own conversion loop, on 1080p files drawn by this script."""

import base64
import io
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import LAPDATA, Ratio, wall_seconds
from tests.labelme_oracle import labelme_python

PEER = "LabelMe 6.3.1"
FILES = 1000
WIDTH, HEIGHT = 1920, 1080
NAMES = ["_background_", "liver", "gallbladder", "hepatic vein", "grasper", "hook"]

# The size comes from the picture's header, which is the cheapest way that LabelMe offers.
LABELME_LOOP = """
import sys
from pathlib import Path
import numpy as np
from labelme import LabelFile, utils
from loguru import logger

logger.remove()
source, out, classes = map(Path, sys.argv[1:])
ids = {name: i for i, name in enumerate(classes.read_text().splitlines())}
out.mkdir()
for path in sorted(source.glob("*.json")):
    file = LabelFile(str(path))
    width, height = utils.img_data_to_pil(file.image_data).size
    labels, _ = utils.shapes_to_label((height, width), file.shapes, ids)
    utils.lblsave(out / f"{path.stem}.png", labels.astype(np.uint8))
"""


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    classes = scratch / "classes.txt"
    classes.write_text("\n".join(NAMES))
    for job, embedded in (("pictures beside", False), ("pictures embedded", True)):
        folder, random = scratch / job, np.random.default_rng(0)
        source, ours, theirs = folder / "annotated", folder / "lapdata", folder / "labelme"
        files = ([blob(random) for _ in range(random.integers(2, 7))] for _ in range(FILES))
        write_files(source, surgical_jpeg(data), files, embedded=embedded)
        peer_s = labelme_seconds(source, theirs, classes)
        lapdata_s = wall_seconds(*LAPDATA, "convert", source, ours, "--classes", classes)
        check_equal(ours, theirs)
        shutil.rmtree(folder)
        yield Ratio(f"convert {FILES:,} 1080p files, {job}", PEER, peer_s, lapdata_s, 8)


def labelme_seconds(source: Path, out: Path, classes: Path) -> float:
    labelme = labelme_python()
    return wall_seconds(labelme, "-W", "ignore", "-c", LABELME_LOOP, source, out, classes)


def check_equal(ours: Path, theirs: Path) -> None:
    for mask in theirs.iterdir():
        if not np.array_equal(Image.open(mask), Image.open(ours / mask.name)):
            raise AssertionError(f"{mask.name} differs from LabelMe's")


def surgical_jpeg(data: Path) -> bytes:
    """A real frame, as large as LabelMe would store it."""
    frame = Image.open(min((data / "endoscapes" / "images").iterdir()))
    jpeg = io.BytesIO()
    frame.resize((WIDTH, HEIGHT)).save(jpeg, "JPEG", quality=95)
    return jpeg.getvalue()


def write_files(folder: Path, jpeg: bytes, files: Iterable[list], *, embedded: bool) -> None:
    """`files` has the shapes of each."""
    folder.mkdir(parents=True)
    for number, shapes in enumerate(files):
        picture = folder / f"{number:04}.jpg"
        if not embedded:
            picture.write_bytes(jpeg)
        document = {
            "version": "5.5.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": picture.name,
            "imageData": base64.b64encode(jpeg).decode() if embedded else None,
            "imageHeight": HEIGHT,
            "imageWidth": WIDTH,
        }
        picture.with_suffix(".json").write_text(json.dumps(document, indent=2))


def blob(random: np.random.Generator, vertices=(20, 80), radius=(80, 330), names=NAMES) -> dict:
    angles = np.linspace(0, 2 * np.pi, random.integers(*vertices), endpoint=False)
    radii = random.uniform(*radius) * (1 + 0.25 * np.sin(3 * angles + random.uniform(0, 6)))
    centre = random.uniform((200, 200), (WIDTH - 200, HEIGHT - 200))
    points = centre + radii[:, None] * np.column_stack((np.cos(angles), np.sin(angles)))
    label = str(random.choice(names[1:]))
    return {"label": label, "points": points.tolist(), "group_id": None, "shape_type": "polygon"}
