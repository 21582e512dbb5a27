import json
import signal
import subprocess
import sys

import pytest

from lapdata.domain.errors import InputError, LapdataError, UsageError
from lapdata.models import run_files, training
from lapdata.workflows.learning import runs
from tests.models.drawn import add_tiny_recipe, one_thread  # noqa: F401
from tests.workspaces import approved_workspace, team_workspace, write_dataset


@pytest.fixture
def workspace(tmp_path):
    return add_tiny_recipe(approved_workspace(tmp_path))


def interrupt(*arguments):
    raise KeyboardInterrupt


def stop_early(workspace, **options):
    with pytest.raises(KeyboardInterrupt):
        workspace.train("tiny", name="cut", watch=interrupt, **options)


def weights(result):
    return (result.folder / run_files.WEIGHTS).read_bytes()


def test_it_fits_train_scores_val_and_never_reads_test(workspace):
    workspace.split(fix=True)  # The leak guard does read test frames.
    frames = workspace.frames()
    for frame in frames:
        if frame.split == "test":
            (workspace.root / frame.image).unlink()
    result = workspace.train("tiny")
    assert (result.run, result.frames, result.patients, result.resumed) == ("tiny-1", 4, 2, False)
    assert result.outcome.tuning_scores.frames == 2
    run = runs.find_run(workspace, None)
    for use, side in ("fitted", "train"), ("tuned", "val"):
        expected = {frame.patient for frame in frames if frame.split == side}
        assert runs.used_patients(workspace, run, use) == expected


def test_a_finished_run_is_never_overwritten(workspace):
    first = workspace.train("tiny")
    before = weights(first)
    for name in "tiny-1", "TINY-1":
        with pytest.raises(UsageError, match="another --name"):
            workspace.train("tiny", name=name, seed=1)
    assert workspace.train("tiny", seed=1).run == "tiny-2"
    assert weights(first) == before


@pytest.mark.parametrize("left", ["checkpoint", "card", "record"])
def test_resuming_keeps_the_runs_revisions_and_options(workspace, tmp_path, monkeypatch, left):
    whole = workspace.train("tiny", seed=3)
    if left == "checkpoint":
        monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", 0)
    stop_early(workspace, seed=3)
    assert (workspace.root / "runs/cut" / run_files.CHECKPOINT).exists() == (left == "checkpoint")
    if left == "record":
        (workspace.root / "runs/cut" / run_files.CARD).unlink()
    more = write_dataset(tmp_path / "more", {"e": "train"})
    workspace.import_annotations(more, patients=more / "patients.csv", approved=True)
    with pytest.raises(UsageError, match="another --seed"):
        workspace.train(name="cut", seed=4)
    resumed = workspace.train(name="cut")
    assert (resumed.resumed, resumed.frames) == (True, 4)
    assert weights(resumed) == weights(whole)


def test_a_run_killed_after_its_last_write_is_only_recorded(workspace, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runs, "finish_run", interrupt)
        workspace.train("tiny", name="cut")
    assert workspace.train(name="cut", watch=interrupt).outcome.steps == 4
    assert runs.find_run(workspace, None).name == "cut"


def test_an_unnamed_run_is_resumed_only_by_the_same_call_on_the_same_frames(workspace, tmp_path):
    def stopped(**options):
        with pytest.raises(KeyboardInterrupt):
            workspace.train("tiny", watch=interrupt, **options)
        return [run.name for run in workspace.runs()][-1]

    assert [stopped(), stopped(), stopped(epochs=3)] == ["tiny-1", "tiny-1", "tiny-2"]
    more = write_dataset(tmp_path / "more", {"e": "train"})
    workspace.import_annotations(more, patients=more / "patients.csv", approved=True)
    assert stopped(epochs=3) == "tiny-3"


def test_one_name_has_one_trainer(workspace):
    def intrude(status):
        with pytest.raises(UsageError, match="being trained now"):
            workspace.train("tiny", name="busy")

    assert workspace.train("tiny", name="busy", watch=intrude).outcome.steps == 4


def test_the_parent_is_recorded(workspace):
    parent = workspace.train("tiny")
    child = workspace.train("tiny", start_from=parent.run)
    assert [run.parent_id for run in workspace.runs()] == [None, workspace.runs()[0].id]
    assert weights(child) != weights(parent)


def test_weights_that_cannot_be_had_leave_no_run(workspace):
    with (workspace.root / "lapdata.toml").open("a") as settings:
        settings.write('offline = "offline"\n')
    with pytest.raises(InputError, match=r"offline.weights.timm.resnet18\.a1_in1k"):
        type(workspace).open(workspace.root).train()
    assert workspace.runs() == []


def test_only_approved_frames_count_and_too_early_a_run_leaves_the_split_open(tmp_path):
    workspace = add_tiny_recipe(team_workspace(tmp_path, "abc"))
    with pytest.raises(LapdataError, match="no approved, usable frame"):
        workspace.train("tiny")
    assert not workspace.split().fixed


@pytest.mark.parametrize(
    "options",
    [
        {"minutes": 0},
        {"minutes": float("nan")},
        {"epochs": 0},
        {"seed": -1},
        {"name": "../up"},
        {"name": ""},
        {"device": "tpu"},
        {"merge": ["1,nothing"]},
        {"start_from": "nobody"},
    ],
)
def test_a_wrong_call_leaves_no_run(workspace, options):
    with pytest.raises(UsageError):
        workspace.train("tiny", **options)
    assert workspace.runs() == []


def test_the_command_shows_progress_and_ends_with_val_dice(workspace, cli):
    finished = cli("train", "--model", "tiny", "-w", workspace.root)
    assert "epoch 2.0  loss" in finished.err
    assert "Tuning scores" in finished.out
    assert all(name in finished.out for name in workspace.classes().names[1:])
    merged = cli("train", "--model", "tiny", "--merge", "1,2", "--json", "-w", workspace.root).json
    assert len(merged["outcome"]["tuning_scores"]["dice"]) == 1


def test_the_command_with_no_val_side(tmp_path, cli):
    workspace = add_tiny_recipe(approved_workspace(tmp_path, {"a": "train"}))
    assert "no scores" in cli("train", "--model", "tiny", "-w", workspace.root).out


STUCK_IN_THE_SECOND_STEP = """
import time
from lapdata.cli.main import main
from lapdata.models import training

def first_only(trainer, samples, step=training.Trainer._step):
    if trainer._position.step:
        print("stuck", flush=True)
        while True:
            time.sleep(0.1)
    step(trainer, samples)

training._CHECKPOINT_SECONDS, training.Trainer._step = 0, first_only
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_the_real_process_resumes_after_a_signal(workspace, stop):
    words, folder = ["train", "--name", "cut", "--json"], workspace.root / "runs" / "cut"
    with subprocess.Popen(
        [sys.executable, "-c", STUCK_IN_THE_SECOND_STEP, *words, "--model", "tiny"],
        cwd=workspace.root,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        said = process.stdout.readline()
        process.send_signal(stop)
        errors = process.communicate()[1]
    assert said == "stuck\n" and (folder / run_files.CHECKPOINT).exists(), errors
    assert "Traceback" not in errors
    assert ("lapdata train --name cut" in errors) == (stop == signal.SIGINT)
    command = [sys.executable, "-m", "lapdata", *words]
    again = subprocess.run(command, cwd=workspace.root, capture_output=True, check=True)
    assert json.loads(again.stdout)["resumed"]
    assert sorted(file.name for file in folder.iterdir()) == [run_files.WEIGHTS, run_files.CARD]
