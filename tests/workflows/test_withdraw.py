"""`withdraw` leaves nothing of a patient, takes nothing of the others, and survives any kill."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, nullcontext
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from threading import Thread
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from sqlalchemy import Connection, exc, insert, select

from lapdata import Workspace
from lapdata.domain.errors import LapdataError, UsageError
from lapdata.store import tables
from lapdata.store.erasure import compact, rows_of
from lapdata.store.intake_lock import intake_lock
from lapdata.workflows.intake.patients import find_patient
from lapdata.workflows.splits.links import link_patients, linked_groups
from tests.labelme_files import put
from tests.planted import (
    CENTRE,
    NAME,
    PATIENT,
    frames_of,
    planted_workspace,
    take_in,
    traces_of,
    write_tagged_video,
)
from tests.searching import sightings
from tests.video.numbered import remux
from tests.workspaces import answer, approved_workspace, drawn_still, square, task_of

OF_NO_PATIENT = {
    *("classes", "people", "split_plan", "split_settled", "label_studio_projects"),
    *("runs", "releases", "withdrawals", "withdrawn_hashes", "backups"),
}


def rows(workspace):
    with closing(sqlite3.connect(workspace.root / "lapdata.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
        names = ["sqlite_master", *tables.metadata.tables]
        found = {name: database.execute(f"SELECT * FROM {name}").fetchall() for name in names}
    return found | {"sqlite_master": sorted(str(row[4]) for row in found["sqlite_master"])}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def copy_of(workspace, folder):
    return Workspace.open(shutil.copytree(workspace.root, folder))


def names(workspace):
    return sorted(patient.name for patient in workspace.patients())


def stills(folder, **pictures):
    """Each patient's folder, with a picture for each letter. "_" is black."""
    for patient, letters in pictures.items():
        for number, letter in enumerate(letters):
            picture = drawn_still(letter)[0] * np.uint8(letter != "_")
            put(folder / patient / f"{number}.png", cv2.imencode(".png", picture)[1].tobytes())
    return folder


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    workspace = planted_workspace(tmp_path_factory.mktemp("planted"))
    frame = next(frame.id for frame in frames_of(workspace) if frame.state == "unlabelled")
    workspace.assign([frame], to="annotator1")
    answer(workspace, task_of(workspace, frame), square())
    workspace.reject([frame], by="reviewer1", comment=f"not {NAME}'s vein")
    workspace.pack("annotator1")
    workspace.export()
    return workspace


@pytest.fixture
def workspace(reviewed, tmp_path):
    return copy_of(reviewed, tmp_path / "workspace")


def test_each_table_is_erased_with_its_patient_or_is_known_to_hold_none():
    """A new table with no required key that leads to a patient needs a decision."""
    unreached = {t.name for t in tables.metadata.sorted_tables if rows_of(t, [1]) is None}
    assert unreached == OF_NO_PATIENT


def test_the_preview_changes_nothing_and_says_what_erasing_does(workspace, cli):
    before = files(workspace.root)
    said = cli("withdraw", PATIENT.upper(), "-w", workspace.root).out
    assert files(workspace.root) == before
    assert "12 frames, 5 annotations and 1 verdict" in said
    assert f"{NAME} video.mp4" in said and workspace.releases()[0].id in said
    assert "annotator1" in said and "--yes" in said
    previewed = workspace.withdraw(frames_of(workspace)[0].patient).holdings
    assert workspace.withdraw(PATIENT, centre=CENTRE, erase=True).holdings == previewed
    assert "was withdrawn on" in cli("withdraw", PATIENT, "--yes", "-w", workspace.root).out
    assert "no patient" in cli("withdraw", "nobody", "--yes", "-w", workspace.root, status=2).err


