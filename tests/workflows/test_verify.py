"""`verify` finds each planted fault, raises no false alarm, and repairs what can be derived."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from lapdata import Workspace
from lapdata.domain.errors import InputError
from lapdata.domain.review import Decision
from lapdata.formats.masks import encode_mask
from lapdata.store.cache import FrameCache, Source
from lapdata.store.intake_lock import intake_lock
from lapdata.store.recorded import recorded_files
from lapdata.store.soundness import damage_of
from lapdata.workflows.privacy.screening import admit
from tests.kept import (
    annotate,
    approve,
    contents,
    copy_of,
    judge,
    kept_study,
    spoil,
    spoil_index,
    sql,
    tamper,
    when,
)
from tests.labelme_files import encoded, in_base64, noise, write_labelme
from tests.screened import film, screened_workspace
from tests.workspaces import square, task_of

REVIEWED = "video_id IS NOT NULL AND state = 'approved'"
LAST_REVISION = "id = (SELECT max(id) FROM revisions)"
UNFINISHED = "INSERT INTO withdrawals (salt, created_at) VALUES ('s', '2030-01-02T03')"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return kept_study(tmp_path_factory.mktemp("kept"))


@pytest.fixture
def study(template, tmp_path):
    return copy_of(template, tmp_path / "study")


def stamps(root):
    return {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}


def found(result):
    return {(fault.check, fault.source) for fault in result.faults}


def unlabelled(study):
    return [frame.id for frame in study.frames(state="unlabelled")]


def test_a_sound_workspace_passes_and_nothing_is_written_there(study, cli):
    shutil.rmtree(study.root / ".locks")
    before = stamps(study.root)
    assert "16 files and 9 revisions: 0 faults" in cli("verify", "-w", study.root).out
    assert stamps(study.root) == before


def test_every_way_through_review_passes(study):
    settled, corrected = unlabelled(study)
    annotate(study, settled)
    judge(study, settled, "reviewer1", Decision.REJECT)
    annotate(study, settled, square(side=21))
    judge(study, settled, "reviewer1")
    judge(study, settled, "auditor1", Decision.REJECT, square(side=22))
    annotate(study, corrected)
    judge(study, corrected, "reviewer1", correction=square(side=23))
    assert study.verify().faults == []
    judge(study, settled, "auditor1")
    judge(study, corrected, "auditor1", correction=square(side=24))
    study.reopen([study.frames(split="test")[0].id])
    bases = {basis for (basis,) in sql(study, "SELECT json_extract(review, '$.basis') FROM frames")}
    assert bases == {None, "imported", "intermediate+auditor", "settled by auditor"}
    assert study.verify().faults == []


@pytest.mark.parametrize(
    ("check", "words", "script"),
    [
        ("database", "lost people", "DELETE FROM people WHERE name = 'annotator1'"),
        ("revisions", "has changed", f"UPDATE revisions SET shapes = '[]' WHERE {LAST_REVISION}"),
        ("revisions", "has changed", f"UPDATE revisions SET tags = '[' WHERE {LAST_REVISION}"),
        ("review", "not those", "DELETE FROM verdicts WHERE tier = 'intermediate'"),
        ("review", "no approval", "UPDATE verdicts SET decision = 'reject' WHERE id = 2"),
        ("review", "do not amount", "UPDATE verdicts SET decision = 'reject' WHERE id = 1"),
        (
            "review",
            "do not amount",
            "UPDATE frames SET review = json_set(review, '$.basis', 'settled by auditor') "
            f"WHERE {REVIEWED}",
        ),
        (
            "review",
            "two tiers",
            "UPDATE verdicts SET person_id = 2; "
            f"UPDATE frames SET review = json_set(review, '$.judges[1][1]', 2) WHERE {REVIEWED}",
        ),
        ("review", "also judged", f"UPDATE revisions SET person_id = 2 WHERE {LAST_REVISION}"),
        ("review", "no verdict", f"UPDATE frames SET review = '{{}}' WHERE {REVIEWED}"),
        ("review", "is damaged", f"UPDATE frames SET review = '{{' WHERE {REVIEWED}"),
        (
            "review",
            "as imported",
            f"""UPDATE frames SET review = '{{"basis": "imported"}}' WHERE {REVIEWED}""",
        ),
        ("review", "its latest is", f"UPDATE frames SET revision_id = 1 WHERE {REVIEWED}"),
        ("review", "no revision", "UPDATE frames SET state = 'approved'"),
        (
            "review",
            "a run holds",
            f"DELETE FROM verdicts; UPDATE frames SET state = 'unlabelled' WHERE {REVIEWED}",
        ),
        (
            "leaks",
            "across sides",
            "INSERT INTO patient_links SELECT a.id, d.id, 'planted' FROM patients a, patients d "
            "WHERE a.name = 'a' AND d.name = 'd'",
        ),
        ("leaks", "another patient", "UPDATE videos SET patient_id = 1"),
        ("leaks", "without a record", "DELETE FROM run_patients"),
        ("privacy", "not finished", UNFINISHED),
        ("privacy", "not held", f"UPDATE frames SET sight = 'outside' WHERE {REVIEWED}"),
        (
            "privacy",
            "somebody's queue",
            f"UPDATE assignments SET closed_at = NULL; UPDATE frames SET held = 1 WHERE {REVIEWED}",
        ),
        (
            "privacy",
            "its original",
            "UPDATE frames SET image = original_image, sha256 = original_sha256",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_planted_row_is_found(study, check, words, script):
    tamper(study, script)
    faults = study.verify().faults
    assert {fault.check for fault in faults} == {check}
    assert all(words in fault.cause for fault in faults if check != "database"), faults
    assert words in faults[0].cause


def test_an_approval_of_an_earlier_revision_is_found(study):
    [(frame,)] = sql(study, f"SELECT id FROM frames WHERE {REVIEWED}")
    study.reopen([frame])
    annotate(study, frame, square(side=30))
    approve(study, frame)
    tamper(study, "UPDATE verdicts SET revision_id = revision_id - 1 WHERE id = 3")
    assert "changed after a verdict" in str(*study.verify().faults)


def test_a_withdrawn_patient_who_is_back_is_found(study):
    [(pseudonym,)] = sql(study, "SELECT pseudonym FROM patients WHERE name = 'a'")
    assert study.withdraw("a", erase=True).finished
    result = study.verify()
    assert result.faults == []
    assert result.notes == ["Runs that have learnt from a withdrawn patient: first."]
    tamper(study, f"UPDATE patients SET pseudonym = '{pseudonym}' WHERE name = 'b'")
    assert found(study.verify()) == {("privacy", f"patient {pseudonym}")}


def test_a_run_fitted_on_a_patient_who_is_now_held_out_is_named(study):
    tamper(study, "UPDATE patients SET side = 'test' WHERE name = 'a'")
    assert study.verify().notes == ["Runs that used a patient who is now held out: first."]


def test_a_damaged_database_is_found_and_nothing_is_built_on_it(study):
    with study.reading() as connection:
        assert damage_of(connection) is None
    spoil_index(study)
    (picture := next(study.root.glob("frames/stills/*/*"))).unlink()
    assert found(study.verify(repair=True)) == {("database", "lapdata.db")}
    assert not picture.exists()


def test_triggers_are_checked_and_put_back(study):
    sql(study, "DROP TRIGGER revisions_no_delete")
    sql(study, "DROP TRIGGER verdicts_no_update")
    sql(study, "CREATE TRIGGER verdicts_no_update BEFORE update ON verdicts BEGIN SELECT 1; END")
    result = study.verify()
    assert found(result) == {
        ("triggers", "revisions_no_delete"),
        ("triggers", "verdicts_no_update"),
    }
    assert study.verify(repair=True).repaired == result.faults
    assert study.verify().faults == []


@pytest.mark.parametrize("harm", [spoil, os.unlink])
def test_pictures_are_checked_and_rebuilt_byte_for_byte(study, cli, harm):
    before, pictures = contents(study.root), contents(study.root, "frames/**/*")
    for name in pictures:
        harm(study.root / name)
    faults = cli("verify", "-w", study.root, "--json", status=1).json["faults"]
    assert sorted(fault["source"] for fault in faults) == sorted(pictures)
    assert "0 faults left" in cli("verify", "-w", study.root, "--repair").out
    assert {name: content for name, content in contents(study.root).items() if content} == {
        name: content for name, content in before.items() if content
    }


def swapped(workspace):
    """The id of a frame from outside the body, whose file now shows another frame's tissue."""
    film(workspace, "a", "X.")
    room, tissue = workspace.frames()
    shutil.copyfile(tissue.image, room.image)
    return room.id


