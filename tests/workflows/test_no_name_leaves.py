"""A name that is planted in every input is in nothing that leaves the workspace."""

import base64
import gzip
import io
import zipfile
import zlib

import pytest

from lapdata.workflows.publishing.export_layout import FORMATS
from tests.models.drawn import add_tiny_recipe
from tests.planted import CENTRE, NAME, frames_of, planted_workspace
from tests.searching import sightings, words_in
from tests.workspaces import answer, square, task_of


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("inner", content)
    return archive.getvalue()


DISGUISES = {
    "upper case": bytes.upper,
    "UTF-16LE": lambda text: text.decode().encode("utf-16-le"),
    "UTF-16BE": lambda text: text.decode().encode("utf-16-be"),
    "base64": base64.b64encode,
    "base64 after other letters": lambda text: b"xyz" + base64.b64encode(text),
    "zlib": lambda text: b"chunk" + zlib.compress(text) + b"more",
    "gzip": gzip.compress,
    "zip": zipped,
    "zlib in base64": lambda text: base64.b64encode(zlib.compress(text)),
}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_the_search_sees_through(disguise):
    assert words_in(disguise(f"of {NAME}, {'and so on ' * 9}".encode()), [NAME]) == {NAME}
    assert not words_in(disguise(f"of nobody, {'and so on ' * 9}".encode()), [NAME])


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Three of the video's frames are approved, one is in review, and the rest are unlabelled."""
    workspace = planted_workspace(tmp_path_factory.mktemp("planted"))
    filmed = [frame.id for frame in frames_of(workspace) if frame.source.endswith(".mp4")]
    workspace.assign(filmed[:4], to="annotator1")
    for frame in filmed[:4]:
        answer(workspace, task_of(workspace, frame), square())
    for reviewer in ("reviewer1", "auditor1"):
        workspace.approve(filmed[:3], by=reviewer)
    return workspace


def assert_nameless(place):
    assert sightings(place, [NAME]) == {}


def test_the_search_finds_the_name_in_each_input_and_in_the_database(workspace):
    inputs = list(workspace.root.parent.glob(f"in/{NAME}*/**/*.*"))
    unmarked = [file.parent.name for file in inputs if not words_in(file.read_bytes(), [NAME])]
    assert (len(inputs), unmarked) == (11, ["masks"])
    assert sightings(workspace.root, [NAME]).keys() == {"workspace/lapdata.db"}


@pytest.mark.parametrize("format", FORMATS)
def test_exports(workspace, tmp_path, format):
    folder = workspace.export(tmp_path / "out", format=format).folder
    theirs = {frame.id for frame in frames_of(workspace) if frame.state == "approved"}
    assert len(theirs) == 7
    assert (
        len(set().union(*sightings(folder, theirs).values())) >= 6
    )  # YOLO omits a partly known one.
    assert_nameless(folder)


@pytest.mark.parametrize("split", ["by-centre", "none"])
def test_other_splits(tmp_path, split):
    workspace = planted_workspace(tmp_path, side="")
    workspace.split(external=CENTRE)
    result = workspace.export(split=split)
    assert sightings(result.folder, [frames_of(workspace)[0].patient])
    assert_nameless(result.folder)


@pytest.mark.parametrize("person", ["annotator1", "reviewer1"])
def test_packs(workspace, person):
    pack = workspace.pack(person)
    assert set(pack.frames) & {frame.id for frame in frames_of(workspace)}
    assert_nameless(pack.folder)


@pytest.mark.slow
def test_a_run_and_all_that_is_made_with_it(workspace, tmp_path):
    run = add_tiny_recipe(workspace).train("tiny")
    assert_nameless(run.folder)
    workspace.export_onnx(None, tmp_path / "model.onnx")
    (video,) = workspace.root.parent.glob("in/*/footage/*.mp4")
    workspace.predict_video(video, tmp_path / "overlay")
    workspace.evaluate(out=tmp_path / "scores")
    workspace.report(tmp_path / "report.html", names=True)
    for written in ("model.onnx", "overlay", "scores", "report.html"):
        assert_nameless(tmp_path / written)
