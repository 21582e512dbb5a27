import os
import shutil
import subprocess
import sys
from pathlib import Path
from threading import Lock
from unittest.mock import Mock

import cv2
import pytest
from sqlalchemy import select, update

from lapdata import LapdataError, Workspace
from lapdata.domain.errors import UsageError
from lapdata.store.tables import patients, releases
from lapdata.workflows.publishing import export_copies, export_files, export_frames
from lapdata.workflows.publishing.export_layout import FORMATS
from lapdata.workflows.splits.links import link_patients
from tests.exported import contents, manifest, redraw
from tests.workspaces import approved_workspace, square, write_dataset

KILL_EACH = """
import itertools, os, signal, sys
from pathlib import Path
import lapdata.workflows.publishing.export
from lapdata import Workspace

def kill_before_the_step(event, arguments):
    if event in ("os.rename", "shutil.rmtree") and ".lapdata-partial" in str(arguments):
        if next(steps) == int(root.name):
            os.kill(os.getpid(), signal.SIGKILL)

for root in map(Path, sys.argv[1:]):
    if not os.fork():
        steps = itertools.count()
        sys.addaudithook(kill_before_the_step)
        Workspace.open(root).export(root / "sets/out")
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
"""


@pytest.fixture
def workspace(tmp_path):
    return approved_workspace(tmp_path)


@pytest.fixture
def painted(monkeypatch):
    """Grows by one for each mask that an export paints."""
    calls, rasterise = [], export_frames.rasterise
    monkeypatch.setattr(export_frames, "rasterise", lambda *a: calls.append(a) or rasterise(*a))
    return calls


def change(workspace, statement):
    with workspace.writing() as connection:
        connection.execute(statement)


def go_on_working(workspace, tmp_path):
    """One frame redrawn, one reopened, one new, a patient on another side, a class renamed."""
    redrawn, reopened = (frame.id for frame in workspace.frames()[:2])
    redraw(workspace, redrawn, square())
    workspace.reopen([reopened])
    later = write_dataset(tmp_path / "later", {"e": "test"}, frames=1)
    workspace.import_annotations(later, patients=later / "patients.csv", approved=True)
    change(workspace, update(patients).where(patients.c.name == "b").values(side="test"))
    workspace.rename_class("hepatic vein", "vein")
    return redrawn, reopened


def tamper(file):
    """An edit that keeps the file's size and time."""
    before = file.stat()
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_release_is_rebuilt_byte_for_byte_after_more_work(workspace, tmp_path, cli):
    first = workspace.export(format=FORMATS, merge=["glissonean pedicle,hepatic vein"])
    before = contents(first.folder)
    shutil.rmtree(first.folder)
    go_on_working(workspace, tmp_path)
    workspace.add_class("bile duct")
    finished = cli("releases", "-w", workspace.root, "rebuild", first.release[:5], "--out", "again")
    assert contents(tmp_path / "again") == before
    assert "earlier split" in finished.err


def test_another_encoder_mixes_with_no_release_and_is_named(workspace, tmp_path, monkeypatch):
    first, installed = workspace.export(), cv2.__version__
    before = contents(first.folder)
    monkeypatch.setattr(cv2, "__version__", "99.0")
    monkeypatch.setattr(export_frames, "encode_mask", lambda mask: mask.tobytes())
    second = workspace.export()
    assert {file.stat().st_size for file in second.folder.glob("*/masks/*")} == {96 * 64}
    copy = workspace.rebuild_release(first.release).folder
    assert contents(copy) == before
    shutil.rmtree(copy)
    shutil.rmtree(first.folder)
    with pytest.raises(LapdataError, match=f"same bytes.*OpenCV {installed},"):
        workspace.rebuild_release(first.release, tmp_path / "again")
    assert not (tmp_path / "again").exists()


def test_comparing_names_what_differs(workspace, tmp_path, cli):
    first = workspace.export()
    redrawn, reopened = go_on_working(workspace, tmp_path)
    second = workspace.export()
    call = ("releases", "compare", first.folder, second.release, "-w", workspace.root)
    found = cli(*call, "--json").json
    by_source = {frame.source: frame.id for frame in workspace.frames()}
    assert (found["changed"], found["removed"]) == ([redrawn], [reopened])
    assert (found["added"], found["unchanged"]) == ([by_source["e_0.png"]], 4)
    assert list(found["moved"]) == [by_source["b_0.png"], by_source["b_1.png"]]
    assert "Class 2: hepatic vein to vein" in cli(*call).out
    assert "no release's id" in cli(*call[:2], "%", *call[3:], status=2).err


def test_the_list_says_which_releases_are_spoiled(workspace, cli):
    split, unsplit = workspace.export(), workspace.export(split="none")
    listed = workspace.releases()
    assert [(r.id, r.frames, r.folder, r.spoiled) for r in listed] == [
        (one.release, one.frames, one.folder, []) for one in (split, unsplit)
    ]
    with workspace.writing() as connection:
        ids = dict(connection.execute(select(*patients.c["name", "id"])).all())
        link_patients(connection, ids["a"], ids["d"], "the same footage")
    shown = cli("releases", "-w", workspace.root).out
    assert f"{split.release} is spoiled: leak" in shown
    assert f"{unsplit.release} is spoiled" not in shown


