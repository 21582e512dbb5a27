"""Real Label Studio servers. A start takes some twenty seconds, so tests share them.

Import the fixtures where no conftest does, and mark the tests slow. Give people and projects names
that no other test uses.
"""

import secrets
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

import lapdata
from lapdata.integrations.label_studio.connection import Connection
from lapdata.integrations.label_studio.install import DATABASE, install, server_environment
from lapdata.integrations.label_studio.network import Network
from lapdata.integrations.label_studio.server import run_server
from tests.environments import CACHE
from tests.waiting import PATIENCE_S, wait_until


@pytest.fixture(scope="session")
def installation():
    """Installed as on a machine with no internet, so that every test of a server tries that way."""
    assert not lapdata.fetch(CACHE / "offline", only="label-studio").problems
    return install(offline=CACHE / "offline")


@pytest.fixture(scope="session")
def label_studio(tmp_path_factory, installation):
    """lapdata's own server, with its guard."""
    folder = tmp_path_factory.mktemp("label-studio")
    with run_server(folder / "state", folder / "media", Network(port=0)) as server:
        yield server


@dataclass
class StockServer:
    connection: Connection
    token: str
    state: Path


@pytest.fixture(scope="session")
def stock_label_studio(tmp_path_factory, installation):
    """Somebody else's server: `label-studio start`, with no guard, no local files and a legacy
    token. Open it in no browser, whose visit would make it fetch tips from the internet."""
    state, token, port = tmp_path_factory.mktemp("stock"), secrets.token_hex(20), free_port()
    (state / DATABASE).write_bytes(installation.empty_database.read_bytes())
    environment = server_environment(state) | {
        "LABEL_STUDIO_USERNAME": "owner@example.org",
        "LABEL_STUDIO_PASSWORD": secrets.token_hex(12),
        "LABEL_STUDIO_USER_TOKEN": token,
        "LABEL_STUDIO_ENABLE_LEGACY_API_TOKEN": "true",
    }
    command = [installation.python.with_name("label-studio"), "start", "--no-browser"]
    command += ["--internal-host", "127.0.0.1", "--port", str(port)]
    with (state / "log").open("wb") as log:
        process = subprocess.Popen(command, cwd=state, env=environment, stdout=log, stderr=log)
    try:
        wait_until(lambda: process.poll() is not None or is_listening(port))
        assert process.poll() is None, (state / "log").read_text()
        with Connection(f"http://127.0.0.1:{port}", token) as connection:
            yield StockServer(connection, token, state)
    finally:
        process.kill()
        process.wait()


@contextmanager
def logged_in(connection, account):
    """An HTTP client with a person's login cookie, as their browser has."""
    with httpx.Client(base_url=connection.url, timeout=PATIENCE_S, trust_env=False) as client:
        if not log_in(client, account):
            raise PermissionError(f"{account.email} cannot log in")
        yield client


def log_in(client, account, **headers):
    csrf = client.get("/user/login/", headers=headers).cookies["csrftoken"]
    form = {"email": account.email, "password": account.password, "csrfmiddlewaretoken": csrf}
    return client.post("/user/login/", data=form, headers=headers).is_redirect


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
