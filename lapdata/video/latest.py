"""Real time: a reader that never waits for its consumer, who gets only the newest frame."""

import math
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from lapdata.video.playing import Timed

_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Newest:
    """`number` counts all frames from 0. `due` is when a player would have shown it, on the
    monotonic clock. `earlier` are a few of those that were dropped before it."""

    number: int
    due: float
    frame: Timed
    earlier: list[Timed]


def newest_frames(
    frames: Iterator[Timed], stop: threading.Event, kept: int = 0, apart_s: float = 0
) -> Generator[Newest]:
    """Play `frames` by their times, until they end or `stop` is set.

    Up to `kept` dropped frames, at least `apart_s` apart, come with the next one.
    """
    changed, closed = threading.Condition(), threading.Event()
    waiting: deque[tuple[int, float, Timed]] = deque(maxlen=1)
    dropped: deque[Timed] = deque(maxlen=kept)

    def play() -> None:
        began = math.nan
        for number, frame in enumerate(frames):
            began = began if number else time.monotonic() - frame[0]
            due = began + frame[0]
            if closed.wait(due - time.monotonic()):
                return
            with changed:
                for _, _, old in waiting:
                    if not dropped or old[0] - dropped[-1][0] >= apart_s:
                        dropped.append(old)
                waiting.append((number, due, frame))
                changed.notify()

    with ThreadPoolExecutor(1) as pool:
        playing = pool.submit(play)
        try:
            while not stop.is_set():
                ended = playing.done()
                with changed:
                    if not changed.wait_for(lambda: waiting, 0 if ended else _POLL_SECONDS):
                        if ended:
                            return playing.result()
                        continue
                    newest = Newest(*waiting.pop(), list(dropped))
                    dropped.clear()
                yield newest
        finally:
            closed.set()
