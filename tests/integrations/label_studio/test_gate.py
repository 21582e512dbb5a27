"""What Label Studio is given of frames that are screened, held or blacked out."""

import re

import pytest

from tests.integrations.label_studio.reviewing import DRAWN
from tests.screened import corner, film, with_screen

pytestmark = pytest.mark.slow


def pictures_of(task):
    return set(re.findall(r"/data/local-files/\?d=frames/[\w.]+", str(task["data"])))


def test_context_frames_are_screened_and_a_region_replaces_every_picture(review, stand_in_screen):
    review.workspace = workspace = with_screen(review.workspace)
    ids = film(workspace, "a", "X.........")
    workspace.assign([ids[3]], to="annotator1")
    assert workspace.sync().sent == 1
    annotator = review["annotator1"]
    old = pictures_of(first := annotator.next())
    assert {url.rpartition("/")[2][:16] for url in old} == {ids[3], ids[4]}
    seen = stand_in_screen.seen
    assert (workspace.sync().sent, stand_in_screen.seen) == (0, seen)

    annotator.save_draft(first, DRAWN)
    workspace.blackout("a.mp4", add=["0,0,50,50"])
    assert workspace.sync().sent == 1
    assert all(annotator.client.get(url).is_error for url in old)
    again = annotator.next()
    assert [corner(annotator.client.get(url).content) for url in pictures_of(again)] == [0, 0]
    assert "hepatic vein" in str(again["predictions"])
