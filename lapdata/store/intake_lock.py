"""Keeping `withdraw`, which deletes pictures that no row names, apart from what brings them in."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import wraps
from typing import Concatenate

from lapdata.store.store import Store


@contextmanager
def intake_lock(store: Store, *, alone: bool) -> Iterator[None]:
    from filelock import ReadWriteLock

    (folder := store.root / ".locks").mkdir(exist_ok=True)
    with (
        closing(ReadWriteLock(folder / "intake", is_singleton=False)) as lock,
        lock.write_lock() if alone else lock.read_lock(),
    ):
        yield


def brings_pictures[**Arguments, Result](
    command: Callable[Concatenate[Store, Arguments], Result],
) -> Callable[Concatenate[Store, Arguments], Result]:
    """Any number of such commands can run side by side."""

    @wraps(command)
    def locked(store: Store, /, *args: Arguments.args, **options: Arguments.kwargs) -> Result:
        with intake_lock(store, alone=False):
            return command(store, *args, **options)

    return locked
