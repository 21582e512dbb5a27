"""What callers of the API may pass."""

from collections.abc import Sequence
from pathlib import Path


def one_or_many[Item: (str, Path | str)](given: Item | Sequence[Item]) -> Sequence[Item]:
    """A string is a sequence of strings too, and must not be taken letter by letter."""
    return [given] if isinstance(given, Path | str) else given
