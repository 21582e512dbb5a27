"""The real App and database. The tests share one workspace, and each has frames of its own."""

import base64
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import httpx
import numpy as np
import psutil
import pytest

from lapdata import LapdataError, Workspace
from lapdata.integrations.fiftyone.app import App, find_mongod
from lapdata.workflows.scoring.browse_relabel import MODEL_INFLUENCE
from tests.browser import browser, new_page  # noqa: F401
from tests.browsing import (
    ids_of,
    listening,
    media,
    mongod_of,
    network_that_goes_by_colour,
    post,
    saved_views,
    stored_samples,
    tag,
    workspace_with_run,
)
from tests.waiting import PATIENCE_S, wait_until
from tests.workspaces import answer, square, task_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    try:
        find_mongod()
    except LapdataError as error:
        pytest.skip(str(error))
    workspace = workspace_with_run(tmp_path_factory.mktemp("app"))
    workspace.rename_class("hepatic vein", "v. 肝静脉")
    workspace.assign()
    frame = ids_of(workspace)["a_9"]
    answer(workspace, task_of(workspace, frame), square(side=2))
    workspace.reject([frame], by="reviewer1", comment="too small")
    workspace.check(model=False)
    return workspace


def events(workspace, name, kind):
    entries = workspace.log(ids_of(workspace)[name]).entries
    return [entry for entry in entries if entry.event == kind]


def tiles_of(page):
    """The grid's pictures as they are drawn, without the words on them."""
    canvases = page.locator("[data-cy=looker] canvas")
    links = canvases.evaluate_all("all => all.map(canvas => canvas.toDataURL())")
    pngs = filter(None, (base64.b64decode(link.split(",")[1]) for link in links))
    return [cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB) for png in pngs]


def pixels_like(tiles, *layers):
    """How many pixels look like these colours, laid in turn over the first at the App's opacity."""
    expected = np.array(layers[0], float)
    for colour in layers[1:]:
        expected += 0.55 * (np.frombuffer(bytes.fromhex(colour[1:]), np.uint8) - expected)
    return sum(int((np.abs(tile - expected).max(-1) < 10).sum()) for tile in tiles)


