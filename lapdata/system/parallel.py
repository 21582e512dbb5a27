"""Run one function over many items on all cores, in order and in bounded memory."""

import atexit
import gc
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import chain, islice
from pathlib import Path

from lapdata.domain.errors import LapdataError

_QUEUED_PER_CORE = 4
_ITEMS_AHEAD = 4
_FREED_BLOCK = 30 * 2**20
# Each worker has one core. OpenBLAS would start a thread for every core, and they spin at first.
_WORKER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}

_own_cores: int | None = None


def keep_to_cores(count: int) -> None:
    """For a process that shares its machine with others of one command."""
    global _own_cores
    _own_cores = count


def core_count() -> int:
    """The cores that this process may use."""
    return _own_cores or os.process_cpu_count() or 1


@cache
def reuse_memory() -> None:
    """Once glibc has freed a block this large it keeps smaller ones for reuse, which spares the
    page faults of every frame-sized array."""
    bytes(_FREED_BLOCK)


def tune_own_process() -> None:
    """For the command and its workers, never for a program that imports lapdata."""
    gc.set_threshold(50_000)  # Collecting while libraries load takes a good part of the start.
    atexit.register(_leave_objects_whole)


def _leave_objects_whole() -> None:
    """Taking torch apart takes a second or two. Triton, which it loads, would report leaks."""
    gc.freeze()
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result]:
    """For work that spends its time in codecs or on the disk. Starts at once."""
    with ThreadPoolExecutor(core_count()) as pool:
        yield from _in_order(lambda item: pool.submit(function, item), items)


def ahead[Item](items: Iterator[Item]) -> Generator[Item]:
    """For a stream that cannot be split: make its next few items on another thread."""
    pool = ThreadPoolExecutor(1)
    try:
        queued = deque(pool.submit(list, islice(items, 1)) for _ in range(_ITEMS_AHEAD))
        while made := queued.popleft().result():
            queued.append(pool.submit(list, islice(items, 1)))
            yield made.pop()
    finally:
        pool.shutdown(cancel_futures=True)


def in_processes[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """For work that holds the interpreter. Give it items of some tens of milliseconds or more."""
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if len(first) < 2 or core_count() == 1:
        yield from map(function, chain(first, remaining))
        return
    # Unlike multiprocessing, loky neither forks threads nor runs the user's script again.
    from loky import get_reusable_executor

    pool = get_reusable_executor(
        core_count(), initializer=tune_own_process, env=_WORKER_ENVIRONMENT
    )
    heeded = callable(signal.getsignal(signal.SIGINT))

    def submit(item: Item) -> Future[Result]:
        # A worker that this starts takes the mask over, and so Ctrl-C cannot break its imports.
        _mask_ctrl_c(True)
        try:
            future: Future[Result] = pool.submit(_in_worker, Path.cwd(), heeded, function, item)
            return future
        finally:
            _mask_ctrl_c(False)

    try:
        yield from _in_order(submit, chain(first, remaining))
    except BrokenExecutor as error:
        raise LapdataError(
            "a worker process died, perhaps for want of memory; the same command goes on from here"
        ) from error


def _mask_ctrl_c(masked: bool) -> None:
    if os.name == "posix":
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # Starting it lifts the mask.
        signal.pthread_sigmask(signal.SIG_BLOCK if masked else signal.SIG_UNBLOCK, {signal.SIGINT})


def _in_worker[Item, Result](
    folder: Path, heeded: bool, function: Callable[[Item], Result], item: Item
) -> Result:
    """Ctrl-C stops the item in hand. At any other time it would make loky print a traceback."""
    os.chdir(folder)  # A worker may be left from a call that was made in another folder.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _mask_ctrl_c(False)
    try:
        if heeded:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        return function(item)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def _in_order[Item, Result](
    submit: Callable[[Item], Future[Result]], items: Iterable[Item]
) -> Iterator[Result]:
    queued: deque[Future[Result]] = deque()
    limit = _QUEUED_PER_CORE * core_count()
    try:
        for item in items:
            queued.append(submit(item))
            if len(queued) >= limit:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
    finally:
        # No worker may still be writing when the caller cleans up.
        wait([future for future in queued if not future.cancel()])
