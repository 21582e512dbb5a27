from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from lapdata import Workspace
from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.propagation import Stop
from lapdata.domain.review import Decision
from lapdata.domain.shapes import Annotation
from lapdata.geometry.bitmaps import shapes_from_mask
from lapdata.geometry.rasterise import rasterise
from lapdata.models.encoder import FeatureCache
from lapdata.video.writing import write_video
from lapdata.workflows.review.proposals import latest_proposals
from tests.models.drifting import colour_patches, dice, drifting
from tests.workspaces import TEAM, answer, task_of


@pytest.fixture
def looked_at(monkeypatch):
    """The pictures whose features were asked for."""
    seen = []

    def get(_, source):
        seen.append(source.image)
        return SimpleNamespace(patches=colour_patches(source.picture()))

    monkeypatch.setattr(FeatureCache, "get", get)
    return seen


class Footage:
    """One patient's stills, known by their second. From `cut` on they show something else."""

    def __init__(self, folder, seconds=range(5), side="train", cut=99):
        (folder / "stills").mkdir()
        rows = ["file,patient,split,video,time"]
        for second in seconds:
            picture = drifting(second)[0]
            shown = picture if second < cut else 255 - picture
            cv2.imwrite(str(folder / "stills" / f"{second}.png"), shown[..., ::-1])
            rows.append(f"{second}.png,a,{side},clip,{second}")
        self._ingest(folder, folder / "stills", rows)

    def _ingest(self, folder, path, rows):
        (folder / "patients.csv").write_text("\n".join(rows))
        self.workspace = Workspace.init(folder / "workspace")
        assert not self.workspace.ingest(
            path, exact=True, patients=folder / "patients.csv"
        ).problems
        for name, tier in TEAM.items():
            self.workspace.add_person(name, tier)
        self.ids = {round(frame.time_s): frame.id for frame in self.workspace.frames()}
        self.seconds = {key: second for second, key in self.ids.items()}

    def annotate(self, second, annotation=None, decision=None):
        drawn = annotation or Annotation(shapes_from_mask(drifting(second)[1]))
        self.workspace.assign([self.ids[second]])
        answer(self.workspace, task_of(self.workspace, self.ids[second]), drawn, decision)

    def propagate(self, *sources, **options):
        """The source of each new proposal, and the reasons for stopping."""
        result = self.workspace.propagate([self.ids[second] for second in sources], **options)
        self.problems = [problem.cause for problem in result.problems]
        carried = {self.seconds[one.frame]: self.seconds[one.source] for one in result.carried}
        return carried, dict(result.stops)

    def proposed(self, second):
        with self.workspace.reading() as connection:
            return latest_proposals(connection, self.seconds)[self.ids[second]].shapes


class Video(Footage):
    def __init__(self, folder, segments):
        write_video(folder / "a.mp4", (drifting(n / 5)[0] for n in range(30)), 5)
        rows = (f"a.mp4,a,train,{start},{end}" for start, end in segments)
        self._ingest(folder, folder / "a.mp4", ["file,patient,split,start,end", *rows])


def test_shapes_go_both_ways_as_polygons_and_change_no_state(tmp_path, looked_at):
    footage = Footage(tmp_path)
    footage.annotate(2)
    before = footage.workspace.frames()
    assert footage.propagate() == ({0: 2, 1: 2, 3: 2, 4: 2}, {})
    assert footage.workspace.frames() == before
    for second in (0, 4):
        shapes = footage.proposed(second)
        assert {shape.kind for shape in shapes} == {"polygon"}
        mask, truth = rasterise(shapes, 160, 90), drifting(second)[1]
        assert min(dice(mask == value, truth == value) for value in (1, 2)) > 0.88
    footage.workspace.assign([footage.ids[4]])
    assert task_of(footage.workspace, footage.ids[4]).shown.shapes == footage.proposed(4)


def test_the_nearer_source_wins_whichever_came_first(tmp_path, looked_at):
    footage = Footage(tmp_path, range(6))
    footage.annotate(0)
    assert footage.propagate()[0] == dict.fromkeys(range(1, 6), 0)
    footage.annotate(5)
    assert footage.propagate()[0] == {3: 5, 4: 5}
    assert footage.propagate(0)[0] == {}


def test_a_cut_leaves_the_rest_to_a_farther_source_and_a_rerun_does_nothing(tmp_path, looked_at):
    footage = Footage(tmp_path, range(7), cut=5)
    footage.annotate(0)
    footage.annotate(6)
    stops = {Stop.SCENE: 1}
    assert footage.propagate() == ({1: 0, 2: 0, 3: 0, 4: 0, 5: 6}, stops)
    looked_at.clear()
    assert footage.propagate()[0] == {}
    assert not looked_at


def test_a_stop_is_not_looked_for_twice(tmp_path, looked_at):
    footage = Footage(tmp_path, cut=2)
    footage.annotate(0)
    assert footage.propagate() == ({1: 0}, {Stop.SCENE: 1})
    looked_at.clear()
    assert footage.propagate() == ({}, {Stop.SCENE: 1})
    assert not looked_at


