"""Keep a workspace of this format for `test_formats.py`: `python -m tests.store.formats.make`.

The archive of a format that has been released is never made again.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from lapdata import Workspace
from lapdata.domain.review import Decision
from lapdata.store.database import FORMAT_VERSION
from lapdata.video.writing import write_video
from tests.kept import annotate, approve, contents, judge
from tests.screened import with_screen
from tests.workspaces import TEAM, drawn_still, square, write_dataset

SIZE = (48, 32)


def make_study(root):
    """Its sources are inside it, so that it holds no path of the machine that made it."""
    workspace = with_screen(Workspace.init(root), on=False)
    stills = write_dataset(root / "stills", {"a": "train", "b": "val", "c": "test"}, 1, SIZE)
    workspace.import_annotations(stills, patients=stills / "patients.csv", approved=True)
    write_video(root / "film.mp4", (drawn_still(f"film{n}", SIZE)[0] for n in range(4)), 1)
    (stills / "film.csv").write_text("file,patient,split\nfilm.mp4,film,train")
    workspace.ingest(root / "film.mp4", exact=True, patients=stills / "film.csv")
    workspace.blackout("film.mp4", add=["0,0,10,10"])
    for name, tier in TEAM.items():
        workspace.add_person(name, tier)
    approved, waiting, held, _ = (f.id for f in workspace.frames() if f.source == "film.mp4")
    annotate(workspace, approved)
    judge(workspace, approved, "reviewer1", Decision.REJECT)
    annotate(workspace, approved, square(left=20.0))
    approve(workspace, approved)
    annotate(workspace, waiting)
    workspace.hold([held], "shows a face")
    workspace.export()
    for name in ("stills", ".locks", "masks"):
        shutil.rmtree(root / name, ignore_errors=True)
    (root / "blackout.html").unlink()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        make_study(Path(scratch).resolve())
        with ZipFile(Path(__file__).with_name(f"{FORMAT_VERSION}.zip"), "w") as archive:
            for name, content in sorted(contents(Path(scratch)).items()):
                archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)
