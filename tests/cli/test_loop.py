import json
import subprocess
import sys

import pytest

from tests.workspaces import TEAM, write_dataset


def test_help_loads_nothing_heavy():
    code = "import sys, lapdata.cli.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "typer" in loaded
    assert not {"torch", "fiftyone", "label_studio_sdk", "sqlalchemy", "av", "cv2"} & set(loaded)


def test_the_workspace_loads_no_torch():
    code = "import sys; from lapdata import Workspace; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "sqlalchemy" in loaded
    assert not {"torch", "fiftyone", "label_studio_sdk", "matplotlib", "alembic"} & set(loaded)


def test_from_stills_to_an_export(cli, tmp_path, monkeypatch):
    write_dataset(tmp_path / "[bold]data", dict.fromkeys("abc", ""), frames=1)
    assert "lapdata init" in cli("status", status=2).err
    assert "Added 3 frames" in cli("ingest", "[bold]data/images", "--patient-pattern", "^(.)_").out
    monkeypatch.chdir(tmp_path / "frames")
    for name, tier in TEAM.items():
        cli("team", "add", name, "--role", tier)
    frames = cli("frames", "--json").json
    assert frames[0].keys() >= {
        "id",
        "patient",
        "source",
        "time_s",
        "image",
        "state",
        "split",
        "flags",
    }
    ids = [frame["id"] for frame in frames]
    assert (
        "nothing to review" in cli("review", "approve", ids[0], "--by", "reviewer1", status=1).err
    )
    cli("export", status=1)

    cli("import", "../[bold]data", "--patients", "../[bold]data/patients.csv", "--by", "annotator1")
    cli("review", "approve", *ids, "--by", "auditor1", status=1)
    cli("review", "reject", ids[0][:6], "--by", "reviewer1", "--comment", "[red]too wide[/]")
    assert "[red]too wide[/]" in cli("log", ids[0]).out
    for person in ("reviewer1", "auditor1"):
        cli("review", "approve", *ids[1:], "--by", person)
    assert cli("status", "--json").json["states"]["approved"] == 2
    assert "rejects 33%" in cli("status").out
    exported = cli("export", "--json", "--workspace", tmp_path).json
    assert (exported["frames"], exported["review"]) == (
        {"train": 1, "test": 1},
        {"intermediate+auditor": 2},
    )
    release = json.loads((tmp_path / "exports/1/release.json").read_text())
    assert release["release"] == exported["release"]


def test_a_new_workspace_leads_somewhere(cli):
    assert 'Next: cd "study", then lapdata ingest' in cli("init", "study").out
    for command in (
        *("status", "frames", "split", "select 5", "report", "verify", "releases", "runs list"),
        *("classes list", "patients list", "team list", "team logins", "review aside"),
        *("qc check", "qc held", "qc agreement"),
    ):
        assert "Next: " in cli(*command.split(), "--workspace", "study").out


def test_ingest_says_when_it_makes_a_workspace(cli, tmp_path, caplog):
    stills = write_dataset(tmp_path / "data", {"a": ""}, frames=1) / "images"
    for _ in range(2):
        assert str(tmp_path) in cli("ingest", stills).out
    assert caplog.text.count("Made a workspace") == 1


def test_ingest_from_above_a_workspace_makes_no_second_one(cli, tmp_path):
    cli("init", "study")
    stills = write_dataset(tmp_path / "study" / "data", {"a": ""}, frames=1) / "images"
    assert '"study" is one' in cli("ingest", stills, status=2).err
    assert not (tmp_path / "lapdata.toml").exists()
    assert "Added 1 frame" in cli("ingest", stills, "--workspace", "another").out


@pytest.mark.parametrize(
    "arguments",
    [
        "init",
        "init --preset kidney -w other",
        "ingest nowhere",
        "ingest . --fps 0",
        "ingest . --patient-pattern (",
        "import nowhere",
        "team add x --role boss",
        "review assign",
        "review pack nobody",
        "review resolve 1 --take",
        "log ffff",
        "frames --state done",
        "export --format jpeg",
        "patients move nobody --to x",
        "classes add x --colour red",
        "classes add Background",
        "classes rename hepatik vein",
        "frames --flag blured",
        "init one --workspace another",
        "review sync",
        "train --model amaynet",
    ],
)
def test_a_wrong_call_exits_2_with_a_message(cli, arguments):
    cli("init")
    finished = cli(*arguments.split(), status=2)
    assert finished.err.strip() and not finished.out
