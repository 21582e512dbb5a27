"""The process that runs FiftyOne's database and App.

FiftyOne keeps its settings and its connection in globals, so only a process of its own is sure
to stay away from the user's datasets. It answers each line of JSON on stdin with one on stdout,
and exits when stdin closes, which the system does even if lapdata is killed.
"""

import asyncio
import json
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from lapdata.domain.errors import LapdataError
from lapdata.integrations.fiftyone.database import LOOPBACK, run_database

# Not FiftyOne's own 5151: its `launch_app` takes over any App that it finds there.
_USUAL_PORT = 5252


def main(folder: Path, mongod: str, port: int | None) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, _end)

    def answer(**content: object) -> None:
        answers.write(json.dumps(content) + "\n")

    with ExitStack() as stack:
        stack.enter_context(FileLock(folder / "host.lock"))  # A killed browse's may be stopping.
        try:
            listener = _listen(port)
            uri = stack.enter_context(run_database(mongod, folder))
        except LapdataError as error:
            answer(error=str(error))
            return
        stack.callback(signal.signal, signal.SIGTERM, signal.SIG_IGN)
        answer(result=listener.getsockname()[1])
        _configure(folder, uri)
        from lapdata.integrations.fiftyone.dataset import Dataset

        dataset = Dataset()
        serve = _app_on(listener, dataset.shows)
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            answer(result=(serve if name == "serve" else getattr(dataset, name))(*arguments))


def _end(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server((LOOPBACK, _USUAL_PORT))
    try:
        return socket.create_server((LOOPBACK, port or 0))
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise LapdataError(f"port {port}: {cause}; choose another with --port") from error


def _configure(folder: Path, uri: str) -> None:
    # VFF_ names its feature flags, which can add routes that the guards do not know.
    for name in [name for name in os.environ if name.startswith(("FIFTYONE_", "VFF_"))]:
        del os.environ[name]
    os.environ.update(
        # FiftyOne reads its settings and plugins from the home folder, and writes there too.
        HOME=str(folder / "home"),
        USERPROFILE=str(folder / "home"),
        FIFTYONE_DATABASE_URI=uri,
        FIFTYONE_DO_NOT_TRACK="true",
        FIFTYONE_SERVER="1",
        FIFTYONE_SHOW_PROGRESS_BARS="false",
        FIFTYONE_EXECUTION_STORE_NOTIFICATION_SERVICE_DISABLED="true",
        # Colours are the classes'. The App opens with this scale, whatever a dataset asks for.
        FIFTYONE_APP_COLORSCALE="gray",
        FIFTYONE_APP_DEFAULT_QUERY_PERFORMANCE="false",  # With it, filters show no counts.
    )


def _app_on(listener: socket.socket, shows: Callable[[str], bool]) -> Callable[[], None]:
    """Load the App. Browsers wait until the function that this returns is called."""
    from fiftyone.server.events import set_port
    from hypercorn.asyncio import serve
    from hypercorn.config import Config

    from lapdata.integrations.fiftyone.guards import guarded_app

    set_port(listener.getsockname()[1])
    config = Config()
    config.bind = [f"fd://{listener.detach()}"]
    guarded = guarded_app(shows)

    def run() -> None:
        asyncio.run(serve(guarded, config, shutdown_trigger=asyncio.Event().wait))

    return threading.Thread(target=run, daemon=True).start


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)  # FiftyOne's exit handlers would wait for the database, which has stopped.