def test_a_repair_brings_no_unseen_picture_through_the_gate(tmp_path, stand_in_screen):
    workspace = screened_workspace(tmp_path)
    room = swapped(workspace)
    admit(workspace, [room])
    assert len(workspace.verify(repair=True).repaired) == 1
    assert admit(workspace, [room]) == set()


def test_a_damaged_picture_gets_no_sound_copy_and_goes_into_no_pack(tmp_path):
    workspace = screened_workspace(tmp_path, on=False)
    workspace.assign([swapped(workspace)], to="annotator1")
    with pytest.raises(InputError, match=r"\.jpg: has changed.*--repair"):
        workspace.pack("annotator1")
    with pytest.raises(InputError, match=r"\.jpg: has changed.*--repair"):
        workspace.blackout("a.mp4", add=["0,0,30,30"])
    assert workspace.verify(repair=True).faults == []
    assert len(workspace.pack("annotator1").frames) == 1


def test_a_repair_forgets_what_was_computed_from_a_damaged_picture(tmp_path):
    workspace = screened_workspace(tmp_path, on=False)
    swapped(workspace)
    with workspace.reading() as connection:
        sources = [Source(Path(file.name), file.sha256) for file in recorded_files(connection)]
    # As a run's scores, which are made from the files themselves.
    scores = FrameCache(workspace.root, "scores", lambda given: ({} for _ in given), read=str)
    scores.fill(sources, "Scoring")
    assert len(contents(workspace.root, "cache/**/*")) == 2
    workspace.verify(repair=True)
    assert len(contents(workspace.root, "cache/**/*")) == 1


