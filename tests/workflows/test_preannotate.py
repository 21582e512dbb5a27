import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lapdata.domain.errors import UsageError
from lapdata.geometry.rasterise import rasterise
from lapdata.workflows.review.proposals import Proposal, attach
from lapdata.workflows.review.queues import open_tasks
from tests.models.drawn import add_tiny_recipe, one_thread  # noqa: F401
from tests.workspaces import TEAM, approved_workspace, square, write_dataset

SIDES = {"e": "train", "f": "val", "g": "test", "h": "external"}


@pytest.fixture
def workspace(tmp_path):
    made = approved_workspace(tmp_path, frames=4)
    data = write_dataset(tmp_path / "new", SIDES)
    made.ingest(data / "images", patients=data / "patients.csv")
    for name, tier in TEAM.items():
        made.add_person(name, tier)
    return add_tiny_recipe(made, "rate = 0.02")


def test_a_run_proposes_for_training_patients_only_and_changes_no_state(workspace, tmp_path):
    workspace.train("tiny", epochs=12, name="first")
    before = workspace.frames()
    waiting = workspace.frames(state="unlabelled", split="train")
    assert sorted(workspace.preannotate().frames) == sorted(frame.id for frame in waiting)
    assert (workspace.preannotate().frames, workspace.frames()) == ([], before)
    assert "run first" in workspace.log(waiting[0].id).entries[0].detail

    workspace.assign()
    shown = {task.frame: task.shown.shapes for task in open_tasks(workspace) if task.proposal}
    assert shown.keys() == {frame.id for frame in waiting}
    (file,) = workspace.predict(waiting[0].image, tmp_path / "masks").masks
    mask, proposed = np.asarray(Image.open(file)), rasterise(shown[waiting[0].id], 96, 64)
    assert ((mask == proposed) & (mask > 0)).sum() >= 0.95 * ((mask | proposed) > 0).sum() > 0

    workspace.train("tiny", epochs=1)
    assert len(workspace.preannotate().frames) == 2
    Path(waiting[0].image).write_text("damaged")
    back = workspace.preannotate(run="first")
    assert (back.frames, back.problems[0].source) == ([waiting[1].id], waiting[0].image)

    workspace.train("tiny", epochs=1, merge=["1,2"])
    with pytest.raises(UsageError, match="--merge"):
        workspace.preannotate()


def test_a_proposal_in_a_pack_is_nobody_s_work_until_it_is_answered(workspace):
    frames = [frame.id for frame in workspace.frames()]
    attached = attach(workspace, [Proposal(frame, square().shapes) for frame in frames])
    assert len(attached) == 2
    folder = workspace.pack("annotator1").folder
    assert workspace.import_annotations(folder, by="annotator1").taken == 0

    kept, moved = (next(folder.glob(f"*{frame}.json")) for frame in attached)
    kept.write_text(
        kept.read_text().replace('"no change needed": false', '"no change needed": true')
    )
    content = json.loads(moved.read_text())
    content["shapes"][0]["points"] = square(left=17).shapes[0].points
    moved.write_text(json.dumps(content))
    attach(workspace, [Proposal(frame, square(2).shapes) for frame in attached])
    assert workspace.import_annotations(folder, by="annotator1").taken == 2

    (use,) = workspace.status().proposals
    assert (use.frames, use.untouched, use.changed) == (2, 1, pytest.approx(0.25))
    assert {frame.state for frame in workspace.frames() if frame.id in attached} == {"in_review"}


def test_a_frame_that_shapes_were_carried_to_goes_out_beside_the_selected(workspace):
    (selected,) = workspace.select(1, strategy="random").frames
    waiting = workspace.frames(state="unlabelled", split="train")
    carried = next(frame.id for frame in waiting if frame.id != selected.id)
    attach(workspace, [Proposal(carried, square().shapes, source_revision_id=1)])
    assert set(workspace.assign().handouts[0].frames) == {selected.id, carried}
