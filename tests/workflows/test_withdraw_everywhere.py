"""After every command that stores something has run, `withdraw` still leaves no trace."""

import re
from pathlib import Path

import pytest
from sqlalchemy import insert, select

from lapdata import Workspace
from lapdata.store import tables
from lapdata.store.erasure import rows_of
from lapdata.workflows.intake.patients import find_patient
from lapdata.workflows.splits.links import link_patients
from tests.planted import NAME, PATIENT, frames_of, planted_workspace, traces_of
from tests.screened import with_screen
from tests.searching import sightings
from tests.stand_in_encoder import stand_in_encoder  # noqa: F401
from tests.workspaces import answer, square, task_of

# Pictures cannot be searched for words. So a kind of file may stay only if its path names its frame
# or picture, where the search finds it, or if it shows no frame.
MAY_STAY = re.compile(
    r"(frames|masks|cache)/.*[0-9a-f]{16}.*"
    r"|(packs|exports)/.*"
    r"|runs/[^/]+/(run\.json|\w+\.safetensors|[\w-]+\.csv)"
    r"|(runs/)?\.locks/.*|lapdata\.(db|toml)"
    r"|runs/[^/]+/evaluation-\w+\.json"
)
TESTED_APART = {"ingest", "import_annotations", "browse", "serve", "sync", "use_server", "withdraw"}
# These store no frame's data in a place of their own.
NOTHING_NEW = {
    *("init", "open_or_init", "add_class", "rename_class", "move", "patients", "release", "status"),
    *("frames", "log", "add_person", "remove_person", "team", "simulate", "reject", "reopen"),
    *("aside", "resolve", "logins", "reset_password", "predict", "predict_video", "predict_live"),
    *("runs", "describe_runs", "export_onnx", "summarise_findings", "compare", "count_frames"),
    *("releases", "compare_releases", "rebuild_release", "verify", "backup"),
}


def use_everything(workspace):
    filmed = [frame.id for frame in frames_of(workspace) if frame.source.endswith(".mp4")]
    video = f"{NAME} video.mp4"
    workspace.screen(imported=True)
    workspace.blackout(video, add=["0,0,20,20"])
    workspace.assign(filmed[:1], to="annotator1")
    answer(workspace, task_of(workspace, filmed[0]), square())
    for reviewer in ("reviewer1", "auditor1"):
        workspace.approve(filmed[:1], by=reviewer)
    workspace.train("quick", name="first")
    workspace.blackout(video, add=["80,80,100,100"])  # Its frames get new checksums.
    workspace.propagate()
    workspace.preannotate()
    workspace.select(2)
    workspace.check()
    workspace.pack("annotator1")
    workspace.export(format=["masks", "coco", "labelme", "nnunet", "clips"])
    workspace.export(format="yolo")
    workspace.segments()
    workspace.hold(filmed[-1:])
    workspace.held()
    workspace.evaluate()
    workspace.agreement()
    workspace.split()
    workspace.report()
    add_rarer_rows(workspace, filmed[0])
    workspace.unlink(PATIENT, "b", confirm=workspace.unlink(PATIENT, "b").code)


def add_rarer_rows(workspace, frame):
    other = frames_of(workspace, "a")[0].id
    with workspace.writing() as connection:
        for name in "ab":
            link_patients(connection, *(find_patient(connection, n) for n in (PATIENT, name)), "?")
        connection.execute(insert(tables.frame_matches).values(sorted((frame, other))))
        theirs = select(tables.assignments.c.id).where(tables.assignments.c.frame_id == frame)
        keys = {"frame_id": frame, "assignment_id": connection.scalar(theirs)}
        for table in (tables.readings, tables.label_studio_tasks):
            required = (column.name for column in table.c if not column.nullable)
            connection.execute(insert(table), {name: keys.get(name, 1) for name in required})


def tables_without_a_row_of_the_patient(workspace):
    """`use_everything` has to fill each table that can have one."""
    with workspace.reading() as connection:
        patient = [find_patient(connection, PATIENT)]
        return [
            table.name
            for table in tables.metadata.sorted_tables
            if (theirs := rows_of(table, patient)) is not None
            and not connection.execute(select(table).where(theirs)).first()
        ]


def test_each_command_is_run_here_or_is_known_to_store_nothing_new():
    commands = {name for name in vars(Workspace) if not name.startswith("_")}
    assert commands - set(use_everything.__code__.co_names) - TESTED_APART - NOTHING_NEW == set()


@pytest.mark.slow
def test_nothing_stays_and_the_run_is_marked(tmp_path, stand_in_encoder, stand_in_screen, caplog):  # noqa: F811
    workspace = with_screen(planted_workspace(tmp_path))
    use_everything(workspace)
    assert tables_without_a_row_of_the_patient(workspace) == []
    traces = traces_of(workspace)
    places = {name.split("/")[1] for name in sightings(workspace.root, traces)}
    assert places >= {"frames", "masks", "cache", "packs", "exports", "held.html", "lapdata.db"}

    result = workspace.withdraw(PATIENT, erase=True)
    assert (result.finished, result.holdings.runs) == (True, ["first"])
    assert sightings(workspace.root, traces) == {}
    left = (
        file.relative_to(workspace.root) for file in workspace.root.rglob("*") if file.is_file()
    )
    assert [str(file) for file in left if not MAY_STAY.fullmatch(file.as_posix())] == []
    checksums = {Path(frame.image).stem for frame in workspace.frames()}
    cached = {file.stem[:32] for file in workspace.root.glob("cache/*/*/*")}
    assert cached and cached <= checksums

    for command in (workspace.evaluate, workspace.preannotate):
        caplog.clear()
        command()
        assert 'run "first" has learnt from a patient who was withdrawn' in caplog.text
    workspace.train("quick", name="second")
    assert [bool(run.withdrawn_at) for run in workspace.describe_runs()] == [True, False]
    assert len(list(workspace.export().folder.glob("*/images/*"))) == 12

    traces = traces_of(workspace, "c")  # Only a held-out patient is ever scored.
    assert sightings(workspace.root / "runs", traces)
    assert workspace.withdraw("c", erase=True).holdings.runs == ["first", "second"]
    assert sightings(workspace.root, traces) == {}
