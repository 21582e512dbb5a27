"""How long work reports where it is."""

from collections.abc import Callable

Progress = Callable[[str, float, float], None]
"""Called with what is being done, how much of it is done, and the total."""


def no_progress(activity: str, done: float, total: float) -> None:
    """The default: report to nobody."""
