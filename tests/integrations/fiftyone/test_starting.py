"""What stops the App from starting, each with a message that says what to do."""

import shlex
import socket
import sys
from importlib.metadata import PackageNotFoundError, PathDistribution

import pytest

from lapdata.integrations.fiftyone import app, host


@pytest.fixture(autouse=True)
def workspace(cli):
    cli("init")


def test_without_the_extra(cli, monkeypatch):
    def missing(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(app, "distribution", missing)
    advice = shlex.split(cli("browse", status=1).err.partition("FiftyOne: ")[2])
    assert advice[:4] == [sys.executable, "-m", "pip", "install"]
    assert [name.partition(">=")[0] for name in advice[4:]] == ["fiftyone", "psutil"]


@pytest.fixture
def programs(monkeypatch, tmp_path):
    """The only folder on PATH, beside a FiftyOne that came without its database."""
    monkeypatch.setattr(app, "distribution", lambda _: PathDistribution(tmp_path / "info"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "bin").mkdir()
    return tmp_path / "bin"


@pytest.fixture
def broken_mongod(programs):
    (programs / "mongod").write_text("#!/bin/sh\necho too old")
    (programs / "mongod").chmod(0o700)


def test_without_mongod(cli, programs):
    assert "conda-forge mongodb" in cli("browse", status=1).err


def test_a_mongod_that_fails(cli, broken_mongod, tmp_path):
    assert "database.log" in cli("browse", "--port", 0, status=1).err
    assert (tmp_path / "fiftyone/database.log").read_text() == "too old\n"


def test_a_busy_port(cli, broken_mongod):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"port {port}: address already in use" in cli("browse", "--port", port, status=1).err


@pytest.mark.parametrize(
    "options",
    [("--port", 70000), ("--unlabelled", -1), ("--run", "none"), ("--run", "a", "--no-model")],
)
def test_wrong_calls(cli, options):
    cli("browse", *options, status=2)


def test_the_users_settings_and_feature_flags_do_not_reach_fiftyone(tmp_path, monkeypatch):
    theirs = {"FIFTYONE_ALLOWED_ORIGINS": "*", "VFF_MULTIMODAL": "1"}
    monkeypatch.setattr("os.environ", environment := dict(theirs))
    host._configure(tmp_path, "mongodb://127.0.0.1:1")
    assert not theirs.keys() & environment.keys()
