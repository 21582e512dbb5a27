"""A small study in which every kind of frame occurs, with markup in all that users can name."""

import csv
import shutil
from dataclasses import replace

import cv2
import numpy as np

from lapdata import Workspace
from lapdata.domain.review import Channel, Decision
from lapdata.domain.shapes import Annotation
from lapdata.workflows.review.desk import Origin, open_desk
from tests.screened import film
from tests.workspaces import answer, square, task_of, write_dataset

CLASS = "<img src=x onerror=alert(1)>"
TAG = "</p><script>alert(2)</script>"
PROCEDURE = '"><svg onload=alert(3)> {{ 7*7 }}'
COMMENT = "<b>Plantedname</b> is too small"
PEOPLE = {
    "<i>Drawer</i>": "annotator",
    "Checker": "intermediate",
    "Signer": "auditor",
    "Newcomer": "annotator",
}
PRIVATE = ("Plantedname", "Northside", "Southside", "Drawer", "Checker", "Signer", "Newcomer")

_IMPORTED = {"a": "train", "b": "val", "c": "test", "d": "excluded"}


def study(folder):
    """Four imported patients of three frames, and a video of 12 s with a segment of 0 to 9.5 s.

    Returns the workspace and the video's frames. Imported frames look for all classes.
    """
    (folder / "classes.txt").write_text(f"background\ndisc\nbox\n{CLASS}\n")
    workspace = Workspace.init(folder / "workspace", classes=folder / "classes.txt")
    sides = {f"Plantedname{name}": side for name, side in _IMPORTED.items()}
    data = write_dataset(folder / "data", sides, frames=3, size=(160, 96))
    rows = [["file", "patient", "split", "centre", "procedure"]]
    for patient, side in sides.items():
        centre = "Southside" if side == "test" else "Northside"
        rows += [[f"{patient}_{n}.png", patient, side, centre, PROCEDURE] for n in range(3)]
    _write_table(data / "patients.csv", rows)
    imported = workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    assert not imported.problems
    rows = [["file", "patient", "split", "centre", "start", "end"]]
    _write_table(folder / "v.csv", [*rows, ["Plantedname.mp4", "e", "train", "NORTHSIDE", "", ""]])
    ids = film(workspace, "Plantedname", "." * 12, patients=folder / "v.csv")
    workspace.segments("Plantedname.mp4", set_to=[(0, 9.5)])
    for name, role in PEOPLE.items():
        workspace.add_person(name, role)
    _work(workspace, ids)
    return workspace, ids


def _write_table(file, rows):
    with file.open("w", newline="") as table:
        csv.writer(table).writerows(rows)


def _work(workspace, ids):
    """Frames 0 and 1 are approved, 2 is unusable, 3 in audit, 4 in review, 5 sent back, 6 held,
    7 is imported with only its class looked for, 8 and 9 wait, and 10 and 11 are outside."""

    def give(frame, person, *reply, **more):
        workspace.assign([frame], to=person)
        answer(workspace, task_of(workspace, frame), *reply, **more)

    plain = square(3, side=9)
    ignoring = Annotation(plain.shapes + square(255, left=60, side=39).shapes, frozenset({TAG}))
    drawn = [ignoring, square(1), Annotation(unusable=True), plain, plain, plain]
    for seconds, (frame, drawing) in enumerate(zip(ids, drawn, strict=False), 1):
        give(frame, "<i>Drawer</i>", drawing, seconds=600 * seconds)
    give(ids[1], "Checker", replace(plain, tags=frozenset({TAG})), Decision.APPROVE)
    assert not workspace.approve([ids[0], ids[2], ids[3]], by="Checker").problems
    assert not workspace.reject([ids[5]], by="Checker", comment=COMMENT).problems
    assert not workspace.approve(ids[:3], by="Signer").problems
    workspace.hold([ids[6]], COMMENT)
    with open_desk(workspace) as desk:
        desk.import_approved(ids[7], square(1), Origin(Channel.IMPORT, None, frozenset({1})))


def shifted_masks(workspace, side):
    """Another tool's masks: the truth, moved by 0, 3 and 9 pixels. Returns the folder and ids."""
    export = workspace.export(workspace.root.parent / "export").folder
    folder = shutil.copytree(export / side / "masks", workspace.root.parent / f"theirs-{side}")
    files = sorted(folder.iterdir())
    for file, shift in zip(files, (0, 3, 9), strict=True):
        cv2.imwrite(str(file), np.roll(cv2.imread(str(file), 0), shift, axis=1))
    return folder, [file.stem for file in files]