class TestOpenApp:
    @pytest.fixture(scope="class")
    @staticmethod
    def browsing(workspace, tmp_path_factory):
        home = tmp_path_factory.mktemp("home")
        with pytest.MonkeyPatch.context() as patch, network_that_goes_by_colour():
            patch.setenv("HOME", str(home))
            patch.setenv("FIFTYONE_DATABASE_NAME", "users-own")
            patch.setenv("FIFTYONE_DO_NOT_TRACK", "false")
            with workspace.browse(port=0) as browsing:
                patch.undo()
                yield browsing
        assert not list(home.rglob("*fiftyone*"))

    def test_it_keeps_to_this_machine(self, workspace, browsing):
        mongod = mongod_of(workspace)
        addresses = listening(mongod) + listening(mongod.parent())
        assert [address.ip for address in addresses] == ["127.0.0.1"] * 2
        assert post(browsing.url, "/graphql", query="{doNotTrack}")["data"] == {"doNotTrack": True}
        foreign = httpx.get(
            browsing.url, headers={"Host": "site.invalid"}, timeout=PATIENCE_S, trust_env=False
        )
        assert foreign.status_code == 400

    def test_it_serves_only_the_files_that_it_shows(self, workspace, browsing):
        sample = stored_samples(workspace)["c_1"]
        picture = Path(sample["filepath"])
        for shown in (picture, sample["truth"]["mask_path"], sample["uncertainty"]["map_path"]):
            assert media(browsing.url, shown).content == Path(shown).read_bytes()
        beside, private = picture.with_name("beside.png"), workspace.root / "private.txt"
        for file in (beside, private):
            file.write_text("made by this test")
        roundabout = picture.parent / os.path.relpath(private, picture.parent)
        for file in (beside, private, roundabout, workspace.root / "lapdata.db"):
            assert file.is_file()
            assert media(browsing.url, file).status_code == 404

        def operator(name, **params):
            uri, route = f"@voxel51/operators/{name}", "/operators/execute"
            return post(
                browsing.url, route, operator_uri=uri, dataset_name="lapdata", params=params
            )

        assert "worst frames" in str(operator("list_saved_views")["result"])
        with pytest.raises(httpx.HTTPStatusError, match="403"):
            operator("list_files", path=str(workspace.root))

    def test_a_second_browse_gives_the_link_of_the_first(self, workspace, browsing):
        with pytest.raises(LapdataError, match=browsing.url), workspace.browse():
            pass

    def test_saved_views(self, workspace, browsing):
        views = saved_views(workspace, browsing.url)
        assert [set(views["worst frames"][i : i + 2]) for i in (0, 2)] == [
            {"d_0", "d_1"},
            {"c_0", "c_1"},
        ]
        assert len(views["worst frames"]) == 4
        assert views["missed structures"] == ["d_0"]
        assert views["false alarms"] == ["d_1"]
        assert set(views["confidently wrong"][:2]) == {"d_0", "d_1"}
        assert views["most uncertain"][0] == "c_1"
        assert set(views["disputed labels"][:2]) == {"a_0", "a_9"}
        assert views["rejected"] == ["a_9"]
        assert "a_9" in views["suspect labels"] and "c_0" not in views["suspect labels"]
        assert "speck" in stored_samples(workspace)["a_9"]["findings"][0]
        assert stored_samples(workspace)["d_0"]["dice_v_肝静脉"] == 0

    def test_the_page_draws_every_map_and_takes_a_tag(self, workspace, browsing, browser):  # noqa: F811
        tissue, disc, box, black = (150, 60, 60), (220, 210, 120), (60, 70, 180), (0, 0, 0)
        first, second = (item.colour for item in workspace.classes().foreground)
        drawn = {
            "truth of class 1": (disc, first),
            "truth of class 2": (box, second),
            "prediction over truth": (disc, first, first),
            "false positive": (box, "#0000ff"),
            "false negative": (tissue, second, "#000000"),
            "uncertainty": (black, "#fdfdfd"),
        }
        page = new_page(browser)
        page.goto(f"{browsing.url}?view=worst-frames")
        page.get_by_text("Dismiss").click()

        def missing():
            tiles = tiles_of(page)
            return [name for name, layers in drawn.items() if pixels_like(tiles, *layers) < 80]

        wait_until(lambda: not missing())

        page.goto(f"{browsing.url}?view=missed-structures")
        # This view's one frame lacks these, which shows that nothing else passes for them.
        wait_until(lambda: missing() == ["truth of class 2", "false positive", "uncertainty"])
        page.click("[data-cy=action-tag-sample-labels]")
        page.click("[data-cy=tagger-switch-sample]")
        page.fill("[data-cy=sample-tag-input]", "relabel")
        page.keyboard.press("Enter")
        page.get_by_text("Apply", exact=True).click()
        wait_until(lambda: browsing.refresh().relabelled)
        page.close()
        assert len(events(workspace, "d_0", "reopened")) == 1
        assert browsing.run in events(workspace, "d_0", MODEL_INFLUENCE)[0].detail
        sample = stored_samples(workspace)["d_0"]
        assert (sample["state"], sample["tags"]) == ("unlabelled", [])
        assert not any(sample.get(name) for name in ("prediction", "errors", "mean_dice"))

    def test_a_tag_on_a_map_counts_and_other_tags_stay(self, workspace, browsing):
        before = stored_samples(workspace)
        tag(browsing.url, before["b_0"], "mine")
        tag(browsing.url, before["b_0"], on="truth")
        tag(browsing.url, before["d_9"], "Relabel")
        refreshed = browsing.refresh()
        refusals = {item.frame: item.refusal for item in refreshed.relabelled}
        assert refusals[before["b_0"]["frame"]] is None
        assert "nothing to reopen" in refusals[before["d_9"]["frame"]]
        assert not events(workspace, "b_0", MODEL_INFLUENCE)
        after = stored_samples(workspace)
        assert (after["b_0"]["tags"], after["b_0"]["truth"]["tags"]) == (["mine"], [])
        assert {name for name in after if after[name] != before[name]} <= {"b_0", "d_9"}
        assert (refreshed.written, browsing.refresh().relabelled) == (1, [])

    def test_a_tag_that_was_not_cleared_does_nothing_twice(self, workspace, browsing, monkeypatch):
        def killed(*_):
            raise KeyboardInterrupt

        tag(browsing.url, stored_samples(workspace)["b_1"])
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(App, "untag", killed)
            browsing.refresh()
        frame = ids_of(workspace)["b_1"]
        workspace.assign()
        answer(workspace, task_of(workspace, frame), square())
        assert browsing.refresh().relabelled[0].refusal
        assert workspace.log(frame).frame.state == "in_review"
        assert stored_samples(workspace)["b_1"]["tags"] == []

    def test_a_held_frame_vanishes(self, workspace, browsing):
        picture = stored_samples(workspace)["c_0"]["filepath"]
        assert media(browsing.url, picture).status_code == 200
        workspace.hold([ids_of(workspace)["c_0"]])
        browsing.refresh()
        assert media(browsing.url, picture).status_code == 404
        assert "c_0" not in stored_samples(workspace)


