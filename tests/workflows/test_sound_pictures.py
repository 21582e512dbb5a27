import shutil
from functools import partial
from pathlib import Path

import pytest

import lapdata
from lapdata.domain.errors import InputError
from lapdata.store.cache import FrameCache, Source
from lapdata.store.recorded import checksum_of
from tests.models.drawn import add_tiny_recipe, one_thread  # noqa: F401
from tests.workspaces import approved_workspace


@pytest.fixture
def workspace(tmp_path):
    workspace = add_tiny_recipe(approved_workspace(tmp_path))
    workspace.split(fix=True)
    return workspace


@pytest.mark.parametrize("side", ["train", "val"])
def test_a_replaced_picture_stops_training_until_it_is_repaired(workspace, side):
    first, second, *_ = workspace.frames(split=side)
    shutil.copy(second.image, first.image)
    for use in partial(workspace.train, "tiny"), partial(lapdata.Dataset, workspace, side):
        with pytest.raises(InputError, match=f"{Path(first.image).name}: has changed"):
            use()
    workspace.verify(repair=True)
    assert workspace.train("tiny").run == "tiny-1"


def test_nothing_is_cached_from_a_replaced_picture(workspace):
    first, second, *_ = (Path(frame.image) for frame in workspace.frames())
    source = Source(first, checksum_of(first))
    shutil.copy(second, first)
    cache = FrameCache(workspace.root, "copies", lambda pictures: ({"all": p} for p in pictures))
    with pytest.raises(InputError, match="has changed"):
        cache.get(source)
    assert not cache.has(source)
