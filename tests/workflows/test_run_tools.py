import shutil

import pytest

from lapdata.models.onnx_runtime import open_session
from tests.models.drawn import add_tiny_recipe, one_thread  # noqa: F401
from tests.workspaces import approved_workspace, drawn_still


@pytest.fixture
def workspace(tmp_path):
    return add_tiny_recipe(approved_workspace(tmp_path / "ward"))


def test_runs_are_listed_finished_or_not(workspace, cli):
    assert "no run yet" in cli("runs", "list", "-w", workspace.root).out
    first = workspace.train("tiny", name="first")
    shutil.rmtree(workspace.train("tiny", name="lost").folder)

    def stop(status):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workspace.train("tiny", name="cut", start_from="first", watch=stop)
    listed = cli("runs", "list", "--json", "-w", workspace.root).json
    assert [(run["name"], run["finished"], run["parent"]) for run in listed] == [
        ("first", True, None),
        ("lost", True, None),
        ("cut", False, "first"),
    ]
    assert (listed[0]["frames"], listed[0]["patients"]) == (first.frames, first.patients)
    shown = cli("runs", "list", "-w", workspace.root).out
    assert f"{first.outcome.tuning_scores.mean_dice:.3f}" in shown
    assert "lapdata train --name cut" in shown


def test_an_export_needs_a_run_and_replaces_only_an_onnx_file(workspace, cli):
    cli("runs", "onnx", "--out", "a.onnx", "-w", workspace.root, status=2)
    workspace.train("tiny")
    database = workspace.root / "lapdata.db"
    assert ".onnx" in cli("runs", "onnx", "--out", database, "-w", workspace.root, status=2).err


@pytest.mark.slow
def test_an_exported_run_names_nothing_of_the_workspace(workspace, cli, tmp_path):
    workspace.train("tiny", name="night-shift")
    cli("runs", "onnx", "night-shift", "--out", "new/a.onnx", "-w", workspace.root)
    [file] = (tmp_path / "new").iterdir()
    assert b"night-shift" not in file.read_bytes()
    assert bytes(workspace.root) not in file.read_bytes()
    picture, _ = drawn_still("a", (120, 70))
    [probabilities] = open_session(file, 1).run(None, {"picture": picture})
    assert probabilities.shape == (len(workspace.classes()), 70, 120)
