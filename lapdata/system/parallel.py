"""Run one function over many items on all cores, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_QUEUED_PER_CORE = 4
_ITEMS_AHEAD = 4

_own_cores: int | None = None


def keep_to_cores(count: int) -> None:
    """For a process that shares its machine with others of one command."""
    global _own_cores
    _own_cores = count


def core_count() -> int:
    """The cores that this process may use."""
    if _own_cores is not None:
        return _own_cores
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """For work that spends its time in codecs or on the disk. Starts at once."""
    with ThreadPoolExecutor(core_count()) as pool:
        yield from _in_order(pool, function, items)


def ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """For a stream that cannot be split: make its next few items on another thread."""
    pool = ThreadPoolExecutor(1)
    try:
        queued = deque(pool.submit(list, islice(items, 1)) for _ in range(_ITEMS_AHEAD))
        while made := queued.popleft().result():
            queued.append(pool.submit(list, islice(items, 1)))
            yield made.pop()
    finally:
        pool.shutdown(cancel_futures=True)


def in_processes(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """For work that holds the interpreter. Give it items of some tens of milliseconds or more."""
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if len(first) < 2 or core_count() == 1:
        yield from map(function, chain(first, remaining))
        return
    # Unlike multiprocessing, loky neither forks threads nor runs the user's script again.
    from loky import get_reusable_executor

    here = partial(_in_folder, Path.cwd(), function)
    yield from _in_order(get_reusable_executor(core_count()), here, chain(first, remaining))


def _in_folder(folder: Path, function: Callable[[Item], Result], item: Item) -> Result:
    os.chdir(folder)  # A worker may be left from a call that was made in another folder.
    return function(item)


def _in_order(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    queued: deque[Future[Result]] = deque()
    limit = _QUEUED_PER_CORE * core_count()
    try:
        for item in items:
            queued.append(pool.submit(function, item))
            if len(queued) >= limit:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
    finally:
        # No worker may still be writing when the caller cleans up.
        wait([future for future in queued if not future.cancel()])
