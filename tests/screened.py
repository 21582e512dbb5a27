"""Workspaces with the out-of-body screen on, and a stand-in for its model that goes by colour."""

import numpy as np

from lapdata import Workspace
from lapdata.domain.privacy import Sight
from lapdata.formats.images import read_picture
from lapdata.video.writing import write_video
from tests.workspaces import TEAM, drawn_still

SIZE = (160, 96)


def picture_of(letter, name):
    """ "." is tissue, "X" a green room, "?" something dim and "_" black."""
    tissue = drawn_still(name, SIZE)[0]
    return {".": tissue, "X": tissue[..., (1, 0, 2)], "?": tissue // 8, "_": tissue * 0}[letter]


class ByColour:
    def __init__(self):
        self.seen = 0

    def miniature(self, picture):
        return picture

    def sights(self, pictures):
        self.seen += len(pictures)
        for red, green, _ in (picture.mean((0, 1)) for picture in pictures):
            if red + green < 50:
                yield Sight.UNCLEAR if red > 5 else Sight.BLACK
            else:
                yield Sight.OUTSIDE if green > red else Sight.INSIDE


def with_screen(workspace, on=True, more=""):
    """The same workspace, with new settings."""
    settings = f'screen = {str(on).lower()}\ndescriptor = "colours"\n{more}'
    (workspace.root / "lapdata.toml").write_text(settings)
    return Workspace.open(workspace.root)


def film(workspace, name, script, rate=1, **options):
    """Ingest a video with one frame for each letter. Returns the ids of all its frames."""
    path = workspace.root.parent / f"{name}.mp4"
    if not path.exists():
        pictures = (picture_of(letter, f"{name}{n}") for n, letter in enumerate(script))
        write_video(path, map(np.ascontiguousarray, pictures), rate)
    assert not workspace.ingest(path, exact=True, **options).problems
    return [frame.id for frame in workspace.frames() if frame.source == path.name]


def screened_workspace(folder, **settings):
    """`folder/workspace`, with a team and no frames."""
    workspace = with_screen(Workspace.init(folder / "workspace"), **settings)
    for name, tier in TEAM.items():
        workspace.add_person(name, tier)
    return workspace


def holds(workspace, frame_ids):
    """A letter for each frame: "H" if it is held."""
    held = {frame.id for frame in workspace.frames(flag="out_of_body")}
    return "".join("H" if frame in held else "." for frame in frame_ids)


def corner(source):
    """The brightest value in the top left quarter."""
    picture = read_picture(source)
    return picture[: len(picture) // 2, : picture.shape[1] // 2].max()
