"""The gate itself, with a stand-in for the screen's model."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select, update

from lapdata.domain.errors import UsageError, WeightsError
from lapdata.domain.privacy import MARGIN_S
from lapdata.store.gate import PASSES_GATE
from lapdata.store.tables import frames
from lapdata.workflows.privacy.screening import admit
from lapdata.workflows.privacy.video_privacy import video_privacy
from lapdata.workflows.review.queues import open_tasks
from tests.screened import film, holds, picture_of, screened_workspace, with_screen
from tests.workspaces import approved_workspace, write_dataset


@pytest.fixture
def workspace(tmp_path, stand_in_screen):
    return screened_workspace(tmp_path)


def passing(workspace):
    with workspace.reading() as connection:
        return set(connection.scalars(select(frames.c.id).where(PASSES_GATE)))


def test_only_what_is_asked_for_is_screened_with_its_margin_and_once(workspace, stand_in_screen):
    ids = film(workspace, "a", "." * 12)
    workspace.status()
    assert (stand_in_screen.seen, passing(workspace)) == (0, set())
    for _ in range(2):
        assert admit(workspace, [ids[5]]) == passing(workspace) == {ids[5]}
        assert stand_in_screen.seen == 5


def test_in_any_order_no_frame_near_a_hit_ever_passes(workspace):
    script = "....X.....?.._..XX...."
    ids = film(workspace, "a", script)
    hits = [place for place, letter in enumerate(script) if letter == "X"]
    safe = {
        frame
        for place, frame in enumerate(ids)
        if script[place] != "?" and all(abs(place - hit) > MARGIN_S for hit in hits)
    }

    @settings(max_examples=12)
    @given(st.lists(st.sets(st.sampled_from(ids), max_size=4), max_size=4))
    def check(batches):
        with workspace.writing() as connection:
            connection.execute(update(frames), {"sight": None, "cleared": False, "held": False})
        for batch in batches:
            assert admit(workspace, batch) == batch & safe
            assert passing(workspace) <= safe

    check()
    workspace.screen()
    assert holds(workspace, ids) == "..HHHHH...H...HHHHHH.."


@pytest.mark.parametrize(("step", "held"), [(5, ".HHH."), (20, "..H..")])
def test_at_a_low_rate_the_frame_on_either_side_is_held(workspace, step, held):
    ids = film(workspace, "a", "".join(letter * step for letter in "..X.."), fps=1 / step)
    for frame, letter in zip(ids, held, strict=True):
        assert bool(admit(workspace, [frame])) == (letter == ".")


@pytest.mark.parametrize(
    ("scripts", "held"),
    [((".......X", "......"), ".....HHH HHH..."), (("........", "X....."), "......HH HHH...")],
)
def test_a_margin_crosses_between_the_files_of_one_recording(workspace, scripts, held):
    parts = [film(workspace, f"op_part{n}", script) for n, script in enumerate(scripts, 1)]
    for frame, letter in zip(parts[0] + parts[1], held.replace(" ", ""), strict=True):
        assert bool(admit(workspace, [frame])) == (letter == ".")


def test_a_hit_found_later_takes_its_neighbours_out_of_the_queues(workspace):
    early = film(workspace, "a", ".X..........", fps=0.5)
    workspace.assign(to="annotator1")
    assert len(open_tasks(workspace)) == len(early) == 6
    ids = film(workspace, "a", "", fps=1)
    workspace.screen()
    assert holds(workspace, ids) == "HHHH........"
    assert [task.frame for task in open_tasks(workspace)] == early[2:]
    assert workspace.status().states["annotating"] == 4


def test_frames_ingested_later_near_an_old_hit_are_held(workspace):
    film(workspace, "a", "....X.......", fps=0.5)
    workspace.screen()
    ids = film(workspace, "a", "", fps=1)
    assert admit(workspace, [ids[5], ids[7]]) == {ids[7]}


def test_what_is_decided_by_hand_outlasts_the_screen(workspace):
    ids = film(workspace, "a", "..X.....X......")
    admit(workspace, [ids[2]])
    assert workspace.release([ids[0]], through=ids[7]) == ids[:5]
    workspace.release([ids[9]])
    assert workspace.hold([ids[14]], through=ids[13]) == ids[13:]
    result = workspace.screen()
    assert holds(workspace, ids) == "......HHH.H..HH"
    assert [stretch.frames for stretch in result.stretches] == [ids[6:9], ids[10:11], ids[13:]]
    with pytest.raises(UsageError, match="not frames of one video"):
        workspace.hold([ids[0]], through=film(workspace, "b", "..")[0])


def test_a_stretch_held_by_hand_covers_frames_ingested_later(workspace):
    early = film(workspace, "a", "........", fps=0.5)
    workspace.hold([early[1]], through=early[2])
    ids = film(workspace, "a", "", fps=1)
    admit(workspace, ids)
    assert holds(workspace, ids) == "..HHH..."


def test_turning_the_screen_on_again_leaves_nothing_cleared_unseen(workspace, stand_in_screen):
    off = with_screen(workspace, on=False)
    ids = film(off, "a", "X.....")
    off.assign(to="annotator1")
    assert (len(open_tasks(off)), stand_in_screen.seen) == (6, 0)
    on = with_screen(off)
    assert not passing(on)
    assert [task.frame for task in open_tasks(on)] == ids[3:]


def test_labelled_imports_are_screened_only_on_request(tmp_path, stand_in_screen):
    workspace = with_screen(approved_workspace(tmp_path))
    assert (workspace.screen().imported, stand_in_screen.seen, len(passing(workspace))) == (8, 0, 8)
    assert (workspace.screen(imported=True).imported, stand_in_screen.seen) == (0, 8)


def test_an_ingested_still_is_screened_and_an_unreadable_one_held(workspace, tmp_path):
    workspace.ingest(write_dataset(tmp_path / "data", {"a": ""}) / "images")
    sound, broken = workspace.frames()
    assert not passing(workspace)
    (workspace.root / broken.image).write_bytes(b"")
    assert admit(workspace, [sound.id, broken.id]) == {sound.id}
    assert "cannot be read" in workspace.log(broken.id).entries[-1].detail


def test_an_import_with_nothing_labelled_is_screened_unless_it_is_reference_data(
    workspace, tmp_path
):
    data = write_dataset(tmp_path / "data", {"a": "train", "b": "train", "c": "train"}, 1)
    for name, letter in ("a_0.png", "X"), ("b_0.png", "."):
        picture = picture_of(letter, name)
        cv2.imwrite(str(data / "images" / name), picture[..., ::-1])
        cv2.imwrite(str(data / "masks" / name), np.zeros(picture.shape[:2], np.uint8))
    workspace.import_annotations(data, patients=data / "patients.csv")
    room, tissue, labelled = (frame.id for frame in workspace.frames())
    assert passing(workspace) == {labelled}
    workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    assert passing(workspace) == {room, tissue, labelled}
    workspace.reopen([room, tissue], comment="look again")
    workspace.assign()
    assert {task.frame for task in open_tasks(workspace)} == {tissue}
    assert holds(workspace, [room]) == "H"


@pytest.mark.parametrize(
    ("script", "after"), [(".......", "......."), ("...X...", ".HHHHH."), (".X.....", "HHHH...")]
)
def test_a_frame_held_as_damaged_is_judged_afresh_once_repaired(workspace, script, after):
    ids = film(workspace, "a", script)
    Path(workspace.frames()[3].image).write_bytes(b"")
    workspace.screen()
    workspace.screen()
    assert holds(workspace, ids)[3] == "H"
    assert not workspace.verify(repair=True).faults
    assert holds(workspace, ids) == after
    assert not workspace.verify().faults


def test_a_damaged_frame_that_is_held_by_hand_stays_held(workspace):
    ids = film(workspace, "a", "..")
    for frame in workspace.frames():
        Path(frame.image).write_bytes(b"")
    workspace.screen()
    workspace.hold(ids[:1])
    with_screen(workspace, on=False).verify(repair=True)
    assert holds(workspace, ids) == "HH"
    with_screen(workspace).screen()
    assert holds(workspace, ids) == "H."


def test_without_weights_nothing_passes_and_the_message_says_how_to_get_them(tmp_path):
    workspace = screened_workspace(tmp_path, more='offline = "."')
    film(workspace, "a", "...")
    with pytest.raises(
        WeightsError, match=r"lapdata fetch DIR --only facebook/dinov2-small.*screen = false"
    ):
        workspace.assign()
    assert not passing(workspace)
    assert workspace.status().states["annotating"] == 0


def test_a_video_is_held_from_the_passing_frame_before_to_the_one_after(workspace, tmp_path):
    film(workspace, "a", ".....X......")
    privacy = video_privacy(workspace, tmp_path / "a.mp4")
    moments = (0, 2, 2.1, 5, 7.9, 8, 11.5, 20)
    assert "".join(".H"[privacy.held(time_s)] for time_s in moments) == "..HHH..H"
    assert video_privacy(workspace, workspace.root / "lapdata.toml") is None


@pytest.mark.parametrize("command", ["select 6", "review assign", "review pack annotator1"])
def test_a_command_says_how_many_frames_its_screening_held(workspace, cli, command):
    film(workspace, "a", "X.....")
    assert "held 3 frames" in cli(*command.split(), "-w", workspace.root).err
    assert "held" not in cli(*command.split(), "-w", workspace.root).err


def test_the_commands_lead_from_screening_to_a_release(workspace, cli):
    ids = film(workspace, "<b>", "X.....")
    assert "Not screened yet: 6" in cli("qc", "held", "-w", workspace.root).out
    assert "Held: 3 of 6" in cli("qc", "screen", "-w", workspace.root).out
    page = (workspace.root / "held.html").read_text()
    assert "<b>" not in page
    assert page.count("<img") == 4
    command = page.partition("lapdata qc release ")[2].partition("<")[0].split()
    assert "3 frames released" in cli("qc", "release", *command, "-w", workspace.root).out
    assert cli("qc", "screen", "--json", "-w", workspace.root).json["held"] == 0
    assert passing(workspace) == set(ids)
