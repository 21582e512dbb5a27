"""The same footage under two patients is found before the split is used."""

from itertools import chain

import cv2
import pytest

from lapdata import Workspace
from lapdata.video.drawn import DrawnOperation
from lapdata.video.writing import write_video
from lapdata.workflows.splits.splitting import fix_split
from tests.environments import ffmpeg
from tests.kept import sql
from tests.workspaces import approved_workspace, drawn_still, give_still


def linked(workspace):
    names = {patient.pseudonym: patient.name for patient in workspace.patients()}
    return {"+".join(sorted((names[a], names[b]))) for a, b, _ in workspace.split().links}


def ingested(folder, videos):
    rows = [f"{video.name},{patient}" for patient, video in videos.items()]
    (folder / "patients.csv").write_text("\n".join(["file,patient", *rows]))
    workspace = Workspace.init(folder / "workspace")
    assert not workspace.ingest(list(videos.values()), patients=folder / "patients.csv").problems
    return workspace


def reencoded(source, target, start_s, width):
    options = ["-an", "-vf", f"scale={width}:-2", "-crf", "32", "-preset", "ultrafast"]
    trimmed = ["-i", source, "-ss", str(start_s), "-t", "5"]
    ffmpeg(*trimmed, *options, target)
    return target


def test_a_trimmed_copy_links_and_a_title_card_does_not(tmp_path):
    card = next(DrawnOperation(9).pictures(1, 1))
    moving = {name: list(DrawnOperation(seed).pictures(5, 2)) for seed, name in enumerate("abc")}
    films = {name: chain([card] * 6, pictures) for name, pictures in moving.items()}
    films["d"] = (cv2.resize(picture, (320, 180)) for picture in moving["a"][3:])
    names = dict(zip("abcd", ["left", "right", "upper", "lower"], strict=True))
    videos = {patient: tmp_path / f"{name}.mp4" for patient, name in names.items()}
    for patient, pictures in films.items():
        write_video(videos[patient], pictures, 2)
    assert linked(ingested(tmp_path, videos)) == {"a+d"}


def as_jpeg(name, quality=95):
    jpeg = cv2.imencode(".jpg", drawn_still(name)[0], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR)


@pytest.fixture
def with_copy(tmp_path):
    """A fixed split, and then a re-encoded copy of a training picture under the test patient."""
    workspace = approved_workspace(tmp_path)
    fix_split(workspace)

    def give(patient):
        give_still(workspace, "copy.png", patient, as_jpeg("a_1.png"))
        return workspace

    return give


def test_a_late_copy_excludes_the_held_out_patient_and_says_so(with_copy, caplog):
    result = with_copy("d").export()
    assert result.left_out["excluded"] == 3 and "test" not in result.frames
    assert "Leak found" in caplog.text and "they share footage" in caplog.text


def test_a_copy_is_compared_again_when_it_changes_hands(with_copy):
    workspace = with_copy("a")
    assert not linked(workspace)
    workspace.move(["copy.png"], to="b")
    assert linked(workspace) == {"a+b"}


def test_a_copy_is_found_when_patients_take_many_transactions(tmp_path, monkeypatch):
    monkeypatch.setattr("lapdata.workflows.splits.leak_guard._FRAMES_A_TRANSACTION", 3)
    workspace = approved_workspace(tmp_path)
    give_still(workspace, "copy.png", "e", as_jpeg("a_1.png"))
    assert linked(workspace) == {"a+e"}
    assert sql(workspace, "SELECT id FROM frames WHERE compared_as IS NOT patient_id") == []


def test_two_new_copies_do_not_hide_their_original(tmp_path):
    workspace = approved_workspace(tmp_path)
    fix_split(workspace)
    for patient in "ef":
        give_still(workspace, f"{patient}.png", patient, as_jpeg("d_1.png", 80))
    fix_split(workspace)
    assert [patient.split for patient in workspace.patients()[3:]] == ["test"] * 3


@pytest.mark.slow
def test_real_videos(real_data, tmp_path):
    clip = real_data / "endovis-robotic/clip1/video.avi"
    videos = {
        "a": real_data / "videos/autolaparo.mp4",
        "b": reencoded(real_data / "videos/autolaparo.mp4", tmp_path / "left.mp4", 2.48, 480),
        "c": clip,
        "d": reencoded(clip, tmp_path / "right.mp4", 7.5, 320),
        "e": reencoded(real_data / "endovis-robotic/clip2/video.avi", tmp_path / "up.mp4", 0, 320),
    }
    assert linked(ingested(tmp_path, videos)) == {"a+b", "c+d"}
