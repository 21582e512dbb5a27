"""Where the heavy work for each video or frame runs: on this machine, or on a cluster's."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache

from lapdata.system.parallel import core_count


class Executor:
    """This machine. `integrations.ray_pool.Pool` is the other executor."""

    @property
    def cores(self) -> int:
        return core_count()

    def run[Item, Result](
        self, work: Callable[[Iterable[Item]], Iterable[Result]], items: Iterable[Item], batch: int
    ) -> Iterator[Result]:
        """What `work` makes of the items, in order and in bounded memory.

        `work` uses the cores of the machine that it is on, as `partial(in_threads, function)`
        does. Here it gets all items as one stream. A cluster gives each worker `batch` at a time,
        and a dead worker's to another. So `work` must be picklable and safe to repeat, takes its
        model from a `Once`, and knows no database.
        """
        return iter(work(items))


LOCAL = Executor()


class Once[Model]:
    """Calling it gives `load(*arguments)`, which each process does only once. It travels as that
    call, never as its result."""

    def __init__(self, load: Callable[..., Model], *arguments: Hashable) -> None:
        self._load, self._arguments = load, arguments
        self._model: Model | None = None

    def __call__(self) -> Model:
        if self._model is None:
            self._model = self._load(*self._arguments)
        return self._model

    def __reduce__(self) -> tuple[object, ...]:
        return _arrived, (self._load, *self._arguments)


@cache
def _arrived(load: Callable[..., object], *arguments: Hashable) -> Once[object]:
    """A worker ends with its command, so nothing here can go stale."""
    return Once(load, *arguments)