def test_the_others_are_as_if_the_patient_had_never_come(tmp_path):
    workspace = approved_workspace(tmp_path)
    workspace.export(split="none", out=tmp_path / "before")
    before, pictures = rows(workspace), files(workspace.root / "frames")
    planted_workspace(tmp_path, workspace)
    with_more = {frame.id for frame in workspace.frames()} - {f.id for f in frames_of(workspace)}
    sources = files(tmp_path / "in")
    assert workspace.withdraw(PATIENT, erase=True).finished
    after = rows(workspace)
    assert all(set(before[name]) <= set(after[name]) for name in before)
    assert {frame.id for frame in workspace.frames()} == with_more
    assert pictures.items() <= files(workspace.root / "frames").items()
    assert files(tmp_path / "in") == sources
    (release,) = workspace.releases()
    assert not release.spoiled
    workspace.rebuild_release(release.id, tmp_path / "again")
    with pytest.raises(exc.IntegrityError, match="append-only"), workspace.writing() as connection:
        connection.execute(tables.revisions.delete())


def test_a_release_is_marked_and_the_rest_of_a_pack_still_comes_back(workspace):
    other = workspace.ingest(stills(workspace.root.parent / "more", e="x")).patients[0]
    workspace.assign([frames_of(workspace, other.name)[0].id], to="annotator1")
    pack = workspace.pack("annotator1").folder
    returned = shutil.copytree(pack, workspace.root.parent / "returned")
    workspace.withdraw(PATIENT, erase=True)
    (release,) = workspace.releases()
    assert "a patient was withdrawn" in release.spoiled
    with pytest.raises(LapdataError, match="withdrawn"):
        workspace.rebuild_release(release.id)
    assert len(list(workspace.root.glob("exports/1/*/images/*"))) == 12
    result = workspace.import_annotations(pack, by="annotator1")
    assert (result.unanswered, result.problems) == (1, [])
    (problem,) = workspace.import_annotations(returned, by="annotator1").problems
    assert "withdrawn" in problem.cause


def test_the_footage_is_refused_under_any_name_and_so_is_the_name(workspace, reviewed, tmp_path):
    export = workspace.export(tmp_path / "export", format=["masks", "nnunet"]).folder
    traces = traces_of(workspace)
    workspace.withdraw(PATIENT, erase=True)
    own = next(reviewed.root.parent.glob(f"in/{NAME}*"))
    problems = [problem for result in take_in(workspace, own) for problem in result.problems]
    assert len(problems) == 7
    for number, file in enumerate([*own.glob("footage/*"), *own.glob("coco/*.png")]):
        put(tmp_path / "renamed" / f"{number}{file.suffix}", file.read_bytes())
    problems += workspace.ingest(tmp_path / "renamed").problems
    problems += workspace.import_annotations(export / "train", approved=True).problems
    encoded_anew = write_tagged_video(tmp_path / "anew" / PATIENT / "new.mkv")
    problems += workspace.ingest(encoded_anew.parents[1]).problems
    assert len(problems) == 7 + 4 + 4 + 1
    assert all("consent was withdrawn" in problem.cause for problem in problems)
    assert names(workspace) == list("abcd")
    assert sightings(workspace.root, traces) == {}


def test_a_copy_in_another_container_is_refused_by_its_pictures(workspace, reviewed, tmp_path):
    workspace.withdraw(PATIENT, erase=True)
    pictures = files(workspace.root / "frames")
    write_tagged_video(tmp_path / "copies" / "another.mkv", "another")
    (original,) = reviewed.root.parent.glob("in/*/footage/*.mp4")
    remux(original, tmp_path / "copies" / "video.mkv", list)
    (problem,) = workspace.ingest(tmp_path / "copies" / "video.mkv", exact=True).problems
    assert "consent was withdrawn" in problem.cause
    assert files(workspace.root / "frames") == pictures
    assert not workspace.ingest(tmp_path / "copies" / "another.mkv", exact=True).problems
    assert names(workspace) == ["a", "another", "b", "c", "d"]


def test_pictures_that_others_have_too_stay_and_refuse_nobody(tmp_path):
    workspace = Workspace.init(tmp_path / "workspace")

    def bring(patient, letters):
        data = stills(Path(mkdtemp(dir=tmp_path)), images=letters)
        for file in list(data.glob("images/*")):
            file.rename(file.with_stem(name := patient + file.stem))
            put(
                data / "masks" / f"{name}.png",
                cv2.imencode(".png", drawn_still("")[1])[1].tobytes(),
            )
        return workspace.import_annotations(data, patient_pattern=r"([a-z])\d\.png").problems

    assert not bring("a", "_xy") + bring("b", "_x")
    assert workspace.withdraw("a", erase=True).holdings.linked == ["b"]
    assert not bring("b", "_x") + bring("c", "__x")
    assert len(bring("d", "y")) == 1
    assert len(bring("a", "_xy")) == 3
    assert len(workspace.frames()) == 5
    assert {frame.image for frame in workspace.frames()} == set(
        map(str, files(workspace.root / "frames"))
    )


