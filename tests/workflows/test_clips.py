import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from sqlalchemy import event, select, update

from lapdata import Workspace
from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.progress import no_progress
from lapdata.formats.images import read_picture
from lapdata.models import training
from lapdata.models.predictor import Predictor
from lapdata.models.recipes import load_recipe
from lapdata.models.samples import Samples, as_batch
from lapdata.store.recorded import checksum_of
from lapdata.store.tables import frames
from lapdata.workflows.learning import predict_frames as shared
from lapdata.workflows.learning.clips import admitted_clips, find_clips, usual_spacing
from lapdata.workflows.learning.examples import approved_examples
from lapdata.workflows.learning.runs import find_run
from lapdata.workflows.learning.select_pool import Looking, read_roster
from lapdata.workflows.scoring.browse_maps import RunMaps
from tests.models.drawn import one_thread, tiny_card  # noqa: F401
from tests.screened import ByColour, film, holds, picture_of, screened_workspace, with_screen
from tests.workspaces import write_dataset

RECIPE = """extends = "vivim"
[network]
backbone = "test_resnet"
channels = 16
layers = 1
pretrained = false
[training]
width = 64
epochs = 1
"""


def footage(folder, places, unlabelled=()):
    """A workspace, and its frames by name. `places` gives each patient's (video, time)s."""
    sides = {patient: "val" if patient == "v" else "train" for patient in places}
    data = write_dataset(folder / "data", sides, max(map(len, places.values())))
    rows = {
        f"{patient}_{n}": f"{patient}_{n}.png,{patient},{sides[patient]},{video},{time_s}"
        for patient, theirs in places.items()
        for n, (video, time_s) in enumerate(theirs)
    }
    (data / "patients.csv").write_text("\n".join(["file,patient,split,video,time", *rows.values()]))
    (folder / "unlabelled").mkdir()
    for image in sorted((data / "images").iterdir()):
        if image.stem not in rows or image.stem in unlabelled:
            (data / "masks" / image.name).unlink()
            image.rename(folder / ("unlabelled" if image.stem in rows else "") / image.name)
    workspace = Workspace.init(folder / "workspace")
    workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    if unlabelled:
        workspace.ingest(folder / "unlabelled", patients=data / "patients.csv")
    (workspace.root / "models").mkdir(exist_ok=True)
    (workspace.root / "models" / "tiny.toml").write_text(RECIPE)
    return workspace, {frame.source.removesuffix(".png"): frame for frame in workspace.frames()}


def every(seconds, count, video="x"):
    return [(video, seconds * n) for n in range(count)]


def clip_numbers(workspace, named, spacing_s):
    names = {frame.id: name for name, frame in named.items()}
    clips = find_clips(workspace, list(names), spacing_s)
    return {names[id]: "".join(names[one.frame][2:] for one in clip) for id, clip in clips.items()}


def test_a_clip_crosses_no_video_patient_or_gap(tmp_path):
    places = {"a": [*every(1, 3), ("y", 3), ("y", 4), ("y", 9)], "b": [("x", 3), ("", "")]}
    workspace, named = footage(tmp_path, places, unlabelled=["a_0"])
    assert clip_numbers(workspace, named, 1) == {
        "a_0": "00012",
        "a_1": "00122",
        "a_2": "01222",
        "a_3": "33344",
        "a_4": "33444",
        "a_5": "55555",
        "b_0": "00000",
        "b_1": "11111",
    }


def test_a_clip_does_not_step_over_a_held_frame(tmp_path):
    workspace, named = footage(tmp_path, {"a": every(0.5, 7)})
    assert clip_numbers(workspace, named, 1)["a_2"] == "00246"
    with workspace.writing() as connection:
        connection.execute(update(frames).where(frames.c.id == named["a_5"].id), {"held": True})
    clips = clip_numbers(workspace, named, 1)
    assert (clips["a_2"], clips["a_6"], "a_5" in clips) == ("00244", "66666", False)


def test_finding_clips_takes_one_query(tmp_path):
    workspace, named = footage(tmp_path, {"a": every(1, 4), "b": every(1, 4)})
    statements = []
    with workspace.reading() as connection:
        engine = connection.engine
    event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    assert len(clip_numbers(workspace, named, 1)) == 8
    assert sum(statement.startswith("SELECT") for statement in statements) == 1


