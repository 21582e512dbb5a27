"""`review serve`: Label Studio, kept in sync until told to stop."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Event

from lapdata.domain.errors import LapdataError, UsageError
from lapdata.domain.progress import Progress, no_progress
from lapdata.integrations.label_studio.network import Network, Tls
from lapdata.store.reviews import NO_TEAM
from lapdata.store.store import Store
from lapdata.workflows.review.team import team
from lapdata.workflows.serving.logins import PersonLogin, logins
from lapdata.workflows.serving.sync import SyncResult

_POLL_S = 2
_RETRY_S = 5


@dataclass(frozen=True, slots=True)
class Ready:
    """The queues are filled, and people can log in."""

    logins: list[PersonLogin]
    tls: Tls | None


@dataclass(frozen=True, slots=True)
class Hiccup:
    """A pass failed, and will be tried again."""

    cause: str


News = Ready | SyncResult | Hiccup


def serve(
    store: Store,
    stop: Event,
    report: Callable[[News], None],
    network: Network | None = None,
    *,
    assist: bool = False,
    progress: Progress = no_progress,
) -> None:
    """Run Label Studio and keep its queues in sync until `stop` is set, then sync once more.

    A fault before `Ready` is raised. After it, a server that has died is started again.
    `assist` lets people click a structure to get its polygon.
    """
    from filelock import FileLock, Timeout

    from lapdata.workflows.serving.assist import assisting
    from lapdata.workflows.serving.review_server import home, remembered_remote
    from lapdata.workflows.serving.serve_service import Service

    if not team(store):
        raise UsageError(NO_TEAM)
    if network not in (None, Network()) and (remote := remembered_remote(store)):
        raise UsageError(
            f"this workspace uses the server at {remote.url}, so there is nothing to listen on; "
            "--own-server goes back to lapdata's own"
        )
    if assist and (remote := remembered_remote(store)):
        raise UsageError(
            f"--assist needs lapdata's own server, and this workspace uses {remote.url}; "
            "add --own-server"
        )
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home(store) / "serve.lock", timeout=0))
        except Timeout as error:
            raise UsageError("`lapdata review serve` is already running here") from error
        assistant = stack.enter_context(assisting(store, progress)) if assist else None
        service = Service(store, network or Network(), stack.enter_context(ExitStack()), assistant)
        report(service.sync(progress))
        report(Ready(logins(store), service.server.own.tls if service.server.own else None))
        pause = _POLL_S
        while not stop.wait(pause):
            try:
                report(service.sync())
                pause = _POLL_S
            except (LapdataError, OSError) as error:
                report(Hiccup(str(error)))
                pause = _RETRY_S
        report(service.finish())
