"""A backup is whole, opens as a workspace, and is never replaced by a worse one."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

from lapdata import Workspace
from lapdata.domain.errors import LapdataError, UsageError
from lapdata.workflows.learning.examples import approved_examples
from lapdata.workflows.learning.runs import begin_run
from tests.kept import (
    annotate,
    approve,
    contents,
    copy_of,
    kept_study,
    spoil,
    spoil_index,
    sql,
    tamper,
    when,
)
from tests.labelme_files import encoded, noise, put
from tests.searching import sightings
from tests.waiting import PATIENCE_S
from tests.workspaces import square, team_workspace


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return kept_study(tmp_path_factory.mktemp("kept"))


@pytest.fixture
def study(template, tmp_path):
    return copy_of(template, tmp_path / "study")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "back up é 100%"


def waiting(study):
    return study.frames(state="unlabelled")[0].id


def add_still(study):
    still = put(study.root.parent / "newcomer" / "still.png", encoded(noise()))
    assert study.ingest(still).frames_added == 1


def test_it_holds_the_work_and_no_secrets_or_derived_files(study, folder, cli):
    own = ("guidelines.md", "models/own.toml", "qc/own.toml", "runs/first/evaluation-val.json")
    begin_run(study, "unfinished", "quick", 0, [], [])
    own += ("runs/unfinished/run.json", "runs/unfinished/checkpoint.safetensors")
    for name in (*own, "label-studio/logins.json", "cache/a/b", "exports/1/a", "held.html"):
        put(study.root / name, name.encode())
    assert "23 files, 23 of them copied" in cli("backup", folder, "-w", study.root).out
    there, here = contents(folder), contents(study.root)
    del there["lapdata.db"], there[".lapdata-backup"]
    wanted = {"lapdata.toml", *own, *(n for n in here if n.startswith(("frames/", "runs/first/")))}
    assert there == {name: here[name] for name in wanted}
    for table in ("frames", "revisions", "verdicts", "runs"):
        query = f"SELECT * FROM {table} ORDER BY id"
        assert sql(Workspace.open(folder), query) == sql(study, query)


def test_one_made_during_writes_is_restored_and_passes(study, folder, tmp_path):
    frame, stop, begun = waiting(study), Event(), Event()

    def keep_reviewing():
        while not stop.is_set():
            annotate(study, frame, square(side=5 + len(study.log(frame).entries) % 40))
            approve(study, frame)
            begun.set()
            study.reopen([frame])

    def after_the_snapshot():
        stop.set()
        reviewing.result()
        study.blackout("film.mp4", add=["50,50,90,90"])  # Deletes copies that it names.
        add_still(study)

    with ThreadPoolExecutor(1) as pool:
        reviewing = pool.submit(keep_reviewing)
        try:
            assert begun.wait(PATIENCE_S)
            result = study.backup(folder, progress=when("Copying the database", after_the_snapshot))
        finally:
            stop.set()
    assert (result.finished, result.problems) == (True, [])
    assert len(study.frames()) == 12
    shutil.rmtree(study.root)
    restored = Workspace.open(shutil.copytree(folder, tmp_path / "restored"))
    checked = restored.verify()
    assert (checked.faults, checked.files, len(restored.frames())) == ([], 16, 11)
    assert checked.revisions > 9
    assert len(approved_examples(restored, ["train", "val", "test"])) >= 9


def test_a_second_copies_only_what_is_new_or_has_gone_bad(study, folder):
    put(study.root / "qc/own.toml", b"")
    study.backup(folder)
    assert study.backup(folder).copied == 0
    add_still(study)
    (study.root / "qc/own.toml").unlink()
    rotten, safe, *_ = sorted(contents(folder, "frames/stills/*/*"))
    spoil(folder / rotten)
    spoil(study.root / safe)
    result = study.backup(folder)
    assert (result.copied, result.problems) == (2, [])
    assert Workspace.open(folder).verify().faults == []
    assert not (folder / "qc/own.toml").exists()


def test_a_kill_at_any_step_leaves_the_earlier_backup_or_the_new(study, folder, monkeypatch):
    study.backup(folder)
    add_still(study)
    study.blackout("film.mp4", clear=True)
    put(study.root / "guidelines.md", b"new")
    moments = []

    def watched(step):
        def take(path, *args, **options):
            if path.exists():
                moments.append(shutil.copytree(folder, folder.with_name(f"killed{len(moments)}")))
            return step(path, *args, **options)

        return take

    with monkeypatch.context() as patch:
        patch.setattr("lapdata.workflows.safekeeping.backup.in_threads", map)
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, watched(getattr(Path, name)))
        study.backup(folder)
    whole, counts = contents(folder).keys(), set()
    for killed in moments:
        result = Workspace.open(killed).verify()
        assert result.faults == []
        counts.add(result.files)
        assert study.backup(killed).finished
        assert contents(killed).keys() == whole
    assert counts == {16, 14}


def test_a_lost_file_stops_it_unless_that_is_accepted(study, folder, cli):
    spoil(study.root / "runs/first/model.safetensors")
    refused = cli("backup", folder, "-w", study.root, status=1)
    assert "runs/first/model.safetensors: does not match its checksum" in refused.err
    with pytest.raises(UsageError, match="no workspace"):
        Workspace.open(folder)
    assert cli("backup", folder, "-w", study.root, "--skip-damaged", "--json", status=1).json[
        "finished"
    ]
    faults = Workspace.open(folder).verify().faults
    assert list(map(str, faults)) == ["runs/first/model.safetensors: is missing"]


def test_a_damaged_database_replaces_no_backup(study, folder):
    study.backup(folder)
    before = contents(folder)
    spoil_index(study)
    with pytest.raises(LapdataError, match="nothing was backed up"):
        study.backup(folder, skip_damaged=True)
    assert contents(folder) == before


def test_work_that_only_the_backup_has_is_never_overwritten(study, folder, tmp_path):
    study.backup(folder)
    with pytest.raises(LapdataError, match=r"lacks \(frames: 9"):
        team_workspace(tmp_path / "another", patients="a").backup(folder)
    annotate(Workspace.open(folder), waiting(study))
    before = contents(folder)
    with pytest.raises(LapdataError, match=r"lacks \(revisions: 1, answers: 1\)"):
        study.backup(folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("table", "change"),
    [("revisions", "shapes = '[]'"), ("revisions", "looked_for = '[]'"), ("verdicts", "tier = ''")],
)
def test_work_that_has_gone_bad_never_replaces_its_sound_copy(study, folder, table, change):
    study.backup(folder)
    before = contents(folder)
    tamper(study, f"UPDATE {table} SET {change} WHERE id = 1")
    with pytest.raises(LapdataError, match=rf"lacks \({table}: 1\)"):
        study.backup(folder, skip_damaged=True)
    assert contents(folder) == before


def test_a_hold_that_only_the_backup_has_is_never_overwritten(study, folder):
    study.backup(folder)
    Workspace.open(folder).hold([waiting(study)])
    with pytest.raises(LapdataError, match=r"lacks \(events: 1\)"):
        study.backup(folder)


def test_other_folders_are_refused(study, tmp_path):
    put(tmp_path / "own" / "frames" / "thesis.txt", b"mine")
    for place in ("own", "own/frames/thesis.txt", "study", "study/copy", ".", "unmounted/copy"):
        with pytest.raises(UsageError):
            study.backup(tmp_path / place)
    assert contents(tmp_path / "own") == {"frames/thesis.txt": b"mine"}
    assert sql(study, "SELECT * FROM backups") == []


def test_withdraw_names_a_backup_and_refreshing_it_drops_the_patient(study, folder):
    study.backup(folder)
    approved_examples(Workspace.open(folder), ["train"])  # Leaves masks there.
    theirs = "SELECT f.id, f.sha256, f.original_sha256, f.source, p.pseudonym FROM frames f "
    theirs += "JOIN patients p ON p.id = f.patient_id WHERE p.name = 'film'"
    traces = {trace for row in sql(study, theirs) for trace in row}
    assert any(str(folder) in note for note in study.withdraw("film", erase=True).notes)
    assert {"lapdata.db", "masks", "frames"} == {
        Path(name).parts[1] for name in sightings(folder, traces)
    }
    assert study.backup(folder).finished
    assert sightings(folder, traces) == {}
    result = Workspace.open(folder).verify()
    assert (result.faults, result.files) == ([], 10)