@pytest.mark.slow
def test_stills_far_apart_train_as_lone_frames(tmp_path):
    workspace, named = footage(tmp_path, {"a": every(30, 2)})
    assert usual_spacing(workspace, [frame.id for frame in named.values()]) is None
    result = workspace.train("tiny")
    assert (result.clip_frames, result.spacing_s) == (5, None)
    predictor, picture = Predictor.load(result.folder), read_picture(named["a_0"].image)
    first, _ = predictor.predict_sequence([(0, 0, picture), (1, 1, picture[::-1])])
    assert np.array_equal(first[1].coarse, predictor.predict(picture).coarse)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    places = {"a": every(0.5, 5), "v": every(0.5, 4)}
    workspace, named = footage(tmp_path_factory.mktemp("clips"), places, ["a_0", "a_3", "v_3"])
    batches, threads = [], torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "as_batch", lambda *a: batches.append(a[0]) or as_batch(*a))
        torch.set_num_threads(1)
        result = workspace.train("tiny")
        torch.set_num_threads(threads)
    return workspace, named, result, batches


def test_it_trains_on_unlabelled_neighbours_and_stores_the_spacing(trained):
    _, _, result, batches = trained
    assert (result.frames, result.spacing_s) == (3, 0.5)
    assert Predictor.load(result.folder).spacing_s == 0.5
    clips = [batch[start : start + 5] for batch in batches for start in (0, 5)]
    labelled = {"".join("-" if mask is None else "m" for _, mask, _ in clip) for clip in clips}
    assert labelled == {"--mm-", "-mm-m", "m-m--"}


def test_a_clip_is_augmented_as_one(trained):
    workspace = trained[0]
    example = approved_examples(workspace, ["train"])[0]
    copy = workspace.root / f"copy{example.image.suffix}"
    copy.write_bytes(example.image.read_bytes())
    example = replace(example, clip=(copy, copy, example.image, copy, copy))
    samples = Samples([example], tiny_card().merge, load_recipe("vivim-paper"), (64, 64), 0)
    pictures = np.stack([picture for picture, _, _ in next(samples.for_steps([(0, (64, 64))]))])
    clips = pictures.reshape(8, 5, -1)
    assert (clips == clips[:, :1]).all()
    assert len(np.unique(clips[:, 0], axis=0)) == 8


def test_a_workspace_a_stream_and_live_use_give_the_same_clips(trained):
    workspace, named, result, _ = trained
    predictor, video = Predictor.load(result.folder), [named[f"v_{n}"] for n in range(4)]
    asked = [(frame.id, frame.id, frame.image) for frame in video]
    stored = dict(predictor.predict_files(shared.clip_files(workspace, predictor, asked)))
    # At twice the run's rate, with black frames that no clip of the others may use.
    timed = [(frame.id, frame.time_s, read_picture(frame.image)) for frame in video]
    black = [(None, time_s + 0.25, picture * 0) for _, time_s, picture in timed[:-1]]
    stream = sorted(timed + black, key=lambda frame: frame[1])
    streamed = dict(predictor.predict_sequence(stream, sliding=True))
    for frame in video:
        assert np.array_equal(streamed[frame.id].coarse, stored[frame.id].coarse)
    last = stored[video[-1].id].coarse
    assert not np.array_equal(last, predictor.predict(timed[-1][2]).coarse)

    live = predictor.live()
    for _, time_s, picture in stream[:-1]:
        live.remember(time_s, picture)
    assert np.array_equal(live.predict(*stream[-1][1:]).coarse, last)

    disjoint = list(predictor.predict_sequence(stream))
    assert [key for key, _ in disjoint] == [key for key, _, _ in stream]
    # Four frames leave one place spare, at the end: the third frame's own clip.
    third = video[2].id
    np.testing.assert_allclose(dict(disjoint)[third].coarse, stored[third].coarse, atol=1e-5)


@pytest.mark.slow
def test_each_command_looks_up_neighbours(trained, monkeypatch):
    workspace, asked = trained[0], []
    monkeypatch.setattr(shared, "find_clips", lambda *a: asked.append(a[2]) or find_clips(*a))
    assert workspace.evaluate().over_time.spacing_s == 0.5
    assert len(workspace.preannotate().frames) == 2
    assert asked == [0.5, 0.5]
    maps = RunMaps(workspace, find_run(workspace, None), None, [])
    with workspace.reading() as connection:
        row = connection.execute(select(frames)).first()
    assert list(maps.predict([row])) == [row.id]
    with_screen(workspace, on=False).select(1, run="tiny-1", strategy="uncertainty")
    assert asked == [0.5] * 4


