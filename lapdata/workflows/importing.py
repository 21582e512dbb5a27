"""`import`: annotations made elsewhere, and packs that come back."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from sqlalchemy import select

from lapdata.domain.classes import label_key
from lapdata.domain.errors import InputError, Problem, UsageError, as_text
from lapdata.domain.patients import Placement
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import Channel, Person, State
from lapdata.domain.shapes import Annotation
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.readers import find_sources, read_source, recognise
from lapdata.geometry.rasterise import rasterise
from lapdata.store.reviews import find_person, read_annotations, review_of
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames, revisions
from lapdata.system.parallel import in_threads
from lapdata.workflows.answers import Outcome, receive
from lapdata.workflows.desk import Desk, Origin, open_desk
from lapdata.workflows.intake import Intake, require_text
from lapdata.workflows.links import Leak
from lapdata.workflows.packs import PACK_KEY, frame_in_name, read_answer
from lapdata.workflows.patients import PatientInfo
from lapdata.workflows.placing import Placer
from lapdata.workflows.stills import (
    Still,
    StillBatch,
    reposition,
    store_still,
    sync_frames,
)

_BATCH = 200
_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".gz", ".tgz")
_NO_PATIENT = "import never guesses patients; give --patients CSV or --patient-pattern REGEX"


@dataclass(frozen=True, slots=True)
class ImportResult:
    """Of the files: `taken` changed their frames, `known` had been imported before, and
    `unanswered` are those of a pack that hold no work or no verdict yet."""

    taken: int
    known: int
    unanswered: int
    frames_added: int
    patients: list[PatientInfo]
    leaks: list[Leak]
    notes: list[str]
    problems: list[Problem]


@dataclass(frozen=True, slots=True)
class _Read:
    """`frame` is set where the file is named after a frame of this workspace."""

    file: AnnotatedImage
    frame: str | None = None
    still: Still | None = None
    placement: Placement | None = None
    packed: bool = False


def import_annotations(
    store: Store,
    path: Path | str,
    *,
    format: str | None = None,
    patients: Path | str | None = None,
    patient_pattern: str | None = None,
    by: str | None = None,
    approved: bool = False,
    encoding: str | None = None,
    progress: Progress = no_progress,
) -> ImportResult:
    """Take in a file or folder of annotations, which then wait for review.

    `by` names their author, or whose pack it is. `approved` records reference data as imported
    and approved, with no review.
    """
    path = Path(path).resolve()
    if by is not None and approved:
        raise UsageError("give either --by or --approved: a person's work goes through review")
    if not path.exists():
        raise UsageError(f"{path}: there is no such file or folder")
    if path.is_file() and path.suffix.lower() in _ARCHIVES:
        raise UsageError(f"{path}: is an archive; unpack it, and import the folder")
    with store.reading() as connection:
        person = None if by is None else find_person(connection, by, or_left=True)
    format = format or recognise(path)
    sources = find_sources(path, format)
    encoding = encoding or store.settings.encoding
    placer = Placer(patients, patient_pattern, encoding, sources)
    root, classes = path if path.is_dir() else path.parent, store.classes()

    def read(source: Path) -> list[_Read | Problem]:
        files = read_source(source, format, classes, root, encoding)
        return [f if isinstance(f, Problem) else _locate(store, placer, root, f) for f in files]

    def read_all() -> Iterator[_Read | Problem]:
        for done, items in enumerate(in_threads(read, sources), 1):
            progress("Importing", done, len(sources))
            yield from items

    importer = _Importer(store, person, approved, classes.foreground_ids)
    items = read_all()
    while batch := list(islice(items, _BATCH)):
        importer.take(batch)
    importer.take_the_dark()
    intake, counts = importer.intake, importer.counts
    if not counts and any(problem.cause == _NO_PATIENT for problem in intake.problems):
        raise UsageError(_NO_PATIENT)
    with store.writing() as connection:
        described = intake.finish(connection)
    return ImportResult(
        counts[Outcome.ACCEPTED],
        counts[Outcome.KNOWN],
        counts[None],
        intake.frames_added,
        described,
        intake.leaks,
        [as_text(note) for note in intake.notes + placer.unused_rows()],
        intake.problems,
    )


def _locate(store: Store, placer: Placer, root: Path, file: AnnotatedImage) -> _Read | Problem:
    """Find a file's frame, or else its patient and its picture, which is stored."""
    slim = replace(file, image=None)
    if PACK_KEY in file.extra:
        return _Read(slim, packed=True)
    in_pack = frame_in_name(file.name)
    named = select(frames.c.id).where(frames.c.id == (in_pack or as_text(Path(file.name).stem)))
    with store.reading() as connection:
        frame = connection.scalar(named)
    if frame is not None:
        return _Read(slim, frame, packed=in_pack is not None)
    try:
        if not placer.given:
            raise InputError(_NO_PATIENT)
        picture = file.image if isinstance(file.image, Path) else file.source.with_name(file.name)
        placement = placer.place(root, picture, file.source)
        require_text(placement.patient, file.name)
        if file.image is None:
            raise InputError(f'its picture "{file.name}" was not found')
        if isinstance(file.image, Path):
            still = store_still(store.root, file.image, file.name)
        else:
            still = store_still(store.root, file.source, file.name, file.image)
        return _Read(slim, None, still, placement)
    except InputError as error:
        return Problem(file.title, str(error))


