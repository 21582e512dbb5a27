"""`browse`: frames, their truth and a run's errors in the FiftyOne App."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import batched, takewhile

from lapdata.domain.errors import InputError, Problem, UsageError
from lapdata.domain.examples import Example
from lapdata.domain.progress import Progress, no_progress
from lapdata.integrations.fiftyone.app import App, run_app
from lapdata.integrations.fiftyone.layout import Layout, Sample
from lapdata.store.store import DATABASE_FILE, Store
from lapdata.system.parallel import in_threads
from lapdata.workflows.learning.examples import examples_of
from lapdata.workflows.learning.runs import Run, find_run, list_runs
from lapdata.workflows.scoring.browse_frames import ShownFrame, shown_frames
from lapdata.workflows.scoring.browse_layout import Presentation
from lapdata.workflows.scoring.browse_maps import FOLDER, RunMaps, forget_maps
from lapdata.workflows.scoring.browse_relabel import Relabelled, take_relabel_tags

_BATCH = 500
_POLL_S = 1.0
# Time for predicting frames that get no score: before the App opens, and in each refresh.
_OPENING_S, _REFRESH_S = 30.0, 2.0


@dataclass(slots=True)
class Refreshed:
    """What one refresh did. `written` counts the samples that were added or changed."""

    predicted: int = 0
    written: int = 0
    removed: int = 0
    relabelled: list[Relabelled] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


@contextmanager
def browse(
    store: Store,
    *,
    run: str | None = None,
    model: bool = True,
    unlabelled: int = 500,
    port: int | None = None,
    device: str | None = None,
    progress: Progress = no_progress,
) -> Iterator[Browsing]:
    """Serve the App on loopback until the `with` block ends.

    It shows every frame with a revision and an even sample of `unlabelled` others, with the
    predictions of `run`: the latest by default, and none if there is none or `model` is off.
    """
    if unlabelled < 0:
        raise UsageError("--unlabelled must be 0 or more")
    if run is not None and not model:
        raise UsageError("give --run or --no-model, not both")
    wanted = model and (run is not None or any(known.finished for known in list_runs(store)))
    chosen = find_run(store, run) if wanted else None
    progress("Starting FiftyOne", 0, 1)
    with run_app(store.root / FOLDER, port) as app:
        yield Browsing(store, app, chosen, unlabelled, device, progress)


class Browsing:
    """An open App. It follows the workspace, and acts on tags, at each `refresh`."""

    def __init__(
        self,
        store: Store,
        app: App,
        run: Run | None,
        unlabelled: int,
        device: str | None,
        progress: Progress,
    ) -> None:
        self.url = app.url
        self.run = run.name if run else None
        self.notes: list[str] = []
        self.left_out = 0
        self._store, self._app, self._run, self._unlabelled = store, app, run, unlabelled
        self._maps = RunMaps(store, run, device, self.notes) if run else None
        self._stamp: tuple[int, int] | None = None
        self._layout: Layout | None = None
        self._shown: dict[str, ShownFrame] = {}
        self._waiting: dict[str, ShownFrame] = {}
        app.keys()  # Waits for FiftyOne to load.
        progress("Starting FiftyOne", 1, 1)
        self.opened = self._refresh(progress, opening=True)
        app.serve()  # Not before now: a frame that was held meanwhile must never show.

    @property
    def frames(self) -> int:
        return len(self._shown)

    @property
    def scored(self) -> int:
        return sum(frame.scored for frame in self._shown.values())

    @property
    def waiting(self) -> int:
        """How many frames are still to be predicted."""
        return len(self._waiting)

    def refresh(self) -> Refreshed:
        """Act on `relabel` tags, show what has changed, and predict for a moment if need be."""
        return self._refresh(no_progress, opening=False)

    def watch(self) -> Iterator[Refreshed]:
        """Refresh until Ctrl-C."""
        while True:
            try:
                time.sleep(0 if self._waiting else _POLL_S)
            except KeyboardInterrupt:
                yield Refreshed(relabelled=take_relabel_tags(self._store, self._app))
                return
            yield self.refresh()

    def _refresh(self, progress: Progress, *, opening: bool) -> Refreshed:
        result = Refreshed(relabelled=take_relabel_tags(self._store, self._app))
        status = (self._store.root / DATABASE_FILE).stat()
        stamp = (status.st_mtime_ns, status.st_size)
        stale = self._follow(result, progress) if stamp != self._stamp or result.relabelled else {}
        self._stamp = stamp
        stale |= self._predict(result, progress, opening)
        frames = list(stale.values())
        for start in range(0, len(frames), _BATCH):
            result.written += self._app.put(self._samples(frames[start : start + _BATCH], result))
            progress("Updating the App", min(start + _BATCH, len(frames)), len(frames))
        return result

    def _follow(self, result: Refreshed, progress: Progress) -> dict[str, ShownFrame]:
        """Read the workspace, take out what may no longer show, and give what has changed."""
        frames, self.left_out = shown_frames(self._store, self._run, self._unlabelled, progress)
        before, self._shown = self._shown, {frame.row.id: frame for frame in frames}
        predicted = self._maps.names_and_colours() if self._maps else {}
        self._presentation = Presentation(self._store, self._store.classes(), self.run, predicted)
        if (layout := self._presentation.layout()) != self._layout:
            self._app.arrange(layout)
            self._layout, before = layout, {}
        gone = sorted(set(before or self._app.keys()) - self._shown.keys())
        for some in batched(gone, _BATCH):
            for key in some:
                forget_maps(self._store, key)
            self._app.remove(some)
        result.removed = len(gone)

        changed = {key: frame for key, frame in self._shown.items() if before.get(key) != frame}
        candidates = (self._shown[key] for key in self._waiting | changed if key in self._shown)
        maps = self._maps
        waiting = [f for f in candidates if maps and f.exposure and not maps.has(f.row)]
        waiting.sort(key=lambda frame: (not frame.scored, not frame.labelled))
        self._waiting = {frame.row.id: frame for frame in waiting}
        return changed

    def _predict(
        self, result: Refreshed, progress: Progress, opening: bool
    ) -> dict[str, ShownFrame]:
        """Predict waiting frames for a while. The App opens with all its scores, however long."""
        if not (self._maps and self._waiting):
            return {}
        deadline = time.monotonic() + (_OPENING_S if opening else _REFRESH_S)
        queue = list(self._waiting.values())
        due = takewhile(lambda f: (opening and f.scored) or time.monotonic() < deadline, queue)
        done = {}
        rows = (self._waiting.pop(frame.row.id).row for frame in due)
        for outcome in self._maps.predict(rows, len(queue)):
            if isinstance(outcome, Problem):
                result.problems.append(outcome)
            else:
                done[outcome] = self._shown[outcome]
                progress("Predicting", len(done), len(queue))
        result.predicted = len(done)
        return done

    def _samples(self, frames: list[ShownFrame], result: Refreshed) -> list[Sample]:
        examples = examples_of(self._store, [frame.row for frame in frames if frame.labelled])
        truths: dict[str, Example] = {example.frame: example for example in examples}

        def sample(frame: ShownFrame) -> Sample:
            key, maps = frame.row.id, None
            if self._maps and frame.exposure and self._maps.has(frame.row):
                try:
                    maps = self._maps.maps(frame.row, truths.get(key))
                except InputError as error:
                    result.problems.append(Problem(f"frame {key}", str(error)))
            return self._presentation.sample(frame, truths.get(key), maps)

        return list(in_threads(sample, frames))
