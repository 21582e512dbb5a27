"""Predictions for a workspace's frames. A run that sees clips gets their real neighbours."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from lapdata.domain.errors import Problem
from lapdata.store.store import Store
from lapdata.workflows.clips import find_clips

if TYPE_CHECKING:
    from lapdata.models.predictor import Prediction, Predictor

Key = TypeVar("Key")


def predict_frames(
    store: Store,
    predictor: "Predictor",
    frames: Iterable[tuple[Key, str, Path]],
    problems: list[Problem] | None = None,
    at_once: int = 4096,
) -> Iterator[tuple[Key, "Prediction"]]:
    """For each (key, frame's id, picture), in order, from the clip of which it is the centre.

    Neighbours are looked up for `at_once` frames at a time. An unreadable picture is added to
    `problems`, and without that list it is an error.
    """
    if predictor.spacing_s is None:
        return predictor.predict_files(((key, [image]) for key, _, image in frames), problems)
    remaining = iter(frames)

    def with_neighbours() -> Iterator[tuple[Key, list[Path]]]:
        while some := list(islice(remaining, at_once)):
            ids = [frame for _, frame, _ in some]
            clips = find_clips(store, ids, predictor.spacing_s, predictor.clip_frames)
            for key, frame, image in some:
                yield key, [one.image for one in clips.get(frame, ())] or [image]

    return predictor.predict_files(with_neighbours(), problems)
