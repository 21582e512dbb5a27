"""Slips that callers of the Python API make."""

import inspect
from collections.abc import Sequence

import pytest

from docs.references import functions
from lapdata import LapdataError, Workspace
from tests.workspaces import TEAM, approved_workspace

WORD = "no-such-thing"
ONE_FOR_MANY = {
    "approve": {"frame_ids": WORD, "by": "auditor1"},
    "reject": {"frame_ids": WORD, "by": "auditor1", "comment": "no"},
    **{name: {"frame_ids": WORD} for name in ("assign", "reopen", "hold", "release", "propagate")},
    "move": {"sources": WORD, "to": "a"},
    "blackout": {"add": WORD, "centre": ""},
    "simulate": {"strategies": WORD},
    "train": {"merge": WORD},
    "evaluate": {"merge": WORD},
    "export": {"only": WORD},
    "compare": {"merge": WORD, "models": ["unet", "fpn"], "epochs": 1},
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = approved_workspace(tmp_path_factory.mktemp("arguments"))
    for name, tier in TEAM.items():
        workspace.add_person(name, tier)
    return workspace


@pytest.mark.parametrize("method", ONE_FOR_MANY)
def test_one_string_is_not_taken_letter_by_letter(workspace, method):
    with pytest.raises(LapdataError, match=WORD):
        getattr(workspace, method)(**ONE_FOR_MANY[method])


def test_that_covers_every_method_that_takes_several_strings():
    assert ONE_FOR_MANY.keys() == {
        name.removeprefix("workspace.")
        for name, function in functions()
        for one in inspect.signature(function).parameters.values()
        if one.annotation == Sequence[str] and name.startswith("workspace.")
    }


def test_a_frame_in_place_of_its_id(workspace):
    with pytest.raises(LapdataError, match="give a frame's id, not a FrameInfo"):
        workspace.approve(workspace.frames(), by="auditor1")


def test_the_wrong_folder_names_the_workspace_below_it(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root.parent)
    assert Workspace("workspace").root == workspace.root
    for call in (Workspace.open, lambda: Workspace(".")):
        with pytest.raises(LapdataError, match=r'no workspace .*; there is one in "workspace"'):
            call()
