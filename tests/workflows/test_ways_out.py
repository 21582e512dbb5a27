"""Every way out screens on demand, lets no held frame through, and shows no blacked-out region."""

import base64
import re

import pytest

from lapdata.domain.errors import UsageError
from lapdata.domain.privacy import Region, black_out
from lapdata.domain.progress import no_progress
from lapdata.formats.images import read_picture
from lapdata.workflows.learning.examples import approved_examples
from lapdata.workflows.privacy.screening import admit
from lapdata.workflows.privacy.video_privacy import video_privacy
from lapdata.workflows.review.desk import Origin, open_desk
from lapdata.workflows.review.queues import open_tasks
from lapdata.workflows.scoring.browse_frames import shown_frames
from tests.screened import corner, film, screened_workspace
from tests.workspaces import approved_workspace, square

SCRIPT = "X.......X....."
SAFE = (3, 4, 5, 11, 12, 13)
CORNER = "0,0,50,50"


@pytest.fixture
def workspace(tmp_path, stand_in_screen):
    return screened_workspace(tmp_path)


@pytest.fixture
def ids(workspace, tmp_path):
    (tmp_path / "patients.csv").write_text("file,patient,split,centre\na.mp4,a,train,North")
    return film(workspace, "a", SCRIPT, patients=tmp_path / "patients.csv")


def approve(workspace, frame_ids):
    with open_desk(workspace) as desk:
        for frame in frame_ids:
            desk.import_approved(frame, square(), Origin("import", None, frozenset({1, 2})))


def through_a_pack(workspace, ids):
    return {file.stem[-16:]: file for file in workspace.pack("annotator1").folder.glob("*.jpg")}


def through_an_export(workspace, ids):
    approve(workspace, ids)
    return {file.stem: file for file in workspace.export(split="none").folder.rglob("*.jpg")}


def through_training(workspace, ids):
    approve(workspace, ids)
    return {example.frame: example.image for example in approved_examples(workspace, ["train"])}


def through_browse(workspace, ids):
    shown = shown_frames(workspace, None, 100, no_progress)[0]
    return {frame.row.id: workspace.root / frame.row.image for frame in shown}


def through_the_timeline(workspace, ids):
    figures = re.findall(r"<figure.*?</figure>", workspace.segments().page.read_text())
    found = (re.search(r'base64,([^"]+)', figure) for figure in figures)
    return {
        frame: base64.b64decode(data[1]) for frame, data in zip(ids, found, strict=True) if data
    }


WAYS = (through_a_pack, through_an_export, through_training, through_browse, through_the_timeline)


@pytest.mark.parametrize("way", WAYS)
def test_only_safe_frames_leave(workspace, ids, way):
    assert way(workspace, ids).keys() == {ids[place] for place in SAFE}


@pytest.mark.parametrize("way", WAYS)
def test_a_region_is_black_in_frames_that_had_passed_before_it_was_set(workspace, ids, way):
    admit(workspace, ids)
    assert corner(workspace.root / workspace.frames()[3].image) > 100
    workspace.blackout(centre="north", add=["0,0,70,70"])  # Shrinking blurs a region's edge.
    pictures = way(workspace, ids).values()
    assert len(pictures) == len(SAFE)
    assert max(map(corner, pictures)) == 0
    assert all(read_picture(picture).max() > 100 for picture in pictures)


def test_an_exported_clip_has_no_held_frame_and_no_region(workspace, ids):
    approve(workspace, [ids[4]])
    workspace.blackout("a.mp4", add=[CORNER])
    exported = list(workspace.export(split="none", format="clips").folder.rglob("*.jpg"))
    safe = {(workspace.root / workspace.frames()[place].image).read_bytes() for place in (3, 4, 5)}
    assert {file.read_bytes() for file in exported} == safe
    assert {corner(file) for file in exported} == {0}


def test_assign_tops_up_a_queue_when_frames_are_held(workspace, ids):
    (handout,) = workspace.assign(to="annotator1", count=4).handouts
    assert handout.frames == [task.frame for task in open_tasks(workspace)]
    assert handout.frames == [ids[place] for place in SAFE[:4]]
    assert [entry.event for entry in workspace.log(ids[0]).entries] == ["held"]


def test_assign_names_a_frame_that_the_screen_holds(workspace, ids):
    result = workspace.assign([ids[1], ids[4]], to="annotator1")
    assert [problem.source for problem in result.problems] == [ids[1]]
    assert result.handouts[0].frames == [ids[4]]


def test_select_replaces_picks_that_are_held(workspace, ids):
    chosen = workspace.select(5, strategy="random").frames
    assert len(chosen) == 5
    assert {frame.id for frame in chosen} < {ids[place] for place in SAFE}