def test_those_who_were_linked_through_the_patient_stay_together(workspace, tmp_path):
    workspace.ingest(stills(tmp_path / "more", e="x"))
    workspace.split(fix=True)
    workspace.ingest(stills(tmp_path / "later", f="y"))
    with workspace.writing() as connection:
        patient, *others = (find_patient(connection, name) for name in (PATIENT, "a", "d", "f"))
        for other in others:
            link_patients(connection, patient, other, "they share a file")
    traces = traces_of(workspace)
    assert workspace.withdraw(PATIENT, erase=True).holdings.linked == ["a", "d", "f"]
    with workspace.reading() as connection:
        assert linked_groups(connection) == [set(others)]
    left = {one.name: one for one in workspace.patients()}
    assert [left[name].split for name in "adf"] == ["train", "excluded", "train"]
    assert sightings(workspace.root, traces) == {}


def test_other_rows_lose_the_pseudonym_and_their_references(workspace):
    traces, (theirs, *_) = traces_of(workspace), frames_of(workspace)
    other = frames_of(workspace, "a")[0].id
    with workspace.writing() as connection:
        revision = connection.scalar(select(tables.revisions.c.id).order_by(-tables.revisions.c.id))
        made = {"frame_id": other, "created_at": ""}
        connection.execute(
            insert(tables.proposals), made | {"source_revision_id": revision, "shapes": []}
        )
        connection.execute(
            insert(tables.events), made | {"kind": "held", "comment": f"as {theirs.patient}"}
        )
    workspace.withdraw(PATIENT, erase=True)
    assert len(rows(workspace)["proposals"]) == 1
    assert "as a withdrawn patient" in str(workspace.log(other))
    assert sightings(workspace.root, traces) == {}


def test_a_name_that_was_corrected_goes_too(workspace):
    workspace.move([PATIENT], to="second")
    workspace.move(["second"], to="third")
    assert workspace.withdraw("second").holdings.moved_to == "third"
    traces = traces_of(workspace, "third") | {NAME}
    assert workspace.withdraw("third", erase=True).holdings.former_names == ["second", PATIENT]
    assert sightings(workspace.root, traces) == {}


def test_a_rerun_never_falls_on_a_namesake(tmp_path):
    workspace, data = Workspace.init(tmp_path / "workspace"), stills(tmp_path / "in", a="xy")
    (data / "p.csv").write_text("file,patient,centre\n0.png,7,North\n1.png,7,South")
    workspace.ingest(data / "a", patients=data / "p.csv")
    with pytest.raises(UsageError, match=r"North.*South"):
        workspace.withdraw("7", erase=True)
    for _ in range(2):
        assert workspace.withdraw("7", centre="north", erase=True).finished
    with pytest.raises(UsageError, match="withdrawn already"):
        workspace.withdraw("7", erase=True)
    result = workspace.ingest(data / "a", patients=data / "p.csv")
    assert (result.files_known, len(result.problems)) == (1, 1)
    assert [one.centre for one in workspace.patients()] == ["South"]


def test_leftovers_of_killed_commands_go_and_users_files_stay(workspace):
    root, hexes = workspace.root, "0123456789abcdef"
    leftovers = [f"frames/{hexes}/{hexes}.jpg", f"frames/stills/01/{hexes * 2}.png"]
    leftovers += [
        f"{at}.{hexes[:12]}.partial" for at in ("", "masks/01/", "cache/a/01/", "frames/stills/01/")
    ]
    leftovers += ["exports/.2.lapdata-partial/new/a.jpg", "packs/.a.lapdata-partial/new/a.jpg"]
    leftovers += ["leaks.jpg", "lapdata-format-0001.db"]
    own = ["frames/mine/1.jpg", "masks/1.png", "exports/1/notes.txt", "notes.txt"]
    for name in (*leftovers, *own):
        put(root / name, b"content")
    workspace.withdraw(PATIENT, erase=True)
    assert [name for name in (*leftovers, *own) if (root / name).exists()] == own


