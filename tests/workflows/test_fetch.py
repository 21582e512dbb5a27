"""`fetch` fills a folder from which everything runs with no network."""

import hashlib
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread, current_thread, main_thread

import pytest

import lapdata
from lapdata.domain.errors import UsageError, WeightsError
from lapdata.integrations.label_studio import install, wheels
from lapdata.integrations.label_studio.connection import LabelStudioError
from lapdata.models.architectures import ARCHITECTURES, build_network
from lapdata.models.backbones import Backbone, pretrained_file, timm_repository
from lapdata.models.encoder import ENCODER, Encoder
from lapdata.models.pretrained import repositories_by_use, repositories_of
from tests.models.drawn import tiny_card
from tests.screened import with_screen
from tests.workspaces import approved_workspace

CONTENT = bytes(range(256)) * 40
FILE = "weights/lab/net/model.safetensors"


class Hub(BaseHTTPRequestHandler):
    """Has `lab/net` only. `server.sends` is how it spoils what it sends, if it does."""

    def do_HEAD(self):
        self.send_response(200 if self.path.startswith("/lab/net/") else 404)
        self.send_header("ETag", f'"{hashlib.sha256(CONTENT).hexdigest()}"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        asked = self.headers.get("Range", "0")
        start = int(asked.removeprefix("bytes=").rstrip("-")) * self.server.ranges
        self.server.starts.append(start)
        self.send_response(206 if self.server.ranges else 200)
        self.send_header("Content-Length", str(len(CONTENT) - start))
        self.end_headers()
        self.wfile.write(self.server.sends(CONTENT[start:]))

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.sends, server.ranges, server.starts = bytes, True, []
        template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_what_cannot_be_had_is_named_and_the_rest_is_fetched(hub, cli, tmp_path):
    sizes = cli("fetch", "all", "--only", "lab/net", "--dry-run", "--json").json["parts"]
    assert [part["size"] for part in sizes] == [len(CONTENT)] and not (tmp_path / "all").exists()
    result = cli("fetch", "all", "--only", "lab/gone", "--only", "lab/net", status=1)
    assert "lab/gone" in result.err and "404" in result.err
    assert (tmp_path / "all" / FILE).read_bytes() == CONTENT
    assert "present" in cli("fetch", "all", "--only", "lab/net").out and hub.starts == [0]


@pytest.mark.parametrize(("ranges", "starts"), [(True, [0, 1000]), (False, [0, 0])])
def test_a_broken_download_is_resumed(hub, tmp_path, ranges, starts):
    hub.sends, hub.ranges = lambda content: content[:1000], ranges
    (problem,) = lapdata.fetch(tmp_path, only="lab/net").problems
    assert "stopped" in problem.cause and not (tmp_path / FILE).exists()
    hub.sends = bytes
    assert not lapdata.fetch(tmp_path, only="lab/net").problems
    assert (tmp_path / FILE).read_bytes() == CONTENT and hub.starts == starts


def test_damage_on_the_way_or_in_the_copy_is_found_and_mended(hub, tmp_path):
    hub.sends = lambda content: content[::-1]
    (problem,) = lapdata.fetch(tmp_path, only="lab/net").problems
    assert "checksum" in problem.cause and not (tmp_path / FILE).exists()
    hub.sends = bytes
    lapdata.fetch(tmp_path, only="lab/net")
    (tmp_path / FILE).write_bytes(CONTENT[:-1] + b"x")
    with pytest.raises(WeightsError, match=r"checksum.*lapdata fetch DIR --only lab/net"):
        pretrained_file("lab/net", tmp_path / "weights")
    assert lapdata.fetch(tmp_path, only="lab/net").parts[0].state == "fetched"
    assert pretrained_file("lab/net", tmp_path / "weights").read_bytes() == CONTENT


def test_with_no_network_the_cache_serves_and_nothing_is_retried(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert pretrained_file("lab/net", None).read_bytes() == CONTENT
    hub.shutdown()
    hub.server_close()
    waits, sleep = [], time.sleep  # Threads that earlier tests have left may sleep.
    monkeypatch.setattr(
        time, "sleep", lambda s: waits.append(s) if current_thread() is main_thread() else sleep(s)
    )
    assert pretrained_file("lab/net", None).read_bytes() == CONTENT
    with pytest.raises(WeightsError, match=r"cannot be fetched.*lapdata fetch"):
        pretrained_file("lab/other", None)
    assert not waits


def test_names_to_choose_by(tmp_path):
    assert lapdata.fetch(tmp_path, only="amay-net-paper").parts == []
    for wrong, hint in {"amaynet": 'mean "amay-net"', "../up/and/out": "choose from"}.items():
        with pytest.raises(UsageError, match=hint):
            lapdata.fetch(tmp_path, only=wrong)
    (tmp_path / "models").mkdir()
    (tmp_path / "models/own.toml").write_text('extends = "unet"\nnetwork.backbone = "resnet50"')
    uses = repositories_by_use(tmp_path)
    assert uses["own"] == ["timm/resnet50.a1_in1k"]
    assert uses["accurate"] == [ENCODER, "timm/resnet18.a1_in1k"]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_recipe_loads_just_the_weights_that_are_fetched_for_it(architecture, monkeypatch):
    loaded, options = [], tiny_card(architecture, {"pretrained": True}).recipe.network
    monkeypatch.setattr(Encoder, "load_pretrained", lambda *_: loaded.append(ENCODER))
    monkeypatch.setattr(
        Backbone, "load_pretrained", lambda self, _: loaded.append(timm_repository(self._name))
    )
    build_network(options, 3).load_pretrained(None)
    assert loaded and loaded == repositories_of(options)


def test_packages_that_are_missing_damaged_or_for_another_system(tmp_path, monkeypatch):
    monkeypatch.setattr(install, "user_cache_path", lambda name: tmp_path / "cache")
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("sysconfig.get_platform", lambda: "win-amd64")
        wheels.record_wheels(wheels.wheels_in(tmp_path))
    with pytest.raises(LabelStudioError, match=r"no packages.*only for.*win-amd64.*lapdata fetch"):
        install.install(offline=tmp_path)
    (folder := wheels.wheels_in(tmp_path)).mkdir()
    (folder / "some.whl").write_text("a wheel")
    wheels.record_wheels(folder)
    (folder / "some.whl").unlink()
    with pytest.raises(LabelStudioError, match=r"some\.whl is missing.*lapdata fetch"):
        install.install(offline=tmp_path)


@pytest.mark.slow
def test_the_screen_select_and_train_run_from_the_folder_alone(tmp_path, monkeypatch, real_data):
    assert not lapdata.fetch(tmp_path / "offline", only=["screen", "amay-net"]).problems
    monkeypatch.setenv("LAPDATA_OFFLINE", str(tmp_path / "offline"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "no-cache"))
    tried = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: tried.append(address))

    workspace = approved_workspace(tmp_path, frames=1)
    still = real_data / "endoscapes/images/4_22450.jpg"
    assert not workspace.ingest(still, patient_pattern=r"(\d+)_").problems
    assert len(workspace.select(1).frames) == 1
    (workspace.root / "models").mkdir()
    (workspace.root / "models/brief.toml").write_text(
        'extends = "amay-net"\ntraining = { width = 64, fit_width = false, epochs = 1, batch = 2 }'
    )
    assert workspace.train("brief").run
    with_screen(workspace).screen(imported=True)
    assert any("out_of_body" in frame.flags for frame in workspace.frames())
    assert tried == []