def test_propagation_stops_at_the_margin(workspace, ids, monkeypatch):
    monkeypatch.setattr("lapdata.workflows.learning.propagate.fix_split", lambda store: None)
    monkeypatch.setattr(
        "lapdata.workflows.learning.propagate.Carrier.shapes", lambda *_: square().shapes
    )
    approve(workspace, [ids[4]])
    assert {one.frame for one in workspace.propagate().carried} == {ids[3], ids[5]}


def test_a_region_covers_later_frames_and_its_removal_brings_the_picture_back(workspace, tmp_path):
    film(workspace, "a", "......", fps=0.5)
    before = {frame.id: frame.image for frame in workspace.frames()}
    workspace.blackout("a", add=["0,0,25,50"])
    (listed,) = workspace.blackout("a", add=["25,0,50,50"]).blackouts
    assert (listed.video, listed.regions) == ("a.mp4", ["0,0,25,50", "25,0,50,50"])
    ids = film(workspace, "a", "", fps=1)
    admit(workspace, ids)
    assert [corner(workspace.root / frame.image) for frame in workspace.frames()] == [0] * 6
    picture = read_picture(workspace.root / before[ids[0]])
    covered = video_privacy(workspace, tmp_path / "a.mp4").blacked_out(picture)
    assert (covered == black_out(picture, [Region.parse(CORNER)])).all()

    assert not workspace.blackout("a", clear=True).blackouts
    admit(workspace, ids)
    assert before.items() <= {frame.id: frame.image for frame in workspace.frames()}.items()
    assert not list(workspace.root.glob("frames/blacked-out/*/*"))


def test_imported_stills_are_blacked_out_with_the_screen_off_and_still_known(tmp_path):
    workspace = approved_workspace(tmp_path)
    earlier = workspace.export().release
    assert workspace.blackout(centre="", add=[CORNER]).releases == [earlier]
    pictures = list(workspace.export().folder.glob("*/images/*"))
    assert [corner(picture) for picture in pictures] == [0] * 8
    data = tmp_path / "data"
    again = workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    assert (again.known, again.frames_added) == (8, 0)


def test_a_video_stays_covered_when_it_changes_its_centre(workspace, ids):
    workspace.blackout(centre="North", add=[CORNER])
    workspace.move(["a"], to="b", centre="South")
    assert set(map(corner, through_a_pack(workspace, ids).values())) == {0}
    assert [one.video for one in workspace.blackout().blackouts] == [None, "a.mp4"]


def test_stills_stay_covered_when_a_table_gives_them_a_centre(tmp_path):
    workspace, data = approved_workspace(tmp_path, {"a": "train"}), tmp_path / "data"
    workspace.blackout(centre="", add=[CORNER])
    rows = (f"{image.name},a,North" for image in data.glob("images/*"))
    (data / "centres.csv").write_text("\n".join(["file,patient,centre", *rows]))
    workspace.import_annotations(data, patients=data / "centres.csv", approved=True)
    assert [patient.centre for patient in workspace.patients()] == ["North"]
    assert set(map(corner, workspace.export(split="none").folder.rglob("images/*"))) == {0}


def test_the_contact_sheet_is_not_ingested_as_a_frame(workspace, ids):
    assert workspace.select(2).sheet.parent == workspace.root
    assert workspace.ingest(workspace.root).frames_added == 0


def test_a_new_region_deletes_thumbnails_and_names_earlier_packs(workspace, ids, cli):
    written = workspace.segments().page, workspace.select(2).sheet, workspace.report().page
    pack = workspace.pack("annotator1").folder
    said = cli("qc", "blackout", "a.mp4", "--add", CORNER, "-w", workspace.root)
    assert str(pack) in said.err
    assert not any(file.exists() for file in written)
    previewed = re.findall(r'src="([^"]+)', (workspace.root / "blackout.html").read_text())
    assert {corner(workspace.root / image) for image in previewed} == {0}
    assert {corner(task.image) for task in open_tasks(workspace)} == {0}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"video": "a", "add": ["0,0,400,60"]}, "in percent"),
        ({"video": "a", "add": ["10,0,10,nan"]}, "no box"),
        ({"video": "a", "add": ["top"]}, "LEFT,TOP"),
        ({"centre": "Nort", "add": [CORNER]}, 'did you mean "North"'),
        ({"add": [CORNER]}, "either a video"),
    ],
)
def test_a_wrong_region_or_place_is_refused(workspace, ids, call, message):
    with pytest.raises(UsageError, match=message):
        workspace.blackout(**call)
    assert not workspace.blackout().blackouts
