"""A workspace, or its videos, in another place. `tests/faults` runs each command after a move."""

import shutil

import pytest

from lapdata import Workspace
from lapdata.domain.errors import InputError, UsageError
from lapdata.video.writing import write_video
from tests.kept import contents, sql
from tests.workspaces import drawn_still, write_dataset


def record(path, name=None):
    write_video(path, (drawn_still(f"{name or path.stem}{n}")[0] for n in range(4)), 1)
    return path


def ingested(root, videos, rows):
    (table := root.parent / "patients.csv").write_text("\n".join(["file,patient,split,end", *rows]))
    workspace = Workspace.init(root)
    assert not workspace.ingest(videos, exact=True, patients=table).problems
    return workspace


def test_sources_inside_the_workspace_move_with_it(tmp_path):
    root = tmp_path / "study"
    record(root / "videos/film.mp4")
    stills = write_dataset(root / "stills", {"a": ""}, 1)
    workspace = ingested(root, root / "videos", ["film.mp4,film,,1.5"])
    workspace.import_annotations(stills, patients=stills / "patients.csv", approved=True)
    workspace.export(split="none")
    assert not any(bytes(root) in content for content in contents(root).values())

    moved = Workspace.open(root.rename(tmp_path / "moved 工作区"))
    shutil.rmtree(moved.root / "frames")
    result = moved.verify(repair=True)
    assert (result.faults, result.moved_videos, len(result.repaired)) == ([], [], 3)
    video = str(moved.root / "videos/film.mp4")
    assert moved.segments(video, set_to=()).frames_added == 2
    assert moved.move([video], to="other").frames == 4
    assert moved.withdraw("other").holdings.sources == [video]


def test_a_copied_workspace_takes_its_own_video_for_the_known_one(tmp_path):
    record(tmp_path / "study/film.mp4")
    ingested(tmp_path / "study", tmp_path / "study/film.mp4", ["film.mp4,wrong,,"])
    copy = Workspace.open(shutil.copytree(tmp_path / "study", tmp_path / "copy"))
    (tmp_path / "right.csv").write_text("file,patient\nfilm.mp4,right")
    copy.ingest(copy.root / "film.mp4", exact=True, patients=tmp_path / "right.csv")
    assert [patient.name for patient in copy.patients()] == ["right"]


def test_moved_videos_are_found_by_content_and_nothing_else_changes(tmp_path, cli):
    old, new = tmp_path / "old", tmp_path / "new"
    for name in ("alpha", "beta", "gamma"):
        record(old / f"{name}.mp4")
    rows = ["alpha.mp4,a,,1.5", "beta.mp4,b,,", "gamma.mp4,c,,"]
    workspace = ingested(tmp_path / "study", old, rows)
    before = sql(workspace, "SELECT * FROM frames"), contents(workspace.root, "frames/**/*")
    (new / "deep").mkdir(parents=True)
    (old / "alpha.mp4").rename(new / "deep/renamed.bin")
    shutil.copy(old / "beta.mp4", new / "a copy.mp4")
    (old / "beta.mp4").rename(new / "beta.mp4")
    changed = bytearray((old / "gamma.mp4").read_bytes())
    changed[-9] ^= 1
    (new / "gamma.mp4").write_bytes(changed)
    (old / "gamma.mp4").unlink()
    record(new / "stranger.mp4")
    with pytest.raises(InputError, match=r"alpha\.mp4.*verify --videos FOLDER"):
        workspace.segments("alpha", set_to=())
    with pytest.raises(UsageError, match="no folder"):
        workspace.verify(videos=tmp_path / "typo")

    result = cli("verify", "--videos", new, "-w", workspace.root, "--json").json
    assert result["found_videos"] == [str(new / "beta.mp4"), str(new / "deep/renamed.bin")]
    assert result["moved_videos"] == [str(old / "gamma.mp4")]
    after = sql(workspace, "SELECT * FROM frames"), contents(workspace.root, "frames/**/*")
    assert after == before
    assert workspace.segments("renamed", set_to=()).frames_added == 2


def test_parts_of_a_recording_stay_linked_when_their_names_are_lost(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    parts = [record(old / f"case_part{number}.mp4") for number in (1, 2)]
    workspace = ingested(tmp_path / "study", old, ["case_part1.mp4,a,,", "case_part2.mp4,b,,"])
    linked = [patient.links for patient in workspace.patients()]
    assert all(linked)
    new.mkdir()
    for part, name in zip(parts, ("left.mp4", "right.mp4"), strict=True):
        part.rename(new / name)
    assert len(workspace.verify(videos=new).found_videos) == 2
    assert [patient.links for patient in workspace.patients()] == linked
