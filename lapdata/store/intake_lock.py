"""Keeping `withdraw`, which deletes pictures that no row names, apart from what brings them in."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from lapdata.store.store import Store

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@contextmanager
def intake_lock(store: Store, *, alone: bool) -> Iterator[None]:
    from filelock import ReadWriteLock

    (folder := store.root / ".locks").mkdir(exist_ok=True)
    with (
        closing(ReadWriteLock(folder / "intake", is_singleton=False)) as lock,
        lock.write_lock() if alone else lock.read_lock(),
    ):
        yield


def brings_pictures(
    command: Callable[Concatenate[Store, _Arguments], _Result],
) -> Callable[Concatenate[Store, _Arguments], _Result]:
    """Any number of such commands can run side by side."""

    @wraps(command)
    def locked(store: Store, /, *args: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with intake_lock(store, alone=False):
            return command(store, *args, **options)

    return locked
