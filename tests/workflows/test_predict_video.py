import csv
import os
import signal
import threading
import time
import weakref
from pathlib import Path

import av
import cv2
import httpx
import numpy as np
import pytest

from lapdata.domain.errors import InputError, UsageError
from lapdata.formats.masks import read_mask
from lapdata.models.predictor import Live, Predictor
from lapdata.video import playing
from lapdata.video.playing import Footage
from tests.browser import browser, new_page  # noqa: F401
from tests.models.drawn import add_tiny_recipe, one_thread  # noqa: F401
from tests.video.numbered import make_video, number_in, numbered_picture, remux
from tests.waiting import PATIENCE_S
from tests.workspaces import approved_workspace, drawn_still

SIZE = 288, 192
CLIP_RECIPE = """
training = { width = 96, batch = 2, epochs = 1 }
[network]
architecture = "convlstm-unet"
backbone = "test_resnet"
channels = [16, 8, 8]
frames = 3
spacing_s = 1
pretrained = false
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    trained = approved_workspace(tmp_path_factory.mktemp("trained"))
    (add_tiny_recipe(trained, "rate = 0.02").root / "models/clips.toml").write_text(CLIP_RECIPE)
    trained.train("clips", name="clips")
    trained.train("tiny", epochs=20, name="tiny")
    return trained


def stills(count):
    drawn = [drawn_still(f"a_{number % 2}.png") for number in range(count)]
    return [cv2.resize(picture, SIZE) for picture, _ in drawn]


def played(file):
    with av.open(str(file)) as container:
        return [(f.time, f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]


def rows(out):
    with (out / "frames.csv").open() as file:
        return list(csv.DictReader(file))


def test_each_frame_keeps_its_time_and_gets_its_own_mask(workspace, tmp_path, cli):
    def name_the_patient(stream):
        stream.container.metadata["title"] = stream.metadata["handler_name"] = "secret-name"

    ticks = [3, 4, 5, 9, 10, 30, 31]
    video = make_video(
        tmp_path / "secret-name.MP4", ticks=ticks, pictures=stills(7), prepare=name_the_patient
    )
    finished = cli("predict", video, "--out", "out", "--json", "-w", workspace.root)
    assert "Not for guiding surgery" in finished.err and finished.json["frames"] == 7
    out, times = tmp_path / "out", pytest.approx([(tick - 3) / 25 for tick in ticks])
    shown, listed = played(out / "overlay.mp4"), rows(out)
    assert [time_s for time_s, _ in shown] == times == [float(row["time_s"]) for row in listed]
    assert b"secret-name" not in (out / "overlay.mp4").read_bytes()

    predictor = Predictor.load(workspace.root / "runs/tiny")
    green = np.array(list(bytes.fromhex(workspace.classes()[1].colour[1:])))
    for row, (_, picture), (_, painted) in zip(listed, Footage(video).frames(), shown, strict=True):
        mask, source = read_mask(out / row["mask"]), picture()
        assert np.mean(mask == predictor.predict(source).mask()) > 0.9999
        painted, source, mask = (part[20:-30] for part in (painted, source, mask))
        for class_id, tint in (0, 0), (1, 0.35):
            inside = cv2.erode((mask == class_id).view(np.uint8), np.ones((7, 7))) > 0
            expected = (1 - tint) * source[inside].mean(0) + tint * green
            assert painted[inside].mean(0) == pytest.approx(expected, abs=3)


def test_a_turned_video_of_odd_size_plays_upright_in_420(workspace, tmp_path):
    upright = [numbered_picture(number, (161, 97)) for number in range(3)]
    video = make_video(
        tmp_path / "a.mov",
        pictures=[np.rot90(picture, -1).copy() for picture in upright],
        pix_fmt="yuv444p",
        prepare=lambda stream: stream.set_display_rotation(90),
    )
    assert [number_in(picture()) for _, picture in Footage(video).frames()] == [0, 1, 2]
    result = workspace.predict(video, tmp_path / "out")
    assert read_mask(result.masks / "000002.png").shape == (97, 161)
    with av.open(str(result.overlay)) as container:
        [stream] = container.streams
        codec = stream.codec_context
        assert (codec.width, codec.height, codec.pix_fmt) == (162, 98, "yuv420p")
        assert [frame.rotation for frame in container.decode(stream)] == [0] * 3


def test_an_option_for_another_kind_of_input_is_refused(workspace, tmp_path, cli):
    video = make_video(tmp_path / "a.mp4", count=2)
    for wrong in (video, "--fps=1"), (tmp_path, "--sliding"), (video, "--live", "--sliding"):
        assert "--" in cli("predict", *wrong, "--out=out", "-w", workspace.root, status=2).err
    assert not (tmp_path / "out").exists()


def test_a_failure_keeps_the_earlier_result_and_other_files_are_safe(workspace, tmp_path):
    video, out = make_video(tmp_path / "a.mp4", count=30), tmp_path / "results" / "out"
    workspace.predict_video(video, out)

    def spoil(packets):
        packets[25].update(bytes(packets[25])[:8].ljust(packets[25].size, b"\xff"))
        return packets

    with pytest.raises(InputError, match=r"bad\.mp4: .*damaged"):
        workspace.predict_video(remux(video, tmp_path / "bad.mp4", spoil), out)
    assert len(rows(out)) == 30 and list(out.parent.iterdir()) == [out]
    workspace.predict_video(make_video(tmp_path / "b.mp4", count=2), out)
    assert len(list((out / "masks").iterdir())) == 2
    for source, folder in (out / "overlay.mp4", out), (video, out.parent), (video, video):
        with pytest.raises(UsageError):
            workspace.predict_video(source, folder)


@pytest.mark.slow
@pytest.mark.parametrize("run", ["tiny", "clips"])
def test_pictures_in_memory_do_not_grow_with_the_video(workspace, tmp_path, monkeypatch, run):
    alive, most, real = weakref.WeakValueDictionary(), [], playing._picture

    def counting(*arguments):
        picture = real(*arguments)
        alive[id(picture)] = picture
        most.append(len(alive))
        return picture

    monkeypatch.setattr(playing, "_picture", counting)
    monkeypatch.setattr("lapdata.system.parallel.core_count", lambda: 2)
    result = workspace.predict_video(make_video(tmp_path / "a.mp4"), tmp_path / "out", run=run)
    assert len(list(result.masks.iterdir())) == 100 and max(most) < 35


def test_the_workspaces_own_video_passes_its_gate(workspace, tmp_path):
    video = make_video(tmp_path / "own.mp4", pictures=stills(40))
    workspace.ingest(video, fps=5, exact=True)
    [frame] = [f for f in workspace.frames() if f.source == "own.mp4" and f.time_s == 0.8]
    workspace.hold([frame.id])
    workspace.blackout("own.mp4", add=["50,0,100,100"])
    result = workspace.predict_video(video, tmp_path / "out")
    held = [int(row["frame"]) for row in rows(tmp_path / "out") if not row["mask"]]
    assert held == list(range(16, 25)) and (result.held, result.gated) == (9, True)
    assert len(list(result.masks.iterdir())) == 31
    for number, (_, picture) in enumerate(played(result.overlay)):
        # The encoder leaves a faint trace of the last frame that was shown.
        brightness = picture[20:-30, :140].mean()
        assert brightness < 8 if number in held else brightness > 40
        # Tinted and outlined at most: the noise of the source is gone.
        assert np.median(np.abs(np.diff(picture[20:-30, 150:, 0].astype(int)))) == 0
    live = workspace.predict_live(video, tmp_path / "live")
    shown = {int(row["frame"]): row["mask"] for row in rows(live.out)}
    assert all(bool(mask) != (number in held) for number, mask in shown.items())


def test_numbered_stills_are_a_clip_runs_neighbours_only_when_told(workspace, tmp_path):
    (tmp_path / "in").mkdir()
    for name, picture in zip(["a_8", "a_9", "a_10", "a_50", "b_11"], stills(5), strict=True):
        cv2.imwrite(str(tmp_path / "in" / f"{name}.png"), picture)
    for fps, alone in (None, 5), (1, 2):
        result = workspace.predict(tmp_path / "in", tmp_path / "out", run="clips", fps=fps)
        assert len(result.masks) == 5 and f"neighbour: {alone}." in result.notes[0]


def test_a_slow_network_drops_frames_and_does_not_fall_behind(workspace, tmp_path, monkeypatch):
    seen, real = [], Live.predict

    def slow(live, time_s, picture):
        seen.append((number_in(picture), time_s))
        time.sleep(0.2)
        return real(live, time_s, picture)

    monkeypatch.setattr(Live, "predict", slow)
    video = make_video(tmp_path / "a.mp4", count=25)
    result = workspace.predict_live(video, tmp_path / "out", run="clips")
    assert seen[-1][0] == 24 and all(number == round(25 * time_s) for number, time_s in seen)
    assert (result.frames, result.dropped) == (len(seen), 25 - len(seen)) and result.dropped > 15
    assert result.latency_ms >= 200 and result.frames_per_second <= 5
    recorded = [time_s for time_s, _ in played(tmp_path / "out/overlay.mp4")]
    assert recorded == pytest.approx([time_s for _, time_s in seen])


class Camera:
    """Stands in for OpenCV's capture of device 0, and never ends."""

    def __init__(self, number):
        self.isOpened = lambda: number == 0

    def read(self):
        time.sleep(0.02)
        return True, np.full((192, 288, 3), (40, 40, 200), np.uint8)

    def release(self):
        pass