def test_it_stops_at_a_held_frame_a_gap_and_its_limit(tmp_path, looked_at):
    footage = Footage(tmp_path, [0, 1, 2, 3, 4, 5, 12])
    footage.annotate(3)
    footage.workspace.hold([footage.ids[1]], "")
    assert footage.propagate(seconds=1) == ({2: 3, 4: 3}, {Stop.REACH: 2})
    assert footage.propagate() == ({5: 3}, {Stop.HELD: 1, Stop.GAP: 1})
    assert not any(footage.ids[1] in path.name for path in looked_at)


def test_it_stays_in_its_segment(tmp_path, looked_at):
    footage = Video(tmp_path, [(0, 2.2), (2.8, 5)])
    footage.annotate(1)
    assert 3 in footage.ids
    assert footage.propagate() == ({0: 1, 2: 1}, {Stop.SEGMENT: 1})


def test_a_correction_replaces_what_was_carried(tmp_path, looked_at):
    footage = Footage(tmp_path, range(2))
    footage.annotate(0)
    footage.propagate()
    footage.annotate(0, Annotation(shapes_from_mask(drifting(0)[1])[:1]), Decision.APPROVE)
    assert footage.propagate()[0] == {1: 0}
    assert {shape.class_id for shape in footage.proposed(1)} == {1}


@pytest.mark.parametrize("how", ["rejected", "corrected, then rejected", "reopened"])
def test_shapes_that_were_sent_back_are_proposed_no_more(tmp_path, looked_at, how):
    footage = Footage(tmp_path, range(2))
    workspace, (source, neighbour) = footage.workspace, footage.ids.values()
    footage.annotate(0)
    footage.propagate()
    reviewer = "reviewer1"
    if "corrected" in how:
        footage.annotate(0, Annotation(shapes_from_mask(drifting(0)[1])[:1]), Decision.APPROVE)
        reviewer = "auditor1"
    workspace.assign([neighbour])
    assert task_of(workspace, neighbour).proposal
    if how == "reopened":
        workspace.reopen([source])
    else:
        assert not workspace.reject([source], by=reviewer, comment="too wide").problems
    assert task_of(workspace, neighbour).proposal is None
    footage.annotate(0)
    assert task_of(workspace, neighbour).proposal is None
    assert footage.propagate()[0] == {1: 0}
    assert task_of(workspace, neighbour).proposal


def test_frames_that_are_no_source_are_named_with_the_cause(tmp_path, looked_at):
    footage = Footage(tmp_path, range(9))
    footage.annotate(1, Annotation(shapes_from_mask(drifting(1)[1]), unusable=True))
    footage.annotate(3, Annotation())
    footage.annotate(5)
    footage.workspace.reject([footage.ids[5]], by="reviewer1", comment="too wide")
    footage.annotate(7)
    footage.workspace.hold([footage.ids[7]], "")
    assert footage.propagate() == ({}, {}) and not footage.problems
    assert footage.propagate(0, 1, 3, 5, 7) == ({}, {})
    words = ("not annotated", "unusable", "no shapes", "sent back", "held")
    assert all(word in cause for word, cause in zip(words, footage.problems, strict=True))


@pytest.mark.parametrize("side", ["val", "test", "external"])
def test_held_out_patients_get_nothing(tmp_path, looked_at, side):
    footage = Footage(tmp_path, range(2), side)
    footage.annotate(0)
    assert footage.propagate() == footage.propagate(0) == ({}, {})
    assert side in footage.problems[0] and not looked_at


def test_the_command_names_a_lost_picture_and_does_the_rest(tmp_path, looked_at, cli):
    footage = Footage(tmp_path, range(3))
    assert "no frame is annotated" in cli("propagate", "-w", "workspace", status=2).err
    footage.annotate(1)
    Path(next(f.image for f in footage.workspace.frames() if f.time_s == 2)).unlink()
    finished = cli("propagate", "-w", "workspace", footage.ids[1][:6], "--json", status=1)
    carried = {"frame": footage.ids[0], "source": footage.ids[1], "offset_s": -1}
    assert finished.json["carried"] == [carried]
    assert footage.ids[2] in finished.err
    said = cli("propagate", "-w", "workspace", "--seconds", 0.5).out
    assert "0 new proposals from 1 annotated frame" in said and "time limit (2)" in said
    with pytest.raises(UsageError, match="more than 0"):
        footage.propagate(seconds=np.nan)


def test_missing_weights_are_said(tmp_path):
    footage = Footage(tmp_path, range(2))
    footage.annotate(0)
    (footage.workspace.root / "lapdata.toml").write_text('offline = "."\nscreen = false')
    with pytest.raises(InputError, match=r"dinov2-small.*is missing"):
        Workspace.open(footage.workspace.root).propagate()


@pytest.mark.slow
def test_real_instruments_are_followed_for_five_seconds(tmp_path, real_data):
    from benchmarks.propagate import Clip

    clip = Clip(tmp_path, real_data, "clip2")
    clip.annotate_only(1)
    clip.workspace.propagate(seconds=5.5)
    found = clip.propagated()
    assert dice(found[2], clip.truth[2]) >= 0.90
    assert dice(found[6], clip.truth[6]) >= 0.87
