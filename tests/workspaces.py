"""Small workspaces of drawn stills, and people who answer as an editor would."""

import zlib

import cv2
import numpy as np

from lapdata import Workspace
from lapdata.domain.review import Channel, Tier
from lapdata.domain.shapes import Annotation, Shape
from lapdata.workflows.review.answers import Answer, receive
from lapdata.workflows.review.desk import open_desk
from lapdata.workflows.review.queues import open_tasks

TEAM = {"annotator1": Tier.ANNOTATOR, "reviewer1": Tier.INTERMEDIATE, "auditor1": Tier.AUDITOR}


def drawn_still(name, size=(96, 64)):
    """A textured picture with a disc of class 1 and a box of class 2, and its mask."""
    width, height = size
    random = np.random.default_rng(zlib.crc32(name.encode()))
    mask = np.zeros((height, width), np.uint8)
    x, y = (random.uniform(0.2, 0.4, 2) * (width, 2 * height)).astype(int).tolist()
    cv2.circle(mask, (x, y), height // 5, 1, -1)
    mask[height - y : height - y + height // 5, width - x : width - x + width // 6] = 2
    colours = np.array([(150, 60, 60), (220, 210, 120), (60, 70, 180)])
    return (colours[mask] + random.integers(-30, 30, (height, width, 3))).astype(np.uint8), mask


def write_dataset(folder, sides, frames=2, size=(96, 64)):
    """`images/`, `masks/` and `patients.csv`. `sides` maps each patient to a side, or to ""."""
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    rows = ["file,patient,split,video,time"]
    for patient, side in sides.items():
        for number in range(frames):
            name = f"{patient}_{number}.png"
            picture, mask = drawn_still(name, size)
            cv2.imwrite(str(folder / "images" / name), picture[..., ::-1])
            cv2.imwrite(str(folder / "masks" / name), mask)
            rows.append(f"{name},{patient},{side},clip,{number}")
    (folder / "patients.csv").write_text("\n".join(rows))
    return folder


def approved_workspace(folder, sides=None, frames=2, size=(96, 64)):
    """`folder/workspace`, with the default classes and imported, approved frames."""
    sides = sides or {"a": "train", "b": "train", "c": "val", "d": "test"}
    data = write_dataset(folder / "data", sides, frames, size)
    workspace = Workspace.init(folder / "workspace")
    result = workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    assert not result.problems
    return workspace


def give_still(workspace, name, patient, picture, side=""):
    """Import one more approved frame, of this RGB picture."""
    data = write_dataset(workspace.root.parent / f"with-{name}", {}, 0)
    cv2.imwrite(str(data / "images" / name), picture[..., ::-1])
    cv2.imwrite(str(data / "masks" / name), drawn_still(name)[1])
    (data / "patients.csv").write_text(f"file,patient,split\n{name},{patient},{side}")
    result = workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    assert not result.problems


def team_workspace(folder, patients="ab", frames=2, size=(96, 64)):
    """`folder/workspace`, with unlabelled frames and one person in each tier."""
    data = write_dataset(folder / "data", dict.fromkeys(patients, ""), frames, size)
    workspace = Workspace.init(folder / "workspace")
    assert not workspace.ingest(data / "images", patients=data / "patients.csv").problems
    for name, tier in TEAM.items():
        workspace.add_person(name, tier)
    return workspace


def square(class_id=1, left=10.0, side=20.0):
    corners = ((left, 10.0), (left + side, 10.0), (left + side, 10 + side), (left, 10 + side))
    return Annotation((Shape(class_id, "polygon", corners),))


def task_of(workspace, frame):
    return next(task for task in open_tasks(workspace) if task.frame == frame)


def answer(workspace, task, annotation=None, decision=None, comment="", seconds=None):
    given = Answer(
        task.assignment, Channel.LABELME, annotation or task.base, decision, comment, seconds
    )
    with open_desk(workspace) as desk:
        return receive(desk, given)
