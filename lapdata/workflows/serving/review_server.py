"""Which Label Studio a workspace uses, and reaching it. Its files are under `label-studio/`."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.progress import Progress, no_progress
from lapdata.integrations.label_studio.connection import Connection, parse_url
from lapdata.integrations.label_studio.network import Network, public_url
from lapdata.integrations.label_studio.server import Server, attach, run_server
from lapdata.store.store import Store
from lapdata.system.durable import write_whole

SYNC_LOCK = "sync"

_REMOTE_FILE = "remote.json"
_ADDRESS_FILE = "address"


@dataclass(frozen=True, slots=True)
class Remote:
    """Somebody else's server."""

    url: str
    token: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class ReviewServer:
    """`media` is None for a server that cannot see the workspace. `own` is one started here."""

    connection: Connection
    logins: Path
    media: Path | None = None
    own: Server | None = None
    remote: Remote | None = None


def home(store: Store) -> Path:
    folder = store.root / "label-studio"
    folder.mkdir(exist_ok=True)
    folder.chmod(0o700)  # A copied workspace may have lost its modes.
    return folder


def logins_file(store: Store, remote: Remote | None) -> Path:
    """A password is never tried on a server that it was not made for."""
    suffix = f"-{hashlib.sha256(remote.url.encode()).hexdigest()[:8]}" if remote else ""
    return home(store) / f"logins{suffix}.json"


def remembered_remote(store: Store) -> Remote | None:
    path = home(store) / _REMOTE_FILE
    try:
        return Remote(**json.loads(path.read_bytes())) if path.exists() else None
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: is damaged; delete it, and give --url again") from error


def remember_remote(store: Store, url: str | None, token: str | None) -> None:
    path = home(store) / _REMOTE_FILE
    with store.lock(SYNC_LOCK):
        if url is None:
            return path.unlink(missing_ok=True)
        if running := attach(server_state(store)):
            with running:
                raise UsageError("`lapdata review serve` is running its own server; stop it first")
        url = str(parse_url(url)).rstrip("/")
        if token is None:
            known = remembered_remote(store)
            if known is None or known.url != url:
                raise UsageError(f"{url} needs a token: give --token-file or LABEL_STUDIO_API_KEY")
            token = known.token
        remote = Remote(url, token.strip())
        with Connection(remote.url, remote.token) as connection:
            connection.get("/api/current-user/whoami")
        return write_whole(path, json.dumps(asdict(remote)).encode(), mode=0o600)


def remember_address(store: Store, url: str) -> None:
    write_whole(home(store) / _ADDRESS_FILE, url.encode(), sync=False)


def remembered_address(store: Store) -> str:
    """Where lapdata's own server was last open to people."""
    path, default = home(store) / _ADDRESS_FILE, Network()
    return path.read_text() if path.exists() else public_url(default, None, default.port)


@contextmanager
def start(
    store: Store, network: Network, progress: Progress, assistant: str | None = None
) -> Iterator[ReviewServer]:
    """The remembered server, or else lapdata's own, which runs until the block ends."""
    remote = remembered_remote(store)
    if remote:
        with Connection(remote.url, remote.token) as connection:
            yield ReviewServer(connection, logins_file(store, remote), remote=remote)
    else:
        folders, offline = (server_state(store), _media(store)), store.settings.offline
        with run_server(*folders, network, progress, assistant, offline) as own:
            yield ReviewServer(own.connection, logins_file(store, None), own.media, own)


@contextmanager
def visit(store: Store, progress: Progress = no_progress) -> Iterator[ReviewServer]:
    """The server for one job, under the sync lock. It is started if `serve` is not running."""
    with store.lock(SYNC_LOCK):
        if running := attach(server_state(store)):
            with running:
                yield ReviewServer(running, logins_file(store, None), _media(store).resolve())
        else:
            with start(store, Network(port=0), progress) as server:
                yield server


def server_state(store: Store) -> Path:
    return home(store) / "server"


def _media(store: Store) -> Path:
    return home(store) / "media"
