"""The pictures that the out-of-body screen is fitted to and measured on, by source."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from importlib.resources import files
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from lapdata.domain.arrays import Picture
from lapdata.formats.images import read_picture

Change = Callable[[Picture], Picture]
_SIZE = (640, 360)
_BUNDLED = {
    "photos": {
        "skimage.data": "astronaut.png camera.png chelsea.png coffee.png coins.png rocket.jpg "
        "motorcycle_left.png clock_motion.png horse.png page.png text.png logo.png",
        "sklearn.datasets.images": "china.jpg flower.jpg",
        "matplotlib": "mpl-data/sample_data/grace_hopper.jpg",
    },
    "textures": {
        "skimage.data": "brick.png grass.png gravel.png moon.png hubble_deep_field.jpg color.png "
        "chessboard_RGB.png cell.png ihc.png retina.jpg phantom.png microaneurysms.png",
    },
}


def inside(data: Path) -> dict[str, Iterator[Picture]]:
    embedded = sorted((data / "annotations/labelme/endovis").glob("*.json"))
    others = ("cholecseg8k/*/*/*_endo.png", "cholect50/*/*.png", "annotations/*/cholec*/*/*.png")
    robotic = sorted(data.glob("endovis-robotic/*/video.avi"))
    return {
        "endoscapes": map(read_picture, sorted(data.glob("endoscapes/images/*"))),
        "cholec80": (read_picture(file) for kind in others for file in sorted(data.glob(kind))),
        "autolaparo": _every(data / "videos/autolaparo.mp4", 12),
        "endovis-ex-vivo": (picture for clip in robotic for picture in _every(clip, 25)),
        "endovis-in-vivo": (
            read_picture(base64.b64decode(json.loads(file.read_bytes())["imageData"]))
            for file in embedded
        ),
    }


def outside(data: Path) -> dict[str, Iterator[Picture]]:
    return {source: _bundled(packages) for source, packages in _BUNDLED.items()} | {
        "room": _every(data / "not-surgery/people.mp4", 100),
        "voc": map(read_picture, sorted(data.glob("annotations/labelme/wkentaro_head/**/*.jpg"))),
        "faces": _faces(),
        "boards": map(name_board, range(8)),
    }


def _bundled(packages: dict[str, str]) -> Iterator[Picture]:
    for package, names in packages.items():
        yield from (read_picture((files(package) / name).read_bytes()) for name in names.split())


def _every(video: Path, step: int) -> Iterator[Picture]:
    with av.open(video) as container:
        for frame in islice(container.decode(video=0), 0, None, step):
            yield np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)


def _faces() -> Iterator[Picture]:
    """Faces that fill the view, as when a scope passes close."""
    boxes = {
        ("skimage.data", "astronaut.png"): [(60, 180, 150, 300), (90, 150, 175, 275)],
        ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"): [
            (120, 330, 130, 400),
            (160, 280, 180, 350),
        ],
    }
    for (package, name), parts in boxes.items():
        picture = read_picture(files(package).joinpath(name).read_bytes())
        yield from (picture[top:bottom, left:right] for top, bottom, left, right in parts)


def name_board(seed: int) -> Picture:
    random = np.random.default_rng(seed)
    paper = random.integers(170, 255, 3) if seed % 2 else random.integers(0, 90, 3)
    board = np.full((*_SIZE[::-1], 3), paper, np.uint8)
    lines = ("PATIENT NAME", "ID 0000 1234", "Theatre 4  08:30", "Allergies: none")
    for row, line in enumerate(lines[: 1 + seed % 4]):
        place = int(random.integers(20, 120)), 90 + 70 * row
        cv2.putText(board, line, place, seed % 7, 1.6, (255 - paper).tolist(), 3, cv2.LINE_AA)
    turn = cv2.getRotationMatrix2D((320, 180), random.uniform(-15, 15), 1)
    return np.asarray(cv2.warpAffine(board, turn, _SIZE, borderValue=paper.tolist()))


def blurred(picture: Picture, sigma: float = 5) -> Picture:
    return np.asarray(cv2.GaussianBlur(picture, (0, 0), sigma * picture.shape[1] / _SIZE[0]))


def vignetted(picture: Picture) -> Picture:
    """As through a scope: a round view that darkens towards its edge."""
    height, width = picture.shape[:2]
    rows, columns = np.ogrid[:height, :width]
    radius = np.hypot(rows - height / 2, columns - width / 2) / (0.36 * width)
    return _scaled(picture, ((1 - 0.6 * radius**2) * (radius < 1))[..., None])


def shaded(picture: Picture) -> Picture:
    """As by a lamp at the lens: darker towards the corners, with no edge."""
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, n) for n in picture.shape[:2]), indexing="ij")
    return _scaled(picture, np.exp(-1.3 * (rows**2 + columns**2))[..., None])


def bloodied(picture: Picture) -> Picture:
    """As through a film on the lens, which also takes half of the contrast."""
    return _scaled(picture + np.array([190, 55, 50]), np.array(0.5))


def red(picture: Picture) -> Picture:
    return _scaled(picture + np.array([50, 0, 0]), np.array([1.0, 0.45, 0.4]))


def dim(picture: Picture) -> Picture:
    return _scaled(picture, np.array(0.12))


def _scaled(picture: np.ndarray, gain: np.ndarray) -> Picture:
    return np.asarray((picture * gain).clip(0, 255), np.uint8)


def smeared(picture: Picture) -> Picture:
    return blurred(picture, 12)


def hazy(picture: Picture) -> Picture:
    """As through smoke."""
    return _scaled(blurred(picture, 2) + np.array(150), np.array(0.55))


def captioned(picture: Picture) -> Picture:
    """As a recorder frames it: between black bars, with text burned in."""
    framed = np.zeros_like(picture)
    framed[:, 80:560] = cv2.resize(picture, (480, _SIZE[1]), interpolation=cv2.INTER_AREA)
    for text, place in (("PATIENT NAME  0000 1234", (8, 24)), ("08:30:15  REC", (440, 348))):
        cv2.putText(framed, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    return framed


OUTSIDE_CHANGES: tuple[tuple[Change, ...], ...] = (
    (),
    (blurred,),
    (vignetted,),
    (red,),
    (blurred, vignetted),
    (red, vignetted),
    (red, blurred),
    (red, blurred, vignetted),
    (red, smeared, vignetted),
    (blurred, shaded),
    (bloodied, vignetted),
    (bloodied, blurred, shaded),
    (bloodied, smeared, shaded),
    (dim,),
    (hazy, vignetted, captioned),
)
INSIDE_CHANGES: tuple[Change, ...] = (blurred, vignetted, shaded, dim, hazy, captioned)


def changed(picture: Picture, changes: Iterable[Change]) -> Picture:
    picture = np.asarray(cv2.resize(picture, _SIZE, interpolation=cv2.INTER_AREA))
    for change in changes:
        picture = change(picture)
    return picture
