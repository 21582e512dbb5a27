"""What callers of the API may pass."""

from collections.abc import Sequence


def one_or_many(texts: Sequence[str]) -> Sequence[str]:
    """A string is a sequence of strings too, and must not be taken letter by letter."""
    return [texts] if isinstance(texts, str) else texts