@contextmanager
def command(workspace, *options):
    """`lapdata browse`, its link, and the processes that it has started."""
    call = [sys.executable, "-m", "lapdata", "browse", "--no-open", "--port", "0", *options]
    with psutil.Popen(call, cwd=workspace.root, stdout=subprocess.PIPE, text=True) as process:
        started = []
        try:
            link = next(line for line in process.stdout if "http://" in line).split()[-1]
            started = process.children(recursive=True)
            yield process, link, started
        except BaseException:
            for own in (process, *started):
                with suppress(psutil.NoSuchProcess):
                    own.kill()
            raise


def have_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def test_a_killed_browse_loses_no_tag_and_blocks_nothing(workspace, tmp_path):
    with command(workspace) as (process, link, started):
        before = stored_samples(workspace)
        process.suspend()
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        tag(link, before["a_1"])
        mongod = mongod_of(workspace)
        for killed in (mongod.parent(), process):
            killed.kill()
    assert not have_ended([mongod])

    with workspace.browse(port=0) as browsing:
        assert have_ended(started)
        assert (browsing.opened.predicted, browsing.opened.written) == (0, 1)
        after = stored_samples(workspace)
        assert media(browsing.url, after["a_0"]["filepath"]).status_code == 200
    assert [name for name in before if after[name] != before[name]] == ["a_1"]
    assert len(events(workspace, "a_1", "reopened")) == 1

    moved = Workspace.open(shutil.move(workspace.root, tmp_path / "moved 工作区"))
    with command(moved, "--no-model") as (process, link, started):
        samples = stored_samples(moved)
        assert all(Path(sample["filepath"]).is_file() for sample in samples.values())
        assert Path(samples["d_1"]["truth"]["mask_path"]).is_file()
        assert media(link, samples["d_1"]["truth"]["mask_path"]).status_code == 200
        assert "prediction" not in samples["d_1"]
        assert list(saved_views(moved, link)) == ["suspect labels", "rejected"]
        tag(link, samples["d_1"])
        wait_until(lambda: events(moved, "d_1", "reopened"))
        assert not events(moved, "d_1", MODEL_INFLUENCE)
        os.kill(process.pid, signal.SIGTERM)
        assert process.wait(PATIENCE_S) == 0
        assert len(started) == 2
        assert have_ended(started)
    shutil.move(moved.root, workspace.root)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_servers_end_with_the_command(workspace, stop):
    with command(workspace, "--no-model") as (process, _, started):
        process.send_signal(stop)
        wait_until(lambda: have_ended([process, *started]))
