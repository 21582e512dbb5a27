"""`import`: annotations made elsewhere, and packs that come back."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain
from pathlib import Path

from sqlalchemy import select

from lapdata.domain.classes import label_key
from lapdata.domain.errors import InputError, Problem, UsageError, as_text
from lapdata.domain.patients import Placement
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import Channel, State
from lapdata.domain.shapes import Annotation
from lapdata.formats.annotated import AnnotatedImage, Reading
from lapdata.formats.label_table import Mappings, read_label_map
from lapdata.formats.own_export import own_export
from lapdata.formats.picture_files import NOT_FOUND
from lapdata.formats.readers import (
    FORMATS,
    find_sources,
    finish_reading,
    folder_of,
    list_readings,
    recognise,
)
from lapdata.store.intake_lock import brings_pictures
from lapdata.store.reviews import find_person, review_of
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames
from lapdata.store.withdrawn import Withdrawn
from lapdata.system.durable import sync_names
from lapdata.system.parallel import in_threads
from lapdata.workflows.intake.import_versions import Version, versions_of
from lapdata.workflows.intake.intake import Intake, require_text
from lapdata.workflows.intake.patients import PatientInfo
from lapdata.workflows.intake.placing import Placer
from lapdata.workflows.intake.stills import (
    Still,
    StillBatch,
    reposition,
    store_still,
)
from lapdata.workflows.review.answers import Outcome, receive
from lapdata.workflows.review.desk import Desk, Origin, open_desk
from lapdata.workflows.review.packs import PACK_KEY, NoAnswer, frame_in_name, read_answer
from lapdata.workflows.splits.links import Leak

_BATCH = 200
_FRAME_ID = re.compile(r"[0-9a-f]{16}")
_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".gz", ".tgz")
_OUTDATED = "outdated"
_NO_PATIENT = "import never guesses patients; give --patients CSV or --patient-pattern REGEX"


@dataclass(frozen=True, slots=True)
class ImportResult:
    """Of the files: `taken` changed their frames, `known` say what those say already, `outdated`
    are earlier versions, and `unanswered` are those of a pack that hold no work or verdict yet."""

    taken: int
    known: int
    outdated: int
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


@brings_pictures
def import_annotations(
    store: Store,
    path: Path | str,
    *,
    format: str | None = None,
    mapping: Mappings = (),
    patients: Path | str | None = None,
    patient_pattern: str | None = None,
    by: str | None = None,
    approved: bool = False,
    revert: bool = False,
    encoding: str | None = None,
    progress: Progress = no_progress,
) -> ImportResult:
    """Take in a file or folder of annotations, which then wait for review.

    `by` names their author, or whose pack it is. `approved` records reference data as imported
    and approved, with no review. `mapping` puts other labels onto the classes. A file that holds
    an earlier version of its frame is only taken with `revert`.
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
    root, labels = folder_of(path), read_label_map(mapping, store.classes(), encoding)
    export = own_export(root)
    listed = (list_readings(source, format, labels, root, encoding) for source in sources)
    readings = list(_each_picture_once(chain.from_iterable(listed)))
    paths = (reading.path for reading in readings if isinstance(reading, Reading))
    placer = Placer(patients, patient_pattern, encoding, paths)
    withdrawn = Withdrawn(store)

    def read(reading: Reading | Problem) -> _Read | Problem:
        if isinstance(file := finish_reading(reading), Problem):
            return file
        file = export.describe(file, labels) if export else file
        return _locate(store, placer, withdrawn, root, file)

    def read_all() -> Iterator[_Read | Problem]:
        for done, item in enumerate(in_threads(read, readings), 1):
            progress("Importing", done, len(readings))
            yield item

    importer = _Importer(
        store, Origin(Channel.IMPORT, person, labels.foreground_ids), approved, revert
    )
    items = _join_repeats(read_all()) if FORMATS[format].repeats else read_all()
    for batch in batched(items, _BATCH):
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
        counts[_OUTDATED],
        counts[NoAnswer.NOT_YET],
        intake.frames_added,
        described,
        intake.leaks,
        [as_text(note) for note in intake.notes + placer.unused_rows()],
        intake.problems,
    )


def _each_picture_once(readings: Iterable[Reading | Problem]) -> Iterator[Reading | Problem]:
    firsts: dict[Path, Reading] = {}
    for one in readings:
        if isinstance(one, Reading) and (first := firsts.setdefault(one.path, one)) is not one:
            cause = f"{one.path.name}: {first.source} has already annotated this picture"
            yield Problem(str(one.source), cause)
        else:
            yield one


def _locate(
    store: Store, placer: Placer, withdrawn: Withdrawn, root: Path, file: AnnotatedImage
) -> _Read | Problem:
    """Find a file's frame, or else its patient and its picture, which is stored."""
    slim = replace(file, image=None)
    if PACK_KEY in file.extra and not withdrawn.named_in(file.name):
        return _Read(slim, packed=True)
    in_pack = frame_in_name(file.name)
    if _FRAME_ID.fullmatch(frame := in_pack or Path(file.name).stem):
        with store.reading() as connection:
            if connection.scalar(select(frames.c.id).where(frames.c.id == frame)):
                return _Read(slim, frame, packed=in_pack is not None)
    try:
        withdrawn.refuse_footage(file.name)
        if file.image is None and (placer.given or file.placement):
            raise InputError(f'its picture "{file.name}" {NOT_FOUND}')
        placement = _place(placer, root, file)
        require_text(placement.patient, file.name)
        withdrawn.refuse_patient(placement)
        if isinstance(file.image, Path):
            still = store_still(store.root, file.image, file.name, None, withdrawn)
        else:
            still = store_still(store.root, file.source, file.name, file.image, withdrawn)
        return _Read(slim, None, still, placement)
    except InputError as error:
        return Problem(file.title, str(error))


