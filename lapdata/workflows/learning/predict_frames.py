"""Predictions for a workspace's frames. A run that sees clips gets their real neighbours."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

from lapdata.domain.errors import Problem
from lapdata.store.store import Store
from lapdata.system.executor import Executor, Once
from lapdata.system.parallel import in_threads
from lapdata.workflows.learning.clips import find_clips

if TYPE_CHECKING:
    from lapdata.models.predictor import Prediction, Predictor


_FRAMES_AT_ONCE = 16


class RunModel:
    """A finished run's facts, and its `predictor`, which loads where and when it is needed.

    `frames` is as for `Predictor.load`.
    """

    def __init__(self, folder: Path, device: str | None, frames: int) -> None:
        from lapdata.models.predictor import Predictor
        from lapdata.models.run_files import WEIGHTS, read_card

        self.card, self.files = read_card(folder), [folder / WEIGHTS]
        self.merge, self.spacing_s = self.card.merge, self.card.spacing_s
        self.clip_frames = self.card.recipe.network.clip_frames
        self.predictor = Once(Predictor.load, folder, device, frames)

    def predict[Key, Result](
        self,
        executor: Executor,
        finish: Callable[[Key, Prediction], Result],
        clips: Iterable[tuple[Key, Sequence[Path]]],
        problems: list[Problem] | None = None,
        batch: int = _FRAMES_AT_ONCE,
    ) -> Iterator[Result]:
        """As `Predictor.predict_files`. A prediction is large, so `finish` makes what is wanted
        of it before it travels."""
        work = partial(_finished, self.predictor, finish, problems is not None)
        for outcome in executor.run(work, clips, batch):
            if not isinstance(outcome, Problem):
                yield outcome
            elif problems is not None:
                problems.append(outcome)


def _finished[Key, Result](
    predictor: Once[Predictor],
    finish: Callable[[Key, Prediction], Result],
    goes_on: bool,
    clips: Iterable[tuple[Key, Sequence[Path]]],
) -> Iterator[Result | Problem]:
    problems: list[Problem] = []
    predictions = predictor().predict_files(clips, problems if goes_on else None)
    yield from in_threads(lambda predicted: finish(*predicted), predictions)
    yield from problems


def clip_files[Key](
    store: Store,
    model: RunModel | Predictor,
    frames: Iterable[tuple[Key, str, Path]],
    at_once: int = 4096,
) -> Iterator[tuple[Key, list[Path]]]:
    """For each (key, frame's id, picture), in order, the clip of which it is the centre.

    Neighbours are looked up for `at_once` frames at a time.
    """
    remaining, spacing_s = iter(frames), model.spacing_s
    if spacing_s is None:
        yield from ((key, [image]) for key, _, image in remaining)
    for some in batched(remaining, at_once):
        clips = find_clips(store, [frame for _, frame, _ in some], spacing_s, model.clip_frames)
        for key, frame, image in some:
            yield key, [one.image for one in clips.get(frame, ())] or [image]
