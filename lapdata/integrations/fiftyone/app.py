"""Run the FiftyOne App for one workspace, for exactly as long as lapdata runs."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout

from lapdata.domain.errors import LapdataError, UsageError
from lapdata.integrations.fiftyone.layout import DATASET, Layout, Sample
from lapdata.system.extras import install_command

BROWSE_LOCK = "browse.lock"

_STOP_S = 40


class App:
    """The calls wait for FiftyOne to load, which it does while the caller works."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process, self._log = process, log
        self.url = f"http://127.0.0.1:{self._answer()}/datasets/{DATASET}"

    def arrange(self, layout: Layout) -> None:
        """Give the dataset these fields and views. The user's own stay."""
        self._call("arrange", asdict(layout))

    def keys(self) -> list[str]:
        return cast(list[str], self._call("keys"))

    def put(self, samples: Sequence[Sample]) -> int:
        """Add or update samples, and count those that were not as given already."""
        return int(self._call("put", samples))

    def remove(self, keys: Sequence[str]) -> None:
        self._call("remove", keys)

    def tagged(self, tags: Sequence[str], fields: Sequence[str]) -> list[list[Any]]:
        """These fields of each sample that has one of the tags, on itself or on a map."""
        return cast(list[list[Any]], self._call("tagged", tags, fields))

    def untag(self, keys: Sequence[str], tags: Sequence[str]) -> None:
        self._call("untag", keys, tags)

    def serve(self) -> None:
        """Start answering browsers."""
        self._call("serve")

    def _call(self, name: str, *arguments: object) -> Any:
        assert self._process.stdin
        with suppress(OSError):  # If the host has died, the missing answer says so.
            self._process.stdin.write(json.dumps([name, *arguments]).encode() + b"\n")
            self._process.stdin.flush()
        return self._answer()

    def _answer(self) -> Any:
        assert self._process.stdout
        answer = json.loads(self._process.stdout.readline() or "{}")
        if "result" not in answer:
            raise LapdataError(answer.get("error", f"FiftyOne stopped; see {self._log}"))
        return answer["result"]


@contextmanager
def run_app(folder: Path, port: int | None = None) -> Iterator[App]:
    """`folder` holds all that FiftyOne keeps. With no `port`, a busy one is passed over."""
    if port is not None and not 0 <= port < 2**16:
        raise UsageError(f"--port is a number up to {2**16 - 1}, not {port}")
    mongod = find_mongod()
    from lapdata.integrations.fiftyone.database import stop_database

    folder.mkdir(mode=0o700, exist_ok=True)
    link, log = folder / "link.txt", folder / "app.log"
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / BROWSE_LOCK, timeout=1))
        except Timeout as error:
            place = f", at {link.read_text()}" if link.exists() else ""
            raise LapdataError(f"browse is already running for this workspace{place}") from error
        link.unlink(missing_ok=True)
        host = [sys.executable, "-P", "-m", f"{__package__}.host"]
        with log.open("wb") as errors:
            process = subprocess.Popen(
                [*host, folder, mongod, json.dumps(port)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,  # Ctrl-C reaches only lapdata, which stops things in order.
            )
        stack.callback(stop_database, folder)  # In case the host was killed.
        stack.callback(_stop, process)
        app = App(process, log)
        link.write_text(app.url)
        yield app


def find_mongod() -> str:
    try:
        bundled = distribution("fiftyone").locate_file("fiftyone/db/bin")
    except PackageNotFoundError as error:
        raise LapdataError(f"browse needs FiftyOne: {install_command('browse')}") from error
    if found := shutil.which("mongod", path=str(bundled)) or shutil.which("mongod"):
        return os.fspath(Path(found).absolute())
    raise LapdataError(
        "FiftyOne was installed without its database, and there is no mongod on PATH; install "
        "MongoDB 6 or newer, for example with `conda install -c conda-forge mongodb`"
    )


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.communicate(timeout=_STOP_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()