def test_privacy_outranks_rebuilding(workspace, tmp_path):
    neighbour = workspace.frames()[0].id
    workspace.reopen([neighbour])
    release = workspace.export(format="clips").release
    workspace.hold([neighbour])
    with pytest.raises(LapdataError, match=f"{neighbour} has since been held"):
        workspace.rebuild_release(release, tmp_path / "again")
    workspace.release([neighbour])
    change(workspace, update(patients).values(centre="North", centre_key="north"))
    workspace.blackout(centre="North", add=["0,0,50,50"])
    with pytest.raises(LapdataError, match="blacked out"):
        workspace.rebuild_release(release, tmp_path / "again")
    change(workspace, update(releases).values(withdrawn_at="2000-01-01"))
    with pytest.raises(LapdataError, match="withdrawn"):
        workspace.rebuild_release(release, tmp_path / "again")
    assert not (tmp_path / "again").exists()


def test_a_frame_that_is_held_during_the_export_does_not_leave(workspace, tmp_path):
    frame = workspace.frames()[0].id

    def hold(activity, done, total):
        if activity == "Exporting" and done == total:
            workspace.hold([frame])

    with pytest.raises(LapdataError, match="held"):
        workspace.export(tmp_path / "out", progress=hold)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("out", ["first", "second"])
def test_exporting_again_paints_only_what_changed(workspace, tmp_path, painted, out):
    formats = [name for name in FORMATS if name != "labelme"]  # Its files hold the classes' names.
    workspace.export(tmp_path / "first", format=formats)
    go_on_working(workspace, tmp_path)
    painted.clear()
    again = workspace.export(tmp_path / out, format=formats)
    assert len(painted) == 4
    assert {f.stat().st_nlink for f in again.folder.rglob("*") if f.is_file()} == {1}
    quick = again.folder.rename(tmp_path / "quick")
    shutil.rmtree(tmp_path / "first", ignore_errors=True)
    whole = workspace.export(tmp_path / "whole", format=formats)
    assert len(painted) == 4 + 8
    assert contents(quick) == contents(whole.folder)
    assert len(list(quick.rglob("*"))) == len(list(whole.folder.rglob("*")))


def test_an_edited_file_reaches_neither_the_workspace_nor_a_later_export(workspace, tmp_path):
    first = workspace.export(tmp_path / "first").folder
    exported, own = contents(first), contents(workspace.root / "frames")
    rows = manifest(first)
    (first / rows[2]["mask"]).unlink()
    assert contents(workspace.export(first).folder) == exported
    tamper(first / rows[0]["image"])
    tamper(first / rows[1]["mask"])
    with pytest.raises(UsageError, match="added or changed"):
        workspace.export(first)
    assert contents(workspace.export(tmp_path / "second").folder) == exported
    assert contents(workspace.root / "frames") == own


@pytest.mark.parametrize(
    ("module", "step"), [(export_files, "list_folder"), (export_copies, "copyfile")]
)
def test_an_edit_at_the_worst_moment_reaches_no_export(
    workspace, tmp_path, monkeypatch, module, step
):
    first, usual, exported, once = tmp_path / "first", getattr(module, step), {}, Lock()

    def edit_first(*arguments):
        with once:
            if not exported:
                exported.update(contents(first))
                mask = first / manifest(first)[0]["mask"]
                mask.write_bytes(mask.read_bytes()[::-1])
                os.utime(mask, (mask.stat().st_mtime + 1,) * 2)  # The disk's clock may be coarse.
        return usual(*arguments)

    monkeypatch.setattr(module, step, edit_first)
    workspace.export(first)
    assert contents(workspace.export(tmp_path / "second").folder) == exported


@pytest.mark.parametrize("damaged", [False, True])
def test_copies_are_hashed_only_if_their_folder_has_changed(
    workspace, painted, monkeypatch, damaged
):
    first = workspace.export().folder
    exported, hashing = contents(first), Mock(wraps=export_copies.checksum_of)
    monkeypatch.setattr(export_copies, "checksum_of", hashing)
    if damaged:
        (first / manifest(first)[0]["mask"]).unlink()
    assert contents(workspace.export().folder) == exported
    assert (len(painted), hashing.call_count) == ((9, 14) if damaged else (8, 0))


@pytest.mark.slow
def test_a_kill_leaves_the_old_folder_the_new_one_or_none(workspace, tmp_path):
    old = contents(workspace.export(workspace.root / "sets/out").folder)
    redraw(workspace, workspace.frames()[0].id, square())
    # Steps 0 to 15 are the renames, and 16 clears away the old files.
    roots = [shutil.copytree(workspace.root, tmp_path / str(step)) for step in (0, 1, 8, 15, 16)]
    new = contents(workspace.export(workspace.root / "sets/out").folder)
    subprocess.run([sys.executable, "-c", KILL_EACH, *roots], check=True)
    assert [contents(root / "sets/out") for root in roots] == [old, {}, {}, {}, new]
    for root in roots:
        assert contents(Workspace.open(root).export(root / "sets/out").folder) == new
        assert [folder.name for folder in (root / "sets").iterdir()] == ["out"]


@pytest.mark.parametrize("fault", [OSError, KeyboardInterrupt])
def test_at_every_step_the_folder_is_old_new_or_absent(workspace, tmp_path, monkeypatch, fault):
    folder = tmp_path / "sets/out"
    old = contents(workspace.export(folder).folder)
    redraw(workspace, workspace.frames()[0].id, square())
    seen, rename, steps = [], Path.rename, iter(())

    def watched(source, target):
        seen.append(contents(folder))
        if next(steps, False):
            if fault is KeyboardInterrupt:  # It is raised once the call has returned.
                rename(source, target)
            raise fault("the swap has failed")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", watched)
    for failing in (0, 1, 7, 14):
        steps = iter([False] * failing + [True])
        with pytest.raises(fault, match="failed"):
            workspace.export(folder)
        assert contents(folder) == old
    new = contents(workspace.export(folder).folder)
    assert new != old
    assert all(state in (old, new, {}) for state in seen)
    assert list(folder.parent.iterdir()) == [folder]