def test_a_neighbour_that_the_screen_holds_is_not_trained_on(tmp_path, monkeypatch):
    monkeypatch.setattr("lapdata.workflows.privacy.screening._load_screen", lambda *_: ByColour())
    workspace = screened_workspace(tmp_path)
    ids = film(workspace, "case", "........X")
    assert holds(workspace, ids) == "." * 9
    clips = admitted_clips(workspace, ids[:8], 1)
    held = {frame for frame, mark in zip(ids, holds(workspace, ids), strict=True) if mark == "H"}
    assert ids[-1] in held
    assert set(clips) == {one.frame for clip in clips.values() for one in clip} == set(ids) - held


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "compare"])
def test_an_approved_frame_beside_a_held_neighbour_is_not_fitted(
    tmp_path, stand_in_screen, monkeypatch, command
):
    places = {"a": [*every(1, 2), *every(1, 2, "y")], "v": every(1, 1)}
    workspace, named = footage(tmp_path, places, unlabelled=["a_0"])
    outside = named["a_0"]
    cv2.imwrite(str(outside.image), np.ascontiguousarray(picture_of("X", "room")))
    checksums = dict.fromkeys(("sha256", "original_sha256"), checksum_of(Path(outside.image)))
    with workspace.writing() as connection:
        connection.execute(update(frames).where(frames.c.id == outside.id), checksums)
    workspace = with_screen(workspace)
    if command == "train":
        assert workspace.train("tiny").frames == 2
    else:
        monkeypatch.setattr("lapdata.workflows.scoring.compare._MOST_TIMINGS", 1)
        (workspace.root / "models/still.toml").write_text('extends = "tiny"\nnetwork.scans = []')
        result = workspace.compare(["still", "tiny"], epochs=1)
        assert [model.cost.frames for model in result.models] == [2, 2]


@pytest.fixture
def copied(trained, tmp_path):
    return Workspace.open(shutil.copytree(trained[0].root, tmp_path / "copy"))


@pytest.mark.slow
def test_a_scored_frames_neighbours_pass_the_gate(copied, stand_in_screen):
    with_screen(copied).evaluate()
    assert stand_in_screen.seen == 1


def test_selection_scores_a_frame_again_when_its_clip_changes(trained, copied):
    named = trained[1]

    def scores():
        with copied.reading() as connection:
            roster = read_roster(connection, connection.scalars(select(frames.c.patient_id)))
        looking = Looking(copied, roster, find_run(copied, None), 10, None, no_progress)
        return looking._summarise(np.array([roster.ids.index(named["a_0"].id)]))

    before = scores()
    with copied.writing() as connection:
        connection.execute(update(frames).where(frames.c.id == named["a_1"].id), {"held": True})
    assert not np.array_equal(scores(), before)


def test_an_unreadable_frame_is_a_problem_for_itself_alone(trained, tmp_path):
    _, named, result, _ = trained
    good, gone, problems = named["a_1"].image, tmp_path / "gone.png", []
    clips = [("beside", [gone, gone, good, good, good]), ("itself", [good, good, gone, good, good])]
    assert list(dict(Predictor.load(result.folder).predict_files(clips, problems))) == ["beside"]
    assert [str(gone) in str(problem) for problem in problems] == [True]


def test_it_says_why_a_clip_run_has_no_onnx_file(trained, tmp_path):
    with pytest.raises(UsageError, match="clips of 5 frames"):
        trained[0].export_onnx(None, tmp_path / "run.onnx")


def test_a_replaced_neighbour_stops_training_and_scoring(trained, tmp_path):
    workspace = Workspace.open(shutil.copytree(trained[0].root, tmp_path, dirs_exist_ok=True))
    named = {Path(frame.source).stem: frame for frame in workspace.frames()}
    shutil.copy(named["v_0"].image, named["v_3"].image)
    for use in workspace.evaluate, lambda: workspace.train("tiny"):
        with pytest.raises(InputError, match=f"{Path(named['v_3'].image).name}: has changed"):
            use()
