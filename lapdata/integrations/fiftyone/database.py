"""The MongoDB server that holds one workspace's dataset."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from lapdata.domain.errors import LapdataError

LOOPBACK = "127.0.0.1"
_STOP_S = 30


@contextmanager
def run_database(mongod: str, folder: Path) -> Iterator[str]:
    """Gives the server's URI."""
    data, log = folder / "database", folder / "database.log"
    data.mkdir(exist_ok=True)
    stop_database(folder)
    command = [mongod, "--dbpath", ".", "--bind_ip", LOOPBACK, "--port", "0"]
    command += ["--wiredTigerCacheSizeGB", "1"]
    command += ["--setParameter", "diagnosticDataCollectionEnabled=false"]
    command += ["--nounixsocket"] * psutil.POSIX
    with log.open("wb") as output:
        process = psutil.Popen(
            command, cwd=data, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        while not (port := _port(process)):
            if process.poll() is not None:
                raise LapdataError(
                    f"{mongod} did not start; see {log}. If its data is damaged or from another "
                    f"version, delete {data}: you lose only tags and views made in the App"
                )
            time.sleep(0.1)
        yield f"mongodb://{LOOPBACK}:{port}"
    finally:
        _stop(process)


def stop_database(folder: Path) -> None:
    """End a server that was left running here. One that works elsewhere is somebody else's."""
    data = folder / "database"
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int((data / "mongod.lock").read_text()))
        if process.name().startswith("mongod") and data.samefile(process.cwd()):
            _stop(process)


def _port(process: psutil.Process) -> int | None:
    with suppress(psutil.Error):
        for connection in process.net_connections("tcp4"):
            if connection.status == psutil.CONN_LISTEN:
                return int(connection.laddr.port)
    return None


def _stop(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.terminate()
        deadline = time.monotonic() + _STOP_S
        # An orphan stays a zombie where no init process reaps it, as in many containers.
        while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.05)
        process.kill()