@pytest.mark.parametrize("job", ["ingest", "export", "pack"])
def test_it_waits_for_commands_that_move_pictures(workspace, job):
    withdrawing = Thread(target=lambda: workspace.withdraw(PATIENT, erase=True))
    own = intake_lock(workspace, alone=False) if job == "ingest" else workspace.lock(job)
    with own, intake_lock(workspace, alone=False) if job == "ingest" else nullcontext():
        withdrawing.start()
        withdrawing.join(0.5)
        assert PATIENT in names(workspace)
    withdrawing.join()
    assert PATIENT not in names(workspace)


@pytest.fixture
def small(tmp_path):
    workspace = approved_workspace(tmp_path, {NAME: "train", "a": "train"}, frames=1)
    workspace.export(split="none")
    return workspace


class Killed(BaseException):
    pass


def assert_a_rerun_finishes(workspace, before, traces):
    """Returns whether the patient was gone before it."""
    now = rows(workspace)
    assert now["sqlite_master"] == before["sqlite_master"]
    if gone := NAME not in names(workspace):
        assert len(workspace.frames()) == 1
    else:
        assert now == before
    assert workspace.withdraw(NAME, erase=True).finished
    assert not workspace.status().unfinished_withdrawals
    assert sightings(workspace.root, traces) == {}
    assert len(files(workspace.root / "frames")) == 1
    return gone


def test_a_kill_while_the_database_is_written_anew_loses_no_list_of_copies(small, monkeypatch):
    previewed = small.withdraw(NAME).holdings
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("lapdata.workflows.privacy.withdraw.compact", Mock(side_effect=Killed))
        small.withdraw(NAME, erase=True)
    assert small.withdraw(NAME, erase=True).holdings == previewed


@pytest.mark.slow
def test_a_failure_at_any_step_is_put_right_by_a_rerun(small, tmp_path, monkeypatch):
    before, traces, left = rows(small), traces_of(small, NAME) | {NAME}, [-1]

    def failing(function):
        def step(*args, **options):
            left[0] -= 1
            if left[0] == 0:
                raise Killed
            return function(*args, **options)

        return step

    # A statement that fails is rolled back with its transaction, so each commit stands for those.
    for owner, name in (
        (Path, "unlink"),
        (Path, "rmdir"),
        (Connection, "_commit_impl"),
        (Connection, "exec_driver_sql"),
    ):
        monkeypatch.setattr(owner, name, failing(getattr(owner, name)))
    monkeypatch.setattr("lapdata.workflows.privacy.withdraw.compact", failing(compact))
    gone = []
    for nth in count(1):
        workspace = copy_of(small, tmp_path / str(nth))
        left[0] = nth
        try:
            workspace.withdraw(NAME, erase=True)
        except Killed:
            gone.append(assert_a_rerun_finishes(workspace, before, traces))
        else:
            break
    assert gone == sorted(gone) and gone.count(True) > 10 and gone.count(False) > 10


KILLED_AT = """
import os, signal, sys
from lapdata import Workspace
from lapdata.workflows.privacy import withdraw_files
from lapdata.workflows.privacy import withdraw_rows
moments = {"rows": (withdraw_rows, "erase_rows"), "files": (withdraw_files, "_delete")}
module, name = moments[sys.argv[1]]
step = getattr(module, name)
setattr(module, name, lambda *args: (step(*args), os.kill(os.getpid(), signal.SIGKILL)))
Workspace.open(sys.argv[2]).withdraw(sys.argv[3], erase=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["rows", "files"])
def test_a_real_kill(small, moment):
    before, traces = rows(small), traces_of(small, NAME) | {NAME}
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, moment, small.root, NAME])
    assert killed.returncode == -signal.SIGKILL
    assert ("withdraw" in small.status().next_step) == (moment == "files")
    assert assert_a_rerun_finishes(small, before, traces) == (moment == "files")
