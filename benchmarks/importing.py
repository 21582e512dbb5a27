"""Reading COCO beside the usual pycocotools script, on real frames and their real masks."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from benchmarks.timing import LAPDATA, Ratio, wall_seconds
from lapdata import Workspace

FRAMES = 400
WIDTH, HEIGHT = 1920, 1080
PEER = "pycocotools and Pillow"

ANN_TO_MASK_LOOP = """
import sys
from pathlib import Path
import numpy as np
from PIL import Image
from pycocotools.coco import COCO

coco, out = COCO(sys.argv[1]), Path(sys.argv[2])
out.mkdir()
for image in coco.imgs.values():
    mask = np.zeros((image["height"], image["width"]), np.uint8)
    for annotation in coco.imgToAnns[image["id"]]:
        mask[coco.annToMask(annotation) == 1] = annotation["category_id"]
    Image.fromarray(mask).save(out / Path(image["file_name"]).with_suffix(".png").name)
"""


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    """`import` also decodes, checks and stores each picture, which the script never opens."""
    source, classes = scratch / "coco", data / "endoscapes" / "classes.txt"
    file = write_coco(source, data / "endoscapes", classes.read_text().split())
    ours, theirs = scratch / "ours", scratch / "theirs"
    peer_s = wall_seconds(sys.executable, "-W", "ignore", "-c", ANN_TO_MASK_LOOP, file, theirs)
    convert_s = wall_seconds(*LAPDATA, "convert", source, ours, "--classes", classes)
    for mask in theirs.iterdir():
        if not np.array_equal(cv2.imread(str(mask), 0), cv2.imread(str(ours / mask.name), 0)):
            raise AssertionError(f"{mask.name} differs from pycocotools'")
    yield Ratio(f"convert {FRAMES} 1080p COCO frames", PEER, peer_s, convert_s)
    workspace = Workspace.init(scratch / "workspace", classes=classes).root
    where = ("--patient-pattern", r"^\d+", "--workspace", workspace)
    import_s = wall_seconds(*LAPDATA, "import", source, "--approved", *where)
    yield Ratio(f"import {FRAMES} 1080p COCO frames and pictures", PEER, peer_s, import_s)
    shutil.rmtree(workspace)


def write_coco(folder: Path, endoscapes: Path, names: list[str]) -> Path:
    """Every other frame has polygons, and the rest RLE."""
    folder.mkdir()
    images, annotations = [], []
    for number, file in enumerate(sorted((endoscapes / "images").iterdir())[:FRAMES]):
        cv2.imwrite(str(folder / file.name), cv2.resize(cv2.imread(str(file)), (WIDTH, HEIGHT)))
        images.append({"id": number, "file_name": file.name, "width": WIDTH, "height": HEIGHT})
        small = np.array(Image.open(endoscapes / "masks" / f"{file.stem}.png"))
        mask = cv2.resize(small, (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)
        for class_id in range(1, len(names)):
            if (small == class_id).any() and (drawn := segmentation(mask == class_id, number % 2)):
                ids = {"id": len(annotations), "image_id": number, "category_id": class_id}
                annotations.append(ids | {"segmentation": drawn})
    categories = [{"id": class_id, "name": name} for class_id, name in enumerate(names)][1:]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(document))
    return folder / "annotations.json"


def segmentation(region: np.ndarray, as_polygons: int) -> list | dict:
    if not as_polygons:
        rle = coco_mask.encode(cv2.transpose(region.view(np.uint8)).T)
        return rle | {"counts": rle["counts"].decode()}
    rings = cv2.findContours(region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    polygons = (cv2.approxPolyDP(ring, 2, closed=True) for ring in rings)
    return [polygon.ravel().tolist() for polygon in polygons if len(polygon) > 2]
