"""A workspace of each format there has been still opens, is sound, and gives what it gave."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from lapdata import Workspace
from lapdata.formats.masks import read_mask
from lapdata.store.database import FORMAT_VERSION
from lapdata.system.assets import bundled
from tests.kept import approve, sql

FORMATS = sorted(file.name[:4] for file in bundled("migrations").glob("versions/*.py"))


def opened(version, folder):
    shutil.unpack_archive(Path(__file__).parent / "formats" / f"{version}.zip", folder)
    return Workspace.open(folder)


def masks(export):
    return {f.relative_to(export): read_mask(f).tolist() for f in export.glob("*/masks/*")}


@pytest.mark.parametrize("version", FORMATS)
def test_it_opens_verifies_exports_and_goes_on(version, tmp_path):
    workspace = opened(version, tmp_path)
    result = workspace.verify()
    assert (result.faults, result.moved_videos, result.revisions) == ([], [], 6)
    states = Counter(frame.state for frame in workspace.frames())
    assert states == {"approved": 4, "in_review": 1, "unlabelled": 2}
    [release] = workspace.releases()
    assert workspace.compare_releases(release.id, workspace.export().release).unchanged == 4
    assert len(earlier := masks(tmp_path / "exports/1")) == 4
    assert masks(tmp_path / "exports/2") == earlier

    approve(workspace, workspace.frames(state="in_review")[0].id)
    assert workspace.export().frames == {"train": 3, "val": 1, "test": 1}


def test_the_archive_of_this_format_has_todays_schema(tmp_path):
    listed = "SELECT name, sql FROM sqlite_master ORDER BY name"
    kept, new = opened(FORMAT_VERSION, tmp_path / "kept"), Workspace.init(tmp_path / "new")
    assert sql(kept, listed) == sql(new, listed), "add a migration, and see formats/make.py"
