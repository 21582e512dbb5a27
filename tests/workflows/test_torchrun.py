"""Two processes train as one does.

They get the store and the environment that torchrun gives, but from here: its own store listens
on every interface.
"""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
import torch

from lapdata.domain.errors import UsageError
from lapdata.models import run_files, training
from lapdata.models.ranks import Ranks
from tests.models.drawn import TINY_NETWORKS, add_tiny_recipe, one_thread  # noqa: F401
from tests.waiting import PATIENCE_S
from tests.workspaces import approved_workspace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return add_tiny_recipe(approved_workspace(tmp_path_factory.mktemp("study"), frames=3), "")


@contextmanager
def two_processes(*arguments, folders, checkout):
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    shared = os.environ | {
        "TORCHELASTIC_RUN_ID": "test",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(checkout),
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        processes = []
        for rank, folder in enumerate(folders):
            environment = shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)], cwd=folder, env=environment, **pipes
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def interrupt(status):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def pair(workspace, request):
    """Two processes finish a run that one began, and start another, which Ctrl-C stops."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "_CHECKPOINT_SECONDS", 0)
        workspace.train("tiny", epochs=2, name="two", watch=interrupt)
    commands = "train --name two --json", "train --model tiny --name cut --minutes 10"
    # The second process is in no workspace, so it cannot open the database.
    folders = workspace.root, workspace.root.parent
    program = "-m", "tests.models.sharing", folders[1], *commands
    with two_processes(*program, folders=folders, checkout=request.config.rootpath) as processes:
        first, second = processes
        said = ""
        while (line := first.stderr.readline()) and not line.startswith("cut "):
            said += line
        assert line, said + second.communicate(timeout=PATIENCE_S)[1]
        for process in processes:  # As torchrun passes it on.
            process.send_signal(signal.SIGINT)
        (out, err), of_second = (process.communicate(timeout=PATIENCE_S) for process in processes)
    differences, result = map(json.loads, out.splitlines())
    return SimpleNamespace(differences=differences, result=result, err=err, of_second=of_second)


def weights(tensors):
    named = sorted(tensors.items())
    return torch.cat([value.flatten() for _, value in named if value.is_floating_point()])


@pytest.mark.parametrize("architecture", TINY_NETWORKS)
def test_a_shared_step_is_that_of_the_whole_batch(pair, architecture):
    # A gradient jumps where rounding takes a value across a ReLU's corner.
    for kind, tolerance in ("loss", 1e-5), ("statistics", 1e-5), ("gradient", 1e-2):
        assert pair.differences[f"{architecture} {kind}"] < tolerance, kind


def test_two_processes_finish_a_run_as_one_does(pair, workspace):
    alone = workspace.train("tiny", epochs=2, name="alone")
    assert pair.result["outcome"]["steps"] == alone.outcome.steps == 6
    start = training.starting_network(run_files.read_card(alone.folder), None, None).state_dict()
    ours, theirs = (
        weights(run_files.read_tensors(workspace.root / "runs" / name / run_files.WEIGHTS))
        for name in ("alone", "two")
    )
    assert (theirs - ours).norm() < 0.01 * (ours - weights(start)).norm()


def test_ctrl_c_stops_both_and_only_the_first_speaks(pair, workspace):
    assert pair.of_second == ("", "")
    assert "`lapdata train --name cut` goes on" in pair.err
    assert "Traceback" not in pair.err
    assert [run.name for run in workspace.runs() if not run.finished] == ["cut"]


@pytest.mark.parametrize(
    ("recipe", "processes", "message"),
    [("quick", 2, "without torchrun"), ("accurate", 2, "without torchrun"), ("tiny", 3, "too few")],
)
def test_what_cannot_be_shared_is_refused(workspace, monkeypatch, recipe, processes, message):
    monkeypatch.setattr(Ranks, "join", lambda: Ranks(0, processes))
    with pytest.raises(UsageError, match=message):
        workspace.train(recipe, name="refused", device="cpu")
    assert "refused" not in {run.name for run in workspace.runs()}


def test_other_commands_refuse_to_run_twice(cli, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    cli("init")
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    assert "torchrun is for `lapdata train`" in cli("status", status=2).err
