"""Reading an export's folder, and changing a workspace between exports."""

import csv

import numpy as np
from PIL import Image

from tests.workspaces import TEAM, answer, task_of


def manifest(folder, name="manifest.csv"):
    with (folder / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def pixels(path):
    return np.asarray(Image.open(path))


def contents(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def redraw(workspace, frame, annotation):
    """Take an approved frame through review again, with other shapes."""
    if not workspace.team():
        for name, tier in TEAM.items():
            workspace.add_person(name, tier)
    workspace.reopen([frame])
    workspace.assign([frame], to="annotator1")
    answer(workspace, task_of(workspace, frame), annotation)
    workspace.approve([frame], by="reviewer1")
    workspace.approve([frame], by="auditor1")
