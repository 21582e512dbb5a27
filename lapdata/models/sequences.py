"""Cutting a stream of frames into clips, in memory that does not grow with its length."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, groupby

from lapdata.domain.arrays import Picture
from lapdata.domain.clips import LONGEST_STEP, clip_around, walk


@dataclass(frozen=True, slots=True)
class Pass:
    """A clip for the network. `outputs` maps frames' numbers in the stream to places in it."""

    pictures: list[Picture]
    outputs: dict[int, int]


class Window:
    """The latest frames of a video, of which a clip can still need any."""

    def __init__(self, spacing_s: float, frames: int) -> None:
        self._spacing_s, self._frames = spacing_s, frames
        self.times: list[float] = []
        self.pictures: list[Picture] = []

    def add(self, time_s: float, picture: Picture) -> None:
        self.times.append(time_s)
        self.pictures.append(picture)

    def forget_before(self, centre: int) -> int:
        """Drop what no clip around `centre`, or a later frame, can reach. Says how many frames."""
        reach_s = (self._frames // 2 + 0.01) * LONGEST_STEP * self._spacing_s
        old = bisect_left(self.times, self.times[centre] - reach_s)
        del self.times[:old], self.pictures[:old]
        return old

    def clip_around(self, centre: int) -> list[Picture]:
        places = clip_around(self.times, centre, self._spacing_s, self._frames)
        return [self.pictures[place] for place in places]


def passes(
    stream: Iterable[tuple[float, Picture]], spacing_s: float, frames: int, sliding: bool
) -> Iterator[Pass]:
    """Clips whose outputs cover each frame once. Where time does not rise, a new video begins."""
    latest, first = math.inf, 0

    def first_of_its_video(numbered: tuple[int, tuple[float, Picture]]) -> int:
        nonlocal latest, first
        number, (time_s, _) = numbered
        latest, first = time_s, first if time_s > latest else number
        return first

    for start, video in groupby(enumerate(stream), first_of_its_video):
        yield from _passes((frame for _, frame in video), start, spacing_s, frames, sliding)


def _passes(
    video: Iterator[tuple[float, Picture]], first: int, spacing_s: float, frames: int, sliding: bool
) -> Iterator[Pass]:
    window, covered = Window(spacing_s, frames), set[int]()
    times, steps = window.times, frames // 2 if sliding else frames - 1

    def read_until(time_s: float) -> None:
        while (not times or times[-1] < time_s) and (frame := next(video, None)):
            window.add(*frame)

    for number in count(first):
        if number - first == len(times):
            if not (frame := next(video, None)):
                return
            window.add(*frame)
        if number in covered:
            covered.remove(number)
            continue
        first += window.forget_before(number - first)
        places = [number - first]
        for _ in range(steps):
            read_until(times[places[-1]] + spacing_s)
            places += walk(times, places[-1], spacing_s, 1)
        if sliding:
            yield Pass(window.clip_around(places[0]), {number: frames // 2})
            continue
        spare = frames - len(places)
        outputs = {first + place: at for at, place in enumerate(places, spare // 2)}
        outputs = {its: at for its, at in outputs.items() if its not in covered}
        covered |= outputs.keys() - {number}
        places = places[:1] * (spare // 2) + places + places[-1:] * (spare - spare // 2)
        yield Pass([window.pictures[place] for place in places], outputs)
