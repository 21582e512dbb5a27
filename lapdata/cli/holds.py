"""Saying so when a command's own screening has held frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lapdata.cli.console import count, warn

if TYPE_CHECKING:
    from lapdata.workflows.workspace import Workspace


@contextmanager
def telling_holds(workspace: Workspace) -> Iterator[Workspace]:
    from lapdata.store.gate import HELD_FLAG

    before = workspace.count_frames(flag=HELD_FLAG)
    yield workspace
    if (held := workspace.count_frames(flag=HELD_FLAG) - before) > 0:
        warn(f"The out-of-body screen held {count(held, 'frame')}; `lapdata qc held` shows why.")
