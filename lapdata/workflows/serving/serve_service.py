"""The passes of `serve`, on a server that is kept running."""

import time
from contextlib import ExitStack

from lapdata.domain.progress import Progress, no_progress
from lapdata.integrations.label_studio.network import Network
from lapdata.store.store import Store
from lapdata.workflows.serving.review_server import (
    SYNC_LOCK,
    ReviewServer,
    remember_address,
    remembered_remote,
    start,
)
from lapdata.workflows.serving.sync import SyncResult
from lapdata.workflows.serving.sync_pass import Counts, sync_pass

_THOROUGH_S = 15


class Service:
    """A server that is started whenever a pass needs it and it is not there."""

    server: ReviewServer

    def __init__(
        self, store: Store, network: Network, running: ExitStack, assistant: str | None
    ) -> None:
        self._store = store
        self._network = network
        self._running = running
        self._assistant = assistant
        self._started = False
        self._counts: Counts = {}
        self._thorough_at = 0.0

    def sync(self, progress: Progress = no_progress) -> SyncResult:
        with self._store.lock(SYNC_LOCK):
            self._ensure_server(progress)
            # Taken out until the pass succeeds, so that a thorough one follows any fault.
            counts, self._counts = self._counts, {}
            if time.monotonic() >= self._thorough_at:
                counts = {}
            thorough = not counts
            result = sync_pass(self._store, self.server, counts, progress)
            if thorough:
                self._thorough_at = time.monotonic() + _THOROUGH_S
            self._counts = counts
            return result

    def finish(self) -> SyncResult:
        """Under one lock, so that no other sync finds a server that is about to stop."""
        with self._store.lock(SYNC_LOCK), self._running:
            self._ensure_server(no_progress)
            return sync_pass(self._store, self.server)

    def _ensure_server(self, progress: Progress) -> None:
        if self._started:
            own, remote = self.server.own, remembered_remote(self._store)
            if own.running if own else remote and remote == self.server.remote:
                return
        self._started = False
        self._running.close()
        starting = start(self._store, self._network, progress, self._assistant)
        self.server = self._running.enter_context(starting)
        self._started, self._counts = True, {}
        if self.server.own:
            remember_address(self._store, self.server.connection.public_url)
