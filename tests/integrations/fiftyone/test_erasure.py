"""A withdrawal takes a patient out of FiftyOne's files, and leaves the others' tags."""

from pathlib import Path

import pytest

from lapdata.domain.errors import LapdataError
from lapdata.integrations.fiftyone.app import find_mongod
from tests.browsing import saved_views, stored_samples, tag
from tests.planted import traces_of
from tests.workspaces import approved_workspace

pytestmark = pytest.mark.slow


def test_samples_leave_the_files_of_the_database(tmp_path, monkeypatch):
    try:
        find_mongod()
    except LapdataError as error:
        pytest.skip(str(error))
    workspace = approved_workspace(tmp_path)
    traces, folder = traces_of(workspace, "a"), workspace.root / "fiftyone"
    with workspace.browse(port=0) as browsing:
        tag(browsing.url, stored_samples(workspace)["b_0"], "mine")
        views = saved_views(workspace, browsing.url).keys()
        (problem,) = workspace.withdraw("a", erase=True).problems
        assert "browse` is running" in problem.cause
        assert browsing.refresh().removed == 2

    def kept():
        """The journal is mostly zeros, and too large to unpack."""
        contents = (file.read_bytes().rstrip(b"\0") for file in folder.rglob("*") if file.is_file())
        return {word for content in contents for word in traces if word.encode() in content}

    assert kept()
    rename = Path.rename

    def killed_between_the_two(source, target):
        if source.name == "database.clean":
            raise KeyboardInterrupt
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", killed_between_the_two)
        workspace.withdraw("a", erase=True)
    assert workspace.withdraw("a", erase=True).finished
    assert not kept()
    with workspace.browse(port=0) as browsing:
        assert (browsing.frames, browsing.opened.written) == (6, 0)
        assert stored_samples(workspace)["b_0"]["tags"] == ["mine"]
        assert saved_views(workspace, browsing.url).keys() == views
