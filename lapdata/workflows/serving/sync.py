"""`review sync`, and choosing the server. What talks to it is imported late, to spare the rest."""

from dataclasses import dataclass

from lapdata.domain.errors import Problem, UsageError
from lapdata.domain.progress import Progress, no_progress
from lapdata.store.reviews import NO_TEAM, read_team
from lapdata.store.store import Store


@dataclass(frozen=True, slots=True)
class SyncResult:
    """`aside` names each answer that was kept aside. `joined` have a new login or link."""

    accepted: int
    skipped: int
    sent: int
    aside: list[Problem]
    joined: list[str]
    left: list[str]
    problems: list[Problem]


def sync(store: Store, *, progress: Progress = no_progress) -> SyncResult:
    """Take results from Label Studio, route their frames, and send what is newly assigned.

    It uses the server of a running `serve`, or starts one for this pass.
    """
    with store.reading() as connection:
        if not read_team(connection):  # Those who have left count: a pass locks them out.
            raise UsageError(NO_TEAM)

    from lapdata.workflows.serving.review_server import visit
    from lapdata.workflows.serving.sync_pass import sync_pass

    with visit(store, progress) as server:
        return sync_pass(store, server, progress=progress)


def use_server(store: Store, url: str | None, token: str | None = None) -> None:
    """From now on use the Label Studio at `url`, or with None lapdata's own.

    The token is tried, then kept in a file that only its owner can read. So it need be
    given only once.
    """
    from lapdata.workflows.serving.review_server import remember_remote

    remember_remote(store, url, token)