def test_masks_are_checked_and_painted_again(study):
    before = contents(study.root, "masks/*/*")
    wrong, cut, missing, *_ = sorted(before)
    (study.root / wrong).write_bytes(encode_mask(np.zeros((64, 96), np.uint8)))
    (study.root / cut).write_bytes(before[cut][:60])
    (study.root / missing).unlink()
    del before[missing]
    assert found(study.verify()) == {("masks", wrong), ("masks", cut)}
    assert study.verify(repair=True).faults == []
    assert contents(study.root, "masks/*/*") == before


def test_repair_leaves_a_changed_revision_and_its_mask_alone(study):
    tamper(study, "UPDATE revisions SET shapes = '[]'")
    before = contents(study.root, "masks/*/*"), (study.root / "lapdata.db").read_bytes()
    assert [fault.check for fault in study.verify(repair=True).faults] == ["revisions"] * 9
    assert (contents(study.root, "masks/*/*"), (study.root / "lapdata.db").read_bytes()) == before


def test_a_run_is_checked_and_only_a_backup_mends_it(study, tmp_path):
    study.backup(tmp_path / "backup")
    spoil(study.root / "runs/first/model.safetensors")
    (tmp_path / "backup").rename(tmp_path / "unplugged")
    [fault] = study.verify(repair=True).faults
    assert str(fault).startswith("runs/first/model.safetensors: does not match its checksum, and")
    (tmp_path / "unplugged").rename(tmp_path / "backup")
    assert len(study.verify(repair=True).repaired) == 1
    assert study.verify().faults == []


