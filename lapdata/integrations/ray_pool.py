"""Dealing batches to workers on a Ray cluster, and a lost worker's batches to the others."""

import logging
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import ActorUnschedulableError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lapdata.domain.errors import LapdataError
from lapdata.integrations.ray_worker import Worker
from lapdata.system.executor import Executor

_DEALT_PER_WORKER = 2
"""One to work on and one to go on with, while the driver writes rows."""
_AHEAD_PER_WORKER = 3
_LIVES = 3
"""How often in a row a worker may be lost without having finished a batch."""
_PATIENCE_S = 30

_log = logging.getLogger("lapdata")


@dataclass(frozen=True, slots=True)
class Place:
    """Room for one worker on a node."""

    node_id: str
    host: str
    cores: int
    gpus: int


@dataclass(slots=True, eq=False)
class _Running:
    place: Place
    actor: Any
    lives: int


@dataclass(slots=True, eq=False)
class _Batch:
    request: bytes
    answer: bytes | None = None
    host: str = ""


class Pool(Executor):
    """For one thread. The items of one `run` may come from another.

    Workers are actors, not tasks, because a model must stay with the GPU that Ray gave it.
    """

    def __init__(self, places: Sequence[Place], folder: Path | None) -> None:
        self._places, self._folder = places, folder
        self._workers: set[_Running] = set()
        self._free: deque[_Running] = deque()
        self._waiting: deque[_Batch] = deque()
        self._asked: dict[Any, tuple[_Running, _Batch | None]] = {}
        self._last_loss = ""
        self._may_be_queued = True

    @property
    def cores(self) -> int:
        return sum(place.cores for place in self._places)

    def __enter__(self) -> Pool:
        for place in self._places:
            self._start(place, _LIVES)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            # After an error or Ctrl-C. A worker that is killed leaves half-written files.
            if busy := [asked for asked, (_, batch) in self._asked.items() if batch]:
                ray.wait(busy, num_returns=len(busy), timeout=_PATIENCE_S, fetch_local=False)
        finally:
            for worker in self._workers:
                ray.kill(worker.actor)

    def run[Item, Result](
        self, work: Callable[[Iterable[Item]], Iterable[Result]], items: Iterable[Item], batch: int
    ) -> Iterator[Result]:
        remaining, ahead = iter(items), deque[_Batch]()
        most = _AHEAD_PER_WORKER * len(self._places)
        while True:
            while len(ahead) < most and (some := list(islice(remaining, batch))):
                ahead.append(_Batch(pickle.dumps((work, some))))
                self._waiting.append(ahead[-1])
                self._advance(timeout=0)
            if not ahead:
                return
            first = ahead.popleft()
            while first.answer is None:
                self._advance(timeout=_PATIENCE_S)
            results = pickle.loads(first.answer)
            if isinstance(results, Exception):
                kind = type(results) if isinstance(results, LapdataError) else LapdataError
                raise kind(f"{results} (on {first.host})")
            yield from results

    def _start(self, place: Place, lives: int) -> None:
        there = NodeAffinitySchedulingStrategy(place.node_id, soft=False)
        remote: Any = ray.remote(Worker)
        placed = remote.options(
            num_cpus=place.cores, num_gpus=place.gpus, scheduling_strategy=there
        )
        worker = _Running(place, placed.remote(place.cores, bool(place.gpus), self._folder), lives)
        self._workers.add(worker)
        self._asked[worker.actor.ready.remote()] = worker, None

    def _advance(self, timeout: float) -> None:
        """Take in the answers that have come, waiting this long for the first, and deal."""
        if not self._workers:
            raise LapdataError(
                f"every worker of the Ray cluster was lost, the last one {self._last_loss}. "
                "What is finished is kept: run the command again"
            )
        self._deal()
        if not self._asked:
            return
        if ray.wait(list(self._asked), timeout=timeout)[0]:
            for answer in ray.wait(list(self._asked), num_returns=len(self._asked), timeout=0)[0]:
                self._receive(answer)
            self._deal()
        elif timeout and self._may_be_queued:
            self._may_be_queued = False
            _log.warning("warning: waiting for free CPUs or GPUs on the Ray cluster")

    def _deal(self) -> None:
        while self._free and self._waiting:
            worker, batch = self._free.popleft(), self._waiting.popleft()
            self._asked[worker.actor.run.remote(batch.request)] = worker, batch

    def _receive(self, asked: Any) -> None:
        worker, batch = self._asked.pop(asked)
        try:
            answer: Any = ray.get(asked)
        except RayTaskError:  # A fault in lapdata, with the worker's traceback.
            raise
        except RayError as error:
            if batch:
                self._waiting.appendleft(batch)
            if worker in self._workers:
                self._replace(worker, error)
            return
        self._may_be_queued = False
        if batch:
            batch.answer, batch.host, worker.lives = answer, worker.place.host, _LIVES
        if worker in self._workers:
            self._free += [worker] * (1 if batch else _DEALT_PER_WORKER)

    def _replace(self, worker: _Running, error: RayError) -> None:
        ray.kill(worker.actor)  # It may be only out of reach.
        self._workers.remove(worker)
        self._free = deque(other for other in self._free if other is not worker)
        self._last_loss = f"on {worker.place.host}: {error}"
        _log.warning("warning: lost a worker on %s; its work is done again", worker.place.host)
        if worker.lives > 1 and not isinstance(error, ActorUnschedulableError):
            self._start(worker.place, worker.lives - 1)
