"""Every kind of work gives on a real cluster of two nodes what it gives here."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import cv2
import huggingface_hub.constants
import psutil
import pytest
from sqlalchemy import select

import lapdata
from benchmarks import screen_pictures
from lapdata import Workspace
from lapdata.domain.errors import UsageError
from lapdata.domain.privacy import Sight
from lapdata.store.tables import frames, proposals
from lapdata.system.parallel import in_threads
from lapdata.video.writing import write_video
from lapdata.workflows.executors import open_executor
from tests.integrations.ray_nodes import nodes
from tests.models.drawn import add_tiny_recipe, one_thread  # noqa: F401
from tests.screened import corner, holds, picture_of, with_screen
from tests.video.numbered import make_video
from tests.waiting import wait_until
from tests.workspaces import approved_workspace, write_dataset

pytestmark = pytest.mark.slow


@dataclass
class Cluster:
    address: str
    home: Path
    process: subprocess.Popen

    def notes(self, name):
        """Those of `ray_nodes/sitecustomize.py` since the last call."""
        (file := self.home / name).touch()
        lines = file.read_text().splitlines()
        file.unlink()
        return lines


@pytest.fixture(scope="module")
def cluster(request):
    # Not pytest's folder, whose path is too long for Ray's sockets.
    with TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        folders = Path(nodes.__file__).parent, request.config.rootpath
        environment = os.environ | {
            "HOME": home,
            "PYTHONPATH": os.pathsep.join(map(str, folders)),
            "HF_HUB_CACHE": huggingface_hub.constants.HF_HUB_CACHE,
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "2",  # More than a worker holds.
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, nodes.__file__], env=environment, **pipes
        ) as process:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield Cluster(address, Path(home), process)


@pytest.fixture
def ray(cluster):
    """The address. No node may open a database, or reach beyond loopback."""
    yield cluster.address
    assert cluster.notes("forbidden") == []


@pytest.fixture
def kill(ray, monkeypatch, tmp_path, caplog):
    """`kill(NAME)` kills a worker amid the work of the function NAME. `batch` shrinks batches."""
    from lapdata.integrations.ray_pool import Pool

    run, doomed, most = Pool.run, [], [1000]

    def doom(*names, batch=1000):
        doomed.extend(names)
        most.append(batch)

    def run_badly(pool, work, items, batch):
        for name in doomed:
            if f"{name} at 0x" in repr(work):
                work = partial(nodes.dying_once, tmp_path / f"killed-in-{name}", work)
        return run(pool, work, items, min(batch, *most))

    monkeypatch.setattr(Pool, "run", run_badly)
    yield doom
    assert all((tmp_path / f"killed-in-{name}").exists() for name in doomed)
    assert sum("lost a worker" in r.message for r in caplog.get_records("call")) >= len(doomed)


@pytest.fixture(scope="module")
def study(tmp_path_factory, real_data):
    """A trained workspace, with a video that leaves the body."""
    folder = tmp_path_factory.mktemp("study")
    workspace = approved_workspace(folder, {"a": "train", "c": "val"}, frames=3)
    add_tiny_recipe(workspace, "epochs = 12").train("tiny")
    inside = islice(screen_pictures.inside(real_data)["endoscapes"], 7)
    pictures = [cv2.resize(picture, (160, 96)) for picture in inside]
    pictures += [picture_of("_", "dark"), screen_pictures.name_board(1)]
    pictures[-1] = cv2.resize(pictures[-1], (160, 96))
    write_video(folder / "case.mp4", pictures, 1)
    (folder / "patients.csv").write_text("file,patient,split\ncase.mp4,v,train")
    workspace.ingest(folder / "case.mp4", exact=True, patients=folder / "patients.csv")
    return workspace


@pytest.fixture
def twins(study, tmp_path):
    return [Workspace.open(shutil.copytree(study.root, tmp_path / name)) for name in "ab"]


def files_in(folder):
    found = (file for file in folder.rglob("[!.]*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in found}


def rows(workspace, *columns):
    with workspace.reading() as connection:
        return sorted(map(tuple, connection.execute(select(*columns))))


def test_ingest(ray, kill, tmp_path, monkeypatch):
    given = write_dataset(tmp_path / "given", {"stills": ""}, frames=4) / "images"
    for number in range(3):
        make_video(given / f"{number}.mp4", count=100 + 25 * number)
    (given / "bad.mp4").write_bytes(b"no video")
    (given / "bad.png").write_bytes(b"no picture")
    kill("_run", "_store", batch=2)
    here, there = (Workspace.init(tmp_path / name) for name in "ab")
    ours, theirs = here.ingest(given, fps=5), there.ingest(given, fps=5, ray=ray)
    assert [Path(problem.source).name for problem in theirs.problems] == ["bad.mp4", "bad.png"]
    assert (theirs.problems, theirs.frames_added) == (ours.problems, ours.frames_added)
    columns = frames.c["id", "video_id", "source", "time_s", "image", "sha256", "flags", "look"]
    assert len(rows(there, *columns)) > 70
    assert rows(there, *columns) == rows(here, *columns)
    assert files_in(there.root / "frames") == files_in(here.root / "frames")
    assert not there.verify().faults


def test_screening(ray, kill, twins):
    kill("_sights")
    here, there = map(with_screen, twins)
    here.screen(), there.screen(ray=ray)
    video = [frame.id for frame in there.frames() if frame.source == "case.mp4"]
    assert holds(there, video) == "......HHH"
    columns = frames.c["id", "sight", "held", "cleared"]
    assert rows(there, *columns) == rows(here, *columns)
    assert {Sight.INSIDE, Sight.BLACK, Sight.OUTSIDE} <= {row[1] for row in rows(there, *columns)}


def test_select_embeds_scores_and_keeps_the_gate(ray, kill, twins):
    kill("_packed")
    for twin in twins:
        (twin.root / "lapdata.toml").write_text("screen = true")
        twin.blackout("case.mp4", add=["0,0,60,60"])
    here, there = (Workspace.open(twin.root) for twin in twins)
    ours, theirs = here.select(9), there.select(9, ray=ray)
    assert theirs.frames
    assert all(frame.time_s < 6 and corner(frame.image) < 10 for frame in theirs.frames)
    assert [(f.id, f.reason) for f in theirs.frames] == [(f.id, f.reason) for f in ours.frames]
    cached = files_in(there.root / "cache")
    assert {name.partition("-")[0] for name in cached} >= {"dinov2", "scores"}
    assert cached == files_in(here.root / "cache")


def test_proposals(ray, twins):
    here, there = twins
    assert there.preannotate(ray=ray) == here.preannotate()
    made = rows(there, *proposals.c["frame_id", "shapes"])
    assert any(shapes for _, shapes in made)
    assert made == rows(here, *proposals.c["frame_id", "shapes"])


def test_a_folders_masks_with_one_load_a_worker(ray, kill, cluster, study, cli, tmp_path):
    write_dataset(tmp_path, {"any": ""}, frames=12)
    (tmp_path / "images" / "bad.png").write_bytes(b"no picture")
    cluster.notes("loads")
    kill("_png", batch=2)
    command = "predict", "images", "--workspace", study.root, "--json", "--out"
    ours, theirs = cli(*command, "a", status=1), cli(*command, "b", "--ray", ray, status=1)
    assert theirs.json["problems"] == ours.json["problems"] != []
    assert len(set(files_in(tmp_path / "b").values())) == 12
    assert files_in(tmp_path / "b") == files_in(tmp_path / "a")
    loads = cluster.notes("loads")
    assert 2 <= len(loads) == len(set(loads))


def test_evaluate(ray, twins):
    here, there = twins
    ours, theirs = here.evaluate(), there.evaluate(ray=ray)
    assert theirs.speed.hardware.count("threads: 1") == 1
    assert theirs.summary.frames == 3
    assert str(replace(theirs, speed=None).to_json()) == str(replace(ours, speed=None).to_json())


def test_evaluate_another_tools_masks(ray, kill, study, tmp_path):
    kill("_judged", batch=1)
    good, bad, _ = (frame for frame in study.frames() if frame.split == "val")
    (folder := tmp_path / "masks").mkdir()
    shutil.copy(study.root.parent / "data/masks/a_0.png", folder / f"{good.id}.png")
    (folder / f"{bad.id}.png").write_bytes(b"no mask")
    theirs = study.evaluate(predictions=folder, ray=ray)
    assert (len(theirs.frames), len(theirs.problems)) == (1, 2)
    assert str(theirs.to_json()) == str(study.evaluate(predictions=folder).to_json())


def test_a_workers_error_is_the_users(ray, tmp_path):
    from lapdata.domain.presets import preset_classes

    with (
        open_executor(ray) as executor,
        pytest.raises(UsageError, match=r"(?s)^(?!.*Traceback).*livr.*\(on (one|two)\)$"),
    ):
        list(executor.run(partial(in_threads, preset_classes), ["liver", "livr"], 1))


def test_a_node_that_lacks_the_files_or_this_lapdata_is_named(ray, tmp_path, monkeypatch):
    write_dataset(tmp_path, {"a": ""})
    monkeypatch.chdir(tmp_path)
    workspace = Workspace.init("workspace")
    # This path leads each process to its own folder, as a local disk does on each machine.
    own = Path("/proc/self/cwd")
    with pytest.raises(UsageError, match=r"node (one|two) does not see /proc/self/cwd/images/a_0"):
        workspace.ingest(own / "images", ray=ray)
    assert workspace.frames() == []
    with (
        pytest.raises(UsageError, match="does not see /proc/self/cwd/workspace as"),
        open_executor(ray, workspace=own / "workspace"),
    ):
        pass
    package = Path(lapdata.__file__).parent
    newer = shutil.copytree(package, tmp_path / "newer", ignore=shutil.ignore_patterns("*.pyc"))
    (newer / "__main__.py").write_text("")
    monkeypatch.setattr(lapdata.__spec__, "origin", str(newer / "__init__.py"))
    with pytest.raises(UsageError, match="has another version of lapdata"):
        lapdata.score("masks", "masks", ray=ray)


def test_wrong_calls_are_refused_at_once(ray, cli, study, tmp_path, monkeypatch):
    write_dataset(tmp_path, {"a": ""})
    score = "score", "masks", "masks", "--ray"
    with socket.socket() as ours:  # Bound, so that the port is nobody else's.
        ours.bind(("127.0.0.1", 0))
        nobody = f"127.0.0.1:{ours.getsockname()[1]}"
        assert f"no Ray cluster answers at {nobody}" in cli(*score, nobody, status=2).err
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as like_the_dashboard:
        Thread(target=like_the_dashboard.handle_request, daemon=True).start()
        wrong_port = f"127.0.0.1:{like_the_dashboard.server_port}"
        assert "another program" in cli(*score, wrong_port, status=2).err
    for address in "local", "ray://127.0.0.1:10001", "127.0.0.1", "127.0.0.1:99999", "":
        assert "HOST:PORT" in cli(*score, address, status=2).err
    with pytest.raises(UsageError, match="has a GPU"):
        study.evaluate(device="cuda", ray=ray)
    with pytest.raises(UsageError, match="--ray is for pictures"):
        study.predict(study.root.parent / "case.mp4", "out", ray=ray)
    monkeypatch.setitem(sys.modules, "ray", None)
    assert '-m pip install "ray>=' in cli(*score, ray, status=2).err


@pytest.mark.parametrize(
    ("cpus", "gpus", "networks", "device", "expected"),
    [
        (3, 1, False, None, [(1, 0)] * 3),
        (9, 0, True, None, [(4, 0)] * 2),
        (2, 0, True, None, [(2, 0)]),
        (16, 2, True, None, [(8, 1)] * 2),
        (8, 2, True, "cpu", [(4, 0)] * 2),
        (8, 0, True, "cuda", []),
        (0, 1, True, None, []),
    ],
)
def test_a_nodes_cpus_and_gpus_are_shared_out(ray, cpus, gpus, networks, device, expected):
    from lapdata.integrations.ray_cluster import places_on

    node = {"NodeID": "id", "NodeName": "name", "Resources": {"CPU": cpus, "GPU": gpus}}
    assert [(place.cores, place.gpus) for place in places_on(node, networks, device)] == expected


def test_score_outlives_a_whole_node(ray, kill, cluster, tmp_path, caplog):
    """The last test, since it leaves one node."""
    from ray import nodes as known_nodes

    kill(batch=2)
    truth = write_dataset(tmp_path / "truth", {"a": ""}, frames=40) / "masks"
    (predicted := tmp_path / "predicted").mkdir()
    for number in range(1, 40):
        shutil.copy(truth / f"a_{number - 1}.png", predicted / f"a_{number}.png")

    def kill_the_node(activity, done, total):
        if done == 1:
            everyone = {one.pid for one in psutil.Process(cluster.process.pid).children(True)}
            sockets = [one for one in psutil.net_connections("tcp") if one.pid in everyone]
            assert {one.laddr.ip.removeprefix("::ffff:") for one in sockets} == {"127.0.0.1"}
            print(file=cluster.process.stdin, flush=True)
            assert cluster.process.stdout.readline()
            # Its worker lives on for a moment, in which this little work could all be done.
            wait_until(lambda: not all(node["Alive"] for node in known_nodes()))

    theirs = lapdata.score(predicted, truth, ray=ray, progress=kill_the_node)
    assert "lost a worker on two" in caplog.text
    assert (len(theirs.frames), len(theirs.problems)) == (39, 1)
    assert str(theirs.to_json()) == str(lapdata.score(predicted, truth).to_json())