def test_repair_says_when_a_video_has_moved_or_changed(tmp_path, cli):
    workspace = Workspace.init(tmp_path / "workspace")
    film(workspace, "film", "." * 12, rate=4)
    spoil(picture := sorted(workspace.root.glob("frames/*/*"))[1])
    damaged = contents(workspace.root, "frames/**/*")
    (tmp_path / "moved").mkdir()
    (tmp_path / "film.mp4").rename(tmp_path / "moved/film.mp4")
    said = cli("verify", "--repair", "-w", workspace.root, status=1).out
    assert f"its video is not at {tmp_path / 'film.mp4'}" in said
    assert "lapdata verify --videos FOLDER" in said

    film(other := Workspace.init(tmp_path / "other"), "another", "." * 12, rate=4)
    (other.root.parent / "another.mp4").rename(tmp_path / "film.mp4")
    assert "gives other bytes" in str(*workspace.verify(repair=True).faults)
    assert contents(workspace.root, "frames/**/*") == damaged

    (tmp_path / "film.mp4").unlink()
    result = workspace.verify(repair=True, videos=tmp_path / "moved")
    assert (result.faults, result.moved_videos) == ([], [])
    assert [workspace.root / fault.source for fault in result.repaired] == [picture]


def test_a_still_is_rebuilt_from_the_labelme_file_that_held_it(tmp_path):
    workspace = Workspace.init(tmp_path / "workspace")
    picture = in_base64(encoded(noise(), "JPEG", orientation=6))
    source = write_labelme(tmp_path / "in" / "case1.json", [], imageData=picture)
    assert not workspace.import_annotations(source.parent, patient_pattern="case1").problems
    spoil(next(workspace.root.glob("frames/stills/*/*")))
    source.rename(tmp_path / "away.json")
    assert f"its source {source} is gone" in str(*workspace.verify(repair=True).faults)
    (tmp_path / "away.json").rename(source)
    assert len(workspace.verify(repair=True).repaired) == 1
    assert workspace.verify().faults == []


def test_repair_removes_only_old_leftovers(study):
    names = (".0123456789ab.partial", "notes.partial", ".ba9876543210.partial")
    old, own, fresh = files = [study.root / "frames" / name for name in names]
    for file in files:
        file.touch()
    for file in (old, own):
        os.utime(file, (0, 0))
    assert study.verify(repair=True).leftovers_removed == 1
    assert [file for file in files if file.exists()] == [own, fresh]


def test_what_other_commands_do_meanwhile_is_no_fault(study):
    copies = set(contents(study.root, "frames/blacked-out/*/*"))

    def work():
        study.blackout("film.mp4", add=["50,50,90,90"])
        annotate(study, frame := unlabelled(study)[0])
        study.assign([frame], to="reviewer1")
        assert task_of(study, frame)
        assert study.withdraw("a", erase=True).finished

    result = study.verify(progress=when("Checking the database", work))
    assert copies.isdisjoint(contents(study.root, "frames/blacked-out/*/*"))
    assert (result.faults, result.files) == ([], 16)


def test_a_withdrawal_that_is_running_is_waited_for(study):
    with ThreadPoolExecutor(1) as pool, intake_lock(study, alone=True):
        tamper(study, UNFINISHED)
        verifying = pool.submit(study.verify)
        with pytest.raises(TimeoutError):
            verifying.result(timeout=0.3)
        tamper(study, "UPDATE withdrawals SET finished_at = 'now'")
    assert verifying.result().faults == []


@pytest.mark.slow
def test_batches_in_other_processes_find_the_same(study, monkeypatch):
    tamper(study, f"UPDATE revisions SET shapes = '[]' WHERE {LAST_REVISION}")
    for file in (*study.root.glob("masks/*/*"), *study.root.glob("frames/stills/*/*")):
        file.write_bytes(b"")
    in_one = study.verify()
    monkeypatch.setattr("lapdata.workflows.safekeeping.verify._BATCH", 2)
    assert (study.verify(), len(in_one.faults)) == (in_one, 1 + 4 + 8)
