"""Errors that a user can act on. Each message names the input and the fix."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

_MOST_LISTED = 15


class LapdataError(Exception):
    """The base of every error that is the user's to fix."""


class UsageError(LapdataError):
    """The call itself is wrong: an option, a name or a missing workspace."""


class InputError(LapdataError):
    """A file cannot be used as it is."""


class WeightsError(InputError):
    """Pretrained weights can be neither found nor fetched."""


class ReviewError(LapdataError):
    """The review protocol does not allow this action now."""


class SplitError(LapdataError):
    """The patients cannot be split as asked, or a result would leak."""


class RankLostError(LapdataError):
    """Another process of a training under torchrun has ended."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One item of a batch that did not go in, while the rest did."""

    source: str
    cause: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", as_text(self.source))
        object.__setattr__(self, "cause", as_text(self.cause))

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


def as_text(name: object) -> str:
    """A file's name, with escapes for any bytes in it that are not UTF-8."""
    return str(name).encode(errors="backslashreplace").decode()


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put a file, shape or line in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: a known one that is like it, or else a list."""
    by_lower, typed = {name.casefold(): name for name in known if name}, typed.casefold()
    holding = [name for name in by_lower if typed and typed in name]
    if like := holding if len(holding) == 1 else get_close_matches(typed, by_lower, n=1):
        return f'; did you mean "{by_lower[like[0]]}"?'
    shown = [f'"{name}"' for name in by_lower.values()][:_MOST_LISTED]
    rest = f" and {len(by_lower) - len(shown):,} more" * (len(by_lower) > len(shown))
    return f"; choose from {', '.join(shown)}{rest}" if shown else ""
