import csv

import cv2
import numpy as np
import pytest

from lapdata import Workspace
from lapdata.domain.errors import LapdataError
from lapdata.workflows.learning import simulate_replay
from lapdata.workflows.learning.examples import approved_examples
from tests.stand_in_encoder import stand_in_encoder  # noqa: F401
from tests.workspaces import approved_workspace

pytestmark = pytest.mark.usefixtures("stand_in_encoder")


@pytest.fixture
def workspace(tmp_path):
    return approved_workspace(tmp_path, frames=4)


def test_the_table_the_csv_and_the_plot_agree(workspace, cli):
    options = "--strategy", "random", "--labels", 2, "--labels", 500, "--seeds", 2
    result = cli("simulate", *options, "--json", "-w", workspace.root).json
    assert (result["labels"], result["pool_frames"], result["val_frames"]) == ([2, 8], 8, 4)
    with open(result["table"], newline="") as table:  # noqa: PTH123
        last = [float(row["dice"]) for row in csv.DictReader(table) if row["labelled"] == "8"]
    (curve,) = result["curves"]
    assert curve["mean"][1] == pytest.approx(np.mean(last)) and min(last) > 0.7
    assert curve["deviation"][1] == pytest.approx(np.std(last, ddof=1))
    assert cv2.imread(result["plot"]) is not None
    assert workspace.status().selected is None and not workspace.runs()


def test_hidden_labels_and_test_patients_are_never_read(workspace, monkeypatch):
    revealed, reveal = [], simulate_replay.labelled_patches

    def watched(examples, *rest):
        revealed.extend(examples)
        return reveal(examples, *rest)

    monkeypatch.setattr(simulate_replay, "labelled_patches", watched)
    options = {"strategies": ["balanced", "uncertainty"], "labels": [1, 2], "seeds": 1}
    first = workspace.simulate(**options)
    assert len(revealed) == 4 and {example.split for example in revealed} == {"train"}
    for example in set(approved_examples(workspace, ["train", "test"])) - set(revealed):
        example.mask.write_bytes(b"spoilt")
        if example.split == "test":
            example.image.unlink()
    assert workspace.simulate(**options).trials == first.trials


def test_it_needs_labels(tmp_path):
    with pytest.raises(LapdataError, match="no approved, usable frame"):
        Workspace.init(tmp_path).simulate()