def test_ctrl_c_ends_a_capture_and_keeps_its_recording(workspace, monkeypatch, cli):
    calls, real = [], Live.predict

    def interrupted(*arguments):
        if len(calls) == 2:
            os.kill(os.getpid(), signal.SIGINT)
        calls.append(None)
        return real(*arguments)

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.setattr(Live, "predict", interrupted)
    finished = cli("predict", "/dev/video0", "--live", "--out", "out", "-w", workspace.root)
    assert "Latency" in finished.out and "Not for guiding surgery" in finished.err
    shown = played(Path("out/overlay.mp4"))
    assert len(shown) == 3 and shown[0][1][..., 0].mean() > shown[0][1][..., 2].mean()
    assert "device 7" in cli("predict", "7", "--live", "-w", workspace.root, status=1).err


NOTE_EACH_STATE = """
window.states = [];
new MutationObserver(() => {
  const [state, canvas] = document.querySelectorAll("#state, canvas");
  if (canvas) states.push([state.textContent, canvas.width]);
}).observe(document, { subtree: true, childList: true });
"""


@pytest.mark.slow
def test_the_page_shows_the_overlay_and_never_a_stale_one(workspace, monkeypatch, browser):  # noqa: F811
    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    stop, page = threading.Event(), new_page(browser)
    page.add_init_script(NOTE_EACH_STATE)

    def watch(status):
        without_secret = httpx.URL(status.url).join("/after/")
        assert httpx.get(without_secret, timeout=PATIENCE_S, trust_env=False).status_code == 404
        page.goto(status.url)
        page.get_by_text("No signal").wait_for()  # The stream stands still while this runs.
        stop.set()

    workspace.predict_live(0, watch=watch, stop=stop)
    page.get_by_text("The stream has ended").wait_for()
    states = dict(page.evaluate("states"))
    assert [width for text, width in states.items() if "frames/s, latency" in text] == [288]
    assert states["No signal."] == states["The stream has ended."] == 0
