"""A small study with every kind of recorded file, and ways to harm a workspace."""

import shutil
import sqlite3
from contextlib import closing

from sqlalchemy import update

from lapdata import Workspace
from lapdata.domain.review import Decision
from lapdata.store import tables
from lapdata.store.database import GUARDS
from lapdata.store.recorded import checksum_of
from lapdata.store.store import now
from lapdata.workflows.learning.examples import approved_examples
from lapdata.workflows.learning.runs import begin_run
from lapdata.workflows.splits.splitting import fix_split
from tests.screened import film
from tests.workspaces import TEAM, answer, approved_workspace, square, task_of


def kept_study(folder):
    """Imported stills of a, b (train), c (val) and d (test); a blacked-out video of the patient
    "film" (train), whose first frame the team has approved; their masks; and the run "first"."""
    workspace = approved_workspace(folder)
    for name, tier in TEAM.items():
        workspace.add_person(name, tier)
    (folder / "film.csv").write_text("file,patient,split\nfilm.mp4,film,train")
    frame = film(workspace, "film", "." * 12, rate=4, patients=folder / "film.csv")[0]
    workspace.blackout("film.mp4", add=["0,0,30,30"])
    annotate(workspace, frame)
    approve(workspace, frame)
    fix_split(workspace)
    run = begin_run(workspace, "first", "quick", 0, approved_examples(workspace, ["train"]), [])
    run.folder.mkdir(parents=True)
    for name in ("run.json", "model.safetensors"):
        (run.folder / name).write_text(f"stands in for {name}")
    checksums = {file.name: checksum_of(file) for file in run.folder.iterdir()}
    with workspace.writing() as connection:
        connection.execute(update(tables.runs), {"finished_at": now(), "checksums": checksums})
    return workspace


def annotate(workspace, frame, annotation=None):
    if workspace.log(frame).frame.state == "unlabelled":
        workspace.assign([frame], to="annotator1")
    answer(workspace, task_of(workspace, frame), annotation or square())


def judge(workspace, frame, by, decision=Decision.APPROVE, correction=None):
    workspace.assign([frame], to=by)
    receipt = answer(workspace, task_of(workspace, frame), correction, decision, "a comment")
    assert receipt.doubt is None


def approve(workspace, frame):
    for by in ("reviewer1", "auditor1"):
        assert not workspace.approve([frame], by=by).problems


def copy_of(workspace, folder):
    return Workspace.open(shutil.copytree(workspace.root, folder))


def sql(workspace, query):
    with closing(sqlite3.connect(workspace.root / "lapdata.db")) as database:
        return database.execute(query).fetchall()


def tamper(workspace, script):
    """Change rows behind the triggers' and the foreign keys' backs."""
    lifted = "".join(f"DROP TRIGGER {name};" for name in GUARDS)
    with closing(sqlite3.connect(workspace.root / "lapdata.db")) as database:
        database.executescript(f"BEGIN; {lifted} {script}; {';'.join(GUARDS.values())}; COMMIT")


def spoil(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0xFF
    file.write_bytes(content)


def spoil_index(workspace):
    """Flip a bit of one entry, which only an integrity check notices."""
    [(page,)] = sql(
        workspace, "SELECT rootpage FROM sqlite_master WHERE name = 'ix_frames_video_id'"
    )
    [(size,)], [(key,)] = (
        sql(workspace, "PRAGMA page_size"),
        sql(workspace, "SELECT id FROM videos"),
    )
    content = bytearray((workspace.root / "lapdata.db").read_bytes())
    content[content.index(key.encode(), (page - 1) * size, page * size) + 9] ^= 1
    (workspace.root / "lapdata.db").write_bytes(content)


def contents(folder, pattern="**/*"):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.glob(pattern) if f.is_file()}


def when(activity, action):
    """A progress callback that acts once, at the first report of an activity."""
    waiting = [action]

    def progress(reported, done, total):
        if reported == activity and done and waiting:
            waiting.pop()()

    return progress
