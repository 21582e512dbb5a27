"""The small drawn study that the commands run on, and stand-ins for the pretrained networks.

A scene is a folder with the workspace `study`, and beside it sources and outputs.
"""

import json
import sys
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
import typer
from sqlalchemy import insert

from lapdata import Workspace
from lapdata.cli import main as cli
from lapdata.domain.review import Channel
from lapdata.store import tables
from lapdata.system.parallel import keep_to_cores
from lapdata.video.writing import write_video
from lapdata.workflows.review.answers import Answer, receive
from lapdata.workflows.review.desk import open_desk
from tests.screened import ByColour, picture_of, with_screen
from tests.workspaces import TEAM, answer, square, task_of, write_dataset

STUDY = "study"
_SIDES = {"a": "train", "b": "train", "c": "val", "d": "test"}
_SIZE = (48, 32)
_PATCH = pytest.MonkeyPatch()


def lapdata(*words):
    """As the command line would, in the current folder."""
    sys.argv = ["lapdata", *words]
    cli.main()


def quicken():
    """Parse the commands' signatures once, and stay on one thread, which is safe to fork."""
    _PATCH.setattr(cli, "app", typer.main.get_command(cli.app))
    _PATCH.setattr("lapdata.workflows.privacy.screening._load_screen", lambda *_: ByColour())
    cv2.setNumThreads(0)
    keep_to_cores(1)


@cache
def stand_in_networks():
    import torch

    from lapdata.models.predictor import Predictor
    from tests.stand_in_encoder import put_in_place

    torch.set_num_threads(1)
    put_in_place(_PATCH)
    _PATCH.setattr("lapdata.models.training._CHECKPOINT_SECONDS", 0)
    _PATCH.setattr("lapdata.workflows.scoring.compare._MOST_TIMINGS", 1)
    _PATCH.setattr(Predictor, "as_onnx", lambda _: b"stands in for a minute's conversion")


def film(path, script):
    pictures = (picture_of(letter, f"{path.stem}{n}") for n, letter in enumerate(script))
    write_video(Path(path), map(np.ascontiguousarray, pictures), 1)


def sources():
    write_dataset(Path("../labelled"), _SIDES, 1, _SIZE)
    write_dataset(Path("../new"), {"e": "train"}, 2, _SIZE)
    film(Path("../theatre/one.mp4"), "X....")
    film(Path("../theatre/two.mp4"), "..")
    Path("../labels.txt").write_text("background\ndisc\nbox")
    Path("../film.csv").write_text("file,patient,split,start,end\nfilm.mp4,film,train,0,3.5")


def study():
    """Approved stills of a, b (train), c (val) and d (test), a team, and four frames of a video
    that lies in the workspace."""
    workspace = with_screen(Workspace.init("."))
    labelled = Path("../labelled")
    workspace.import_annotations(labelled, patients=labelled / "patients.csv", approved=True)
    film(Path("videos/film.mp4"), "." * 6)
    assert workspace.ingest("videos", exact=True, patients="../film.csv").frames_added == 4
    for name, tier in TEAM.items():
        workspace.add_person(name, tier)
    Path("models").mkdir()
    Path("models/tiny.toml").write_text(
        'extends = "amay-net"\n'
        '[network]\nbackbone = "test_resnet"\nchannels = 16\npretrained = false\n'
        "[training]\nwidth = 64\nbatch = 2\nepochs = 2\n"
    )


def filmed():
    """The ids of the video's frames."""
    return [frame.id for frame in Workspace.open().frames() if frame.source == "film.mp4"]


def annotated():
    workspace, frame = Workspace.open(), filmed()[0]
    workspace.assign([frame], to="annotator1")
    answer(workspace, task_of(workspace, frame), square())


def set_aside():
    workspace, frame = Workspace.open(), filmed()[0]
    workspace.assign([frame], to="annotator1")
    task = task_of(workspace, frame)
    with open_desk(workspace) as desk:
        receive(desk, Answer(task.assignment, Channel.LABELME, square(), doubt="it came late"))


def fill_in_pack():
    for file in Path("../pack").glob("*.json"):
        content = json.loads(file.read_bytes())
        corners = [[5, 5], [40, 5], [20, 30]]
        content["shapes"] = [{"label": "hepatic vein", "shape_type": "polygon", "points": corners}]
        file.write_text(json.dumps(content))


def damage():
    """A still, a video's frame and its blacked-out copy are lost, and a mask is wrong."""
    for pattern in ("stills/*/*", "blacked-out/*/*", "[0-9a-f]" * 16 + "/*"):
        min(Path("frames").glob(pattern)).unlink()
    first, *_, last = sorted(Path("masks").glob("*/*"))
    first.write_bytes(last.read_bytes())


def move_video():
    Path("../archive").mkdir()
    Path("videos/film.mp4").rename("../archive/renamed.mp4")


def linked():
    """The leak guard has taken a frame of a and one of d for the same footage."""
    workspace = Workspace.open()
    pair = sorted(f.id for f in workspace.frames() if f.source in ("a_0.png", "d_0.png"))
    workspace.split(fix=True)
    with workspace.writing() as connection:
        connection.execute(insert(tables.frame_matches).values(pair))
    workspace.split(fix=True)


def unlinking():
    return f"patients unlink a d --confirm {Workspace.open().unlink('a', 'd').code}"


def paint_masks():
    from lapdata.workflows.learning.examples import approved_examples

    approved_examples(Workspace.open(), ["train"])
