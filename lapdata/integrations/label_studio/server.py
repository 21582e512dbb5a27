"""Run Label Studio for one workspace, for exactly as long as lapdata runs."""

import errno
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lapdata.domain.errors import UsageError
from lapdata.domain.progress import Progress, no_progress
from lapdata.integrations.label_studio.connection import Connection, LabelStudioError
from lapdata.integrations.label_studio.install import DATABASE, install, last_line
from lapdata.integrations.label_studio.network import (
    LOOPBACK,
    Network,
    Tls,
    prepare_tls,
    public_url,
    web_settings,
)
from lapdata.system.durable import write_whole

_LOCK = "server.lock"
_ACCESS = "access.json"
_STOP_S = 10


@dataclass(frozen=True, slots=True)
class Server:
    """`connection` and `token` are the service account's, over loopback whatever people use."""

    connection: Connection
    token: str = field(repr=False)
    state: Path
    media: Path
    log: Path
    tls: Tls | None
    process: subprocess.Popen[bytes]

    @property
    def running(self) -> bool:
        """False once it has died or lost its data. Leave the context and start it again."""
        return self.process.poll() is None and (self.state / DATABASE).exists()


@contextmanager
def run_server(
    state: Path,
    media: Path,
    network: Network | None = None,
    progress: Progress = no_progress,
    assistant: str | None = None,
    offline: Path | None = None,
) -> Iterator[Server]:
    """`state` holds Label Studio's own data, and may be wiped between runs.

    Everyone who can log in can read the files in `media`, once a storage covers their subfolder.
    `assistant` is the address that `assist.answering` gave, and turns on click to segment.
    `offline` is a fetched folder to install it from.
    """
    network = network or Network()
    state, media = state.resolve(), media.resolve()
    if state.is_relative_to(media):
        raise UsageError(f"{state} holds secrets, so it cannot be inside the served folder {media}")
    for folder in (state, media):
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(state / _LOCK, timeout=1))
        except Timeout as error:
            raise LabelStudioError(f"Label Studio is already running for {state}") from error
        (state / _ACCESS).unlink(missing_ok=True)
        tls = prepare_tls(network, state)
        installation = install(progress, offline)

        progress("Starting Label Studio", 0, 1)
        _seed_database(state / DATABASE, installation.empty_database)
        log = state / "server.log"
        if log.exists():
            log.replace(state / "server.previous.log")
        log.touch(0o600)
        settings = web_settings(network, tls) | {
            "LOCAL_FILES_SERVING_ENABLED": "true",
            "LOCAL_FILES_DOCUMENT_ROOT": str(media),
            # If the file is deleted under the server, SQLite must not put an empty one there.
            "DATABASE_NAME": f"{(state / DATABASE).as_uri()}?mode=rw",
        }
        if assistant:
            settings["LAPDATA_ASSISTANT"] = assistant
        with log.open("ab") as log_file:
            process = installation.launch(state, _listeners(network, tls), settings, log_file)
        stack.callback(_stop, process)
        answer = _await_answer(process, log)
        access = {
            "url": f"http://{LOOPBACK}:{answer['ports'][0]}",
            "token": answer["token"],
            "public_url": public_url(network, tls, answer["ports"][-1]),
        }
        told = json.dumps(access | {"machine": socket.gethostname()})
        write_whole(state / _ACCESS, told.encode(), sync=False, mode=0o600)
        stack.callback((state / _ACCESS).unlink, missing_ok=True)
        connection = stack.enter_context(Connection(**access))
        progress("Starting Label Studio", 1, 1)
        yield Server(connection, answer["token"], state, media, log, tls, process)


def attach(state: Path) -> Connection | None:
    """The service account's connection to the server that another lapdata runs, if one does."""
    if not (state / _ACCESS).exists():
        return None
    try:
        with FileLock(state / _LOCK, timeout=0):
            return None  # left by a killed lapdata: the port may be somebody else's by now
    except Timeout:
        access = json.loads((state / _ACCESS).read_bytes())
    # On a network share. Only one machine at a time can use the server's write-ahead log.
    if (machine := access.pop("machine")) != socket.gethostname():
        raise LabelStudioError(f"Label Studio is running on {machine}; give this command there")
    return Connection(**access)


def _seed_database(database: Path, empty: Path) -> None:
    if not database.exists():
        for journal in database.parent.glob(f"{database.name}-*"):
            journal.unlink()
        # Cookies and tokens name users by ids, which the new database gives to other people.
        (database.parent / ".env").unlink(missing_ok=True)
        write_whole(database, empty.read_bytes(), mode=0o600)


def _listeners(network: Network, tls: Tls | None) -> list[dict[str, object]]:
    """lapdata's own comes first and people's last. Only loopback ever goes without TLS."""
    if tls is None:
        return [{"host": LOOPBACK, "port": network.port}]
    files = {"certificate": str(tls.certificate), "key": str(tls.key)}
    return [{"host": LOOPBACK, "port": 0}, {"host": network.host, "port": network.port, **files}]


def _await_answer(process: subprocess.Popen[bytes], log: Path) -> dict[str, Any]:
    line = process.stdout.readline() if process.stdout else b""
    if not line:
        raise LabelStudioError(f"Label Studio did not start: {last_line(log)}")
    answer: dict[str, Any] = json.loads(line)
    if "errno" in answer:
        code, host, port = answer["errno"], answer["host"], answer["port"]
        if code == errno.EADDRINUSE:
            raise LabelStudioError(f"port {port} of {host} is in use; choose another with --port")
        unknown = code < 0 or code == errno.EADDRNOTAVAIL
        cause = "this machine has no such address" if unknown else os.strerror(code)
        raise LabelStudioError(f"cannot listen on {host}, port {port}: {cause}")
    return answer


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.communicate(timeout=_STOP_S)  # closes its stdin
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()