class _Importer:
    def __init__(
        self, store: Store, person: Person | None, approved: bool, looked_for: frozenset[int]
    ) -> None:
        self.intake = Intake()
        self.counts: Counter[Outcome | None] = Counter()
        self._store, self._approved = store, approved
        self._origin = Origin(Channel.IMPORT, person, looked_for)
        self._stills = StillBatch("import")
        self._tags = {label_key(tag): tag for tag in store.settings.tags}
        self._dark: list[_Read] = []
        self._moved_from: dict[int, set[int]] = defaultdict(set)

    def take(self, batch: Sequence[_Read | Problem]) -> None:
        self.intake.problems += [item for item in batch if isinstance(item, Problem)]
        reads = [item for item in batch if isinstance(item, _Read)]
        sync_frames(self._store.root, (read.still.image for read in reads if read.still))
        self._dark += [read for read in reads if read.still and not read.still.informative]
        self._take_each([read for read in reads if not read.still or read.still.informative])

    def take_the_dark(self) -> None:
        """Last, as only a patient's other pictures tell whether these were somebody else's."""
        for start in range(0, len(self._dark), _BATCH):
            self._take_each(self._dark[start : start + _BATCH])

    def _take_each(self, reads: Sequence[_Read]) -> None:
        with open_desk(self._store) as desk:
            for read in reads:
                with self.intake.attempt(desk.connection, read.file.title):
                    take = self._take_answer if read.packed else self._take_work
                    self.counts[take(desk, read)] += 1

    def _take_answer(self, desk: Desk, read: _Read) -> Outcome | None:
        answer = read_answer(desk, read.file, self._origin.person, self.intake.notes)
        if answer is None:
            return None
        receipt = receive(desk, answer)
        if receipt.doubt:
            cause = f"{receipt.doubt}; it is kept aside (see `lapdata review aside`)"
            self.intake.problems.append(Problem(read.file.title, cause))
        return receipt.outcome

    def _take_work(self, desk: Desk, read: _Read) -> Outcome:
        file, flags = read.file, {label_key(flag) for flag in read.file.flags}
        if file.rejected:
            raise InputError("is marked as rejected")
        tags = frozenset(self._tags[flag] for flag in flags & self._tags.keys())
        annotation = Annotation(file.shapes, tags, file.unusable)
        frame, is_new = self._frame_of(desk, read)
        if (file.width, file.height) != (frame.width, frame.height):
            raise InputError(
                f"is {file.width}×{file.height}, and its picture {frame.width}×{frame.height}"
            )
        if self._is_known(desk, frame, annotation):
            outcome = Outcome.KNOWN
        else:
            save = desk.import_approved if self._approved else desk.submit
            save(frame.id, annotation, self._origin)
            outcome = Outcome.ACCEPTED
        self.intake.frames_added += is_new
        self.intake.patient_ids.add(frame.patient_id)
        return outcome

    def _frame_of(self, desk: Desk, read: _Read) -> tuple[AnyRow, bool]:
        if read.frame is not None:
            if not self._stills.claim_id(read.frame):
                raise InputError(f"another file of this import is also for frame {read.frame}")
            return desk.frame(read.frame), False
        assert read.still is not None and read.placement is not None
        still, connection = read.still, desk.connection
        patient_id = self.intake.patient(connection, read.placement)
        known = self._stills.claim(connection, still, [patient_id])
        if known is None:
            # The same file under another patient is a corrected CSV.
            others = None if still.informative else self._moved_from[patient_id]
            known = self._stills.claim(connection, still, others, copies=False)
        if known is None:
            return desk.frame(self._stills.add(connection, still, patient_id, read.placement)), True
        self._moved_from[patient_id].add(known.patient_id)
        reposition(connection, known, read.placement)
        self.intake.correct(connection, known.id, known.patient_id, patient_id)
        return desk.frame(known.id), False

    def _is_known(self, desk: Desk, frame: AnyRow, annotation: Annotation) -> bool:
        """Whether this says nothing new. An old file must not undo what was done since."""
        if frame.revision_id is None:
            return False
        if self._approved and frame.state != State.APPROVED and not review_of(frame).worked_on:
            return False
        earlier = select(revisions.c.id).where(
            revisions.c.frame_id == frame.id, revisions.c.digest == annotation.digest()
        )
        if desk.connection.execute(earlier).first():
            return True
        latest = read_annotations(desk.connection, [frame.revision_id])[frame.revision_id]
        masks = [rasterise(one.shapes, frame.width, frame.height) for one in (latest, annotation)]
        return (
            annotation.tags <= latest.tags
            and annotation.unusable == latest.unusable
            and np.array_equal(masks[0], masks[1])
        )
