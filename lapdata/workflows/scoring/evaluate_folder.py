"""Another tool's masks, and the export that says what their values mean."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from sqlalchemy import select

from lapdata.domain.classes import BACKGROUND, IGNORE, ClassSet, LabelClass
from lapdata.domain.errors import InputError, Problem, UsageError, naming
from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.formats.masks import read_mask
from lapdata.store.store import Store
from lapdata.store.tables import frames, release_revisions, releases, revisions
from lapdata.system.executor import LOCAL, Executor
from lapdata.system.parallel import in_threads
from lapdata.workflows.publishing.export_folder import release_in
from lapdata.workflows.scoring.judging import JUDGED_AT_ONCE, Judge, Judged
from lapdata.workflows.scoring.mask_folders import check_ids, check_size_is, find_masks, only_mask


@dataclass(frozen=True, slots=True)
class _Export:
    """`kept` are its classes' ids after its merge, with the background."""

    release: str
    merge: Merge
    kept: frozenset[int]
    frames: frozenset[str]
    split: bool


class MaskFolder:
    """`strays` are the files that are named after no frame."""

    def __init__(self, store: Store, folder: Path, export: Path | str | None) -> None:
        self._folder, self._classes = folder, store.classes()
        self._files: dict[str, list[Path]] = defaultdict(list)
        for paths in find_masks(folder).values():
            self._files[paths[0].stem] += paths
        with store.reading() as connection:
            unknown = self._files.keys() - set(connection.scalars(select(frames.c.id)))
        if len(unknown) == len(self._files):
            raise UsageError(
                f"no mask in {folder} is named after a frame; give each the name of its picture "
                "in the export"
            )
        self.strays = [
            Problem(str(self._files[stem][0]), "is named after no frame")
            for stem in sorted(unknown)
        ]
        self._exports = _read_exports(store, self._classes)
        self._named = None
        if export is not None:
            in_folder = release_in(store, Path(export))
            release = in_folder.id if in_folder else str(export)
            self._named = next((one for one in self._exports if one.release == release), None)
            if self._named is None:
                raise UsageError(f"--export: {export} is no export of this workspace, nor its id")

    @property
    def files(self) -> list[Path]:
        return [file for files in self._files.values() for file in files]

    def as_exported(
        self, judge: Judge, examples: Sequence[Example], notes: list[str]
    ) -> tuple[Judge, list[Example]]:
        """A judge that keeps to the export's classes, and the frames that should have a mask."""
        given = self._files.keys() & {example.frame for example in examples}
        if not given:
            raise UsageError(
                f"no mask in {self._folder} is of a frame that is scored in {examples[0].split}; "
                "give the --split that they were predicted for"
            )
        if not all(export.split for export in self._exports):
            notes.append(
                "An export had no split: a model that was fitted on it knows these patients."
            )
        fitting = [self._named] if self._named else self._holding_most_of(given)
        if not fitting:
            return judge, list(examples)
        judges = {e.release: judge.keeping_to(e.merge, e.kept, self._classes) for e in fitting}
        described = {key: ", ".join(one.names.values()) for key, one in judges.items()}
        if len({(one.merge.groups, tuple(one.names)) for one in judges.values()}) > 1:
            raise UsageError(
                "exports with different classes hold these frames; give the folder or id of the "
                "one that the masks are for:"
                + "".join(f"\n  --export {key}  ({names})" for key, names in described.items())
            )
        latest = fitting[-1].release
        if judges[latest].names != judge.names:
            notes.append(f"Scored on the classes of export {latest}: {described[latest]}.")
        expected = given.union(*(export.frames for export in fitting))
        exported = [example for example in examples if example.frame in expected]
        if later := len(examples) - len(exported):
            notes.append(f"Frames left out because the export does not hold them: {later}.")
        return judges[latest], exported

    def _holding_most_of(self, given: set[str]) -> list[_Export]:
        most = max((len(export.frames & given) for export in self._exports), default=0)
        return [export for export in self._exports if most and len(export.frames & given) == most]

    def judged(
        self,
        judge: Judge,
        examples: Sequence[Example],
        notes: list[str],
        executor: Executor = LOCAL,
    ) -> Iterator[Judged | Problem]:
        # Such a value would pass for background, as when a tool numbers the classes afresh.
        foreign = [item for item in self._classes.foreground if item.id not in judge.knows]
        work = partial(in_threads, partial(_judged, judge, foreign, self._folder))
        given = ((example, self._files.get(example.frame, [])) for example in examples)
        abstaining, finds_a_class = 0, False
        for outcome in executor.run(work, given, JUDGED_AT_ONCE):
            if isinstance(outcome, Judged):
                predicted = outcome.predicted
                abstaining += bool(((predicted == IGNORE) & (outcome.truth != IGNORE)).any())
                finds_a_class = finds_a_class or not np.isin(predicted, (BACKGROUND, IGNORE)).all()
            yield outcome
        if abstaining and not finds_a_class:
            raise InputError(
                f"the masks in {self._folder} hold only 0 and {IGNORE}, which means ignore; "
                "save each class as its id in the export"
            )
        if abstaining:
            notes.append(f"Predictions with {IGNORE}, which counts as background: {abstaining}.")


def _judged(
    judge: Judge, foreign: list[LabelClass], folder: Path, given: tuple[Example, list[Path]]
) -> Judged | Problem:
    example, files = given
    try:
        file = only_mask(files, folder)
        with naming(file):
            predicted = read_mask(file)
            check_ids(predicted, judge.class_count)
            check_size_is(predicted, example.width, example.height)
            if item := next((c for c in foreign if (predicted == c.id).any()), None):
                raise InputError(f"holds {item.id} ({item.name}), which the export lacks")
    except InputError as error:
        return Problem(f"frame {example.frame}", str(error))
    return judge.mask(example, predicted)


def _read_exports(store: Store, classes: ClassSet) -> list[_Export]:
    """Every release, the oldest first."""
    held = select(revisions.c.frame_id).join_from(release_revisions, revisions)
    recorded = select(*releases.c["id", "options"]).order_by(releases.c.created_at)
    with store.reading() as connection:
        return [
            _Export(
                release,
                Merge(options["groups"], classes),
                frozenset(item["id"] for item in options["classes"]),
                frozenset(
                    connection.scalars(held.where(release_revisions.c.release_id == release))
                ),
                options["split"] != "none",
            )
            for release, options in connection.execute(recorded).all()
        ]