def _place(placer: Placer, root: Path, file: AnnotatedImage) -> Placement:
    """The user's word on the patient goes before the layout's."""
    if not placer.given:
        if file.placement is None:
            raise InputError(_NO_PATIENT)
        return file.placement
    picture = file.image if isinstance(file.image, Path) else file.source.parent / file.name
    given = placer.place(root, picture, file.source)
    if file.placement is None or given.sequence or given.time_s is not None:
        return given
    return replace(given, sequence=file.placement.sequence, time_s=file.placement.time_s)


def _join_repeats(items: Iterable[_Read | Problem]) -> Iterator[_Read | Problem]:
    """Make one of a patient's files that show the same picture. They come a patient at a time."""
    whose = None
    pictures: dict[tuple[str, str], list[_Read]] = defaultdict(list)
    for item in items:
        if isinstance(item, Problem) or item.still is None or item.placement is None:
            yield item
            continue
        if item.file.placement != whose:
            yield from map(_joined, pictures.values())
            pictures.clear()
            whose = item.file.placement
        pictures[item.placement.patient, item.still.sha256].append(item)
    yield from map(_joined, pictures.values())


def _joined(reads: list[_Read]) -> _Read:
    """Of two files that speak of one class, the one that speaks of more classes wins."""
    first, *rest = sorted((read.file for read in reads), key=lambda f: len(f.looked_for or ()))
    version, size = Version(Annotation(first.shapes), first.looked_for), (first.width, first.height)
    for file in rest:
        version = Version(Annotation(file.shapes), file.looked_for).over(version, size)
    file = replace(reads[0].file, shapes=version.annotation.shapes, looked_for=version.looked_for)
    return replace(reads[0], file=file)


class _Importer:
    def __init__(self, store: Store, origin: Origin, approved: bool, revert: bool) -> None:
        self.intake = Intake()
        self.counts: Counter[str] = Counter()
        self._store, self._origin = store, origin
        self._approved, self._revert = approved, revert
        self._stills = StillBatch("import")
        self._tags = {label_key(tag): tag for tag in store.settings.tags}
        self._dark: list[_Read] = []
        self._moved_from: dict[int, set[int]] = defaultdict(set)

    def take(self, batch: Sequence[_Read | Problem]) -> None:
        self.intake.problems += [item for item in batch if isinstance(item, Problem)]
        reads = [item for item in batch if isinstance(item, _Read)]
        sync_names(self._store.root, (read.still.image for read in reads if read.still))
        self._dark += [read for read in reads if read.still and not read.still.informative]
        self._take_each([read for read in reads if not read.still or read.still.informative])

    def take_the_dark(self) -> None:
        """Last, as only a patient's other pictures tell whether these were somebody else's."""
        for batch in batched(self._dark, _BATCH):
            self._take_each(batch)

    def _take_each(self, reads: Sequence[_Read]) -> None:
        with open_desk(self._store) as desk:
            for read in reads:
                with self.intake.attempt(desk.connection, read.file.title):
                    take = self._take_answer if read.packed else self._take_work
                    self.counts[take(desk, read)] += 1

    def _take_answer(self, desk: Desk, read: _Read) -> Outcome | NoAnswer:
        answer = read_answer(desk, read.file, self._origin.person, self.intake.notes)
        if isinstance(answer, NoAnswer):
            return answer
        receipt = receive(desk, answer)
        if receipt.doubt:
            cause = f"{receipt.doubt}; it is kept aside (see `lapdata review aside`)"
            self.intake.problems.append(Problem(read.file.title, cause))
        return receipt.outcome

    def _take_work(self, desk: Desk, read: _Read) -> Outcome | str:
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
        outcome = self._save(desk, frame, Version(annotation, file.looked_for))
        if outcome == _OUTDATED:
            self.intake.notes.append(
                f"{file.title}: is an earlier version of frame {frame.id}, which has changed "
                "since and stays as it is; --revert takes it"
            )
        self.intake.notes += [f"{file.title}: {warning}" for warning in file.warnings]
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

    def _save(self, desk: Desk, frame: AnyRow, new: Version) -> Outcome | str:
        """Unless it says nothing new. Running an old import again must undo nothing."""
        size, awaits_approval = (frame.width, frame.height), frame.state != State.APPROVED
        if versions := versions_of(desk.connection, frame):
            latest, *earlier = versions
            if new.repeats(latest, size):
                if not (self._approved and awaits_approval) or review_of(frame).worked_on:
                    return Outcome.KNOWN
            elif not self._revert and any(new.repeats(old, size) for old in earlier):
                return _OUTDATED
            if self._approved and awaits_approval and new.leaves_out(latest):
                raise InputError(
                    f"frame {frame.id} has other classes that wait for review, "
                    "and --approved would approve those too"
                )
            new = new.after(latest, size, desk.classes, revert=self._revert)
        origin = self._origin
        if new.looked_for is not None:
            origin = replace(origin, looked_for=new.looked_for)
        (desk.import_approved if self._approved else desk.submit)(frame.id, new.annotation, origin)
        return Outcome.ACCEPTED
