"""`leaks`: auditing anybody's train, val and test folders. It needs no workspace."""

import hashlib
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import InputError, Problem, UsageError, as_text, naming
from lapdata.domain.patients import Side, name_key
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.segments import clock
from lapdata.formats.contact_sheet import encode_sheet, side_by_side, tile
from lapdata.formats.folders import visible_files
from lapdata.formats.images import IMAGE_SUFFIXES, read_reduced
from lapdata.formats.side_folders import is_label, side_of
from lapdata.splits.likeness import LEAST_SIDE, Likeness, as_vectors, likeness_of, look_of, view_of
from lapdata.splits.nearest import nearest_in_other_group
from lapdata.system.durable import write_whole
from lapdata.system.parallel import in_threads
from lapdata.video.probe import VIDEO_SUFFIXES
from lapdata.video.quality import miniature, picture_flags
from lapdata.video.sampling import SampleRequest, sample_videos
from lapdata.workflows.intake.placing import Placer

_LEAST_COSINE = 0.6
_PAIRS_SHOWN = 36
_KINDS = ("identical", "copy", "neighbour")


@dataclass(frozen=True, slots=True)
class Match:
    """`kind` is identical, copy or neighbour. The names are paths within the folder audited."""

    kind: str
    first: str
    first_side: Side
    second: str
    second_side: Side


@dataclass(frozen=True, slots=True)
class SharedPatient:
    patient: str
    centre: str
    files: dict[Side, int]


@dataclass(frozen=True, slots=True)
class Audit:
    """`files` were audited, by side. `patients` is None if nothing said whose they are."""

    files: dict[Side, int]
    patients: list[SharedPatient] | None
    matches: list[Match]
    sheet: Path | None
    notes: list[str]
    problems: list[Problem]

    @property
    def leaks(self) -> bool:
        return bool(self.patients or self.matches)


@dataclass(frozen=True, slots=True)
class _Picture:
    name: str
    side: Side
    file: Path
    sha256: str
    look: bytes

    def read(self) -> Picture:
        with naming(self.file):
            return read_reduced(self.file, LEAST_SIDE)


Pair = tuple[str, _Picture, _Picture]


def leaks(
    folder: Path | str,
    *,
    patients: Path | str | None = None,
    patient_pattern: str | None = None,
    encoding: str | None = None,
    sheet: Path | str | None = None,
    progress: Progress = no_progress,
) -> Audit:
    """Find patients, copies and neighbouring frames that are on two sides.

    `sheet` is where to draw the matches, if there are any. Nothing else is written.
    """
    root, notes, problems = Path(folder), list[str](), list[Problem]()
    if sheet is not None and Path(sheet).suffix.lower() not in (".jpg", ".jpeg"):
        raise UsageError("--sheet names a .jpg file")
    sides = _sides(root, notes)
    placer = Placer(patients, patient_pattern, encoding, sides)
    shared = _shared_patients(root, sides, placer, problems) if placer.given else None
    if shared is None:
        notes.append("Patients were not compared: give --patients or --patient-pattern.")
    with tempfile.TemporaryDirectory() as scratch:
        pictures = []
        for item in _pictures(root, sides, Path(scratch), progress):
            if isinstance(item, Problem):
                problems.append(item)
            elif item:
                pictures.append(item)
        pairs = _pairs(pictures, progress)
        drawn = Path(sheet) if pairs and sheet is not None else None
        if drawn:
            write_whole(drawn, _sheet(pairs))
    matches = [Match(kind, a.name, a.side, b.name, b.side) for kind, a, b in pairs]
    counts = Counter(sorted(sides.values(), key=list(Side).index))
    return Audit(dict(counts), shared, matches, drawn, notes, problems)


def _sides(root: Path, notes: list[str]) -> dict[Path, Side]:
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder")
    with naming(root):
        files = [
            f for f in visible_files(root) if f.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES
        ]
    footage = [file for file in files if not is_label(file.relative_to(root))]
    sides = {file: side for file in footage if (side := side_of(file.relative_to(root)))}
    if len(set(sides.values())) < 2:
        seen = ", ".join(sorted(set(sides.values()))) or "none"
        raise UsageError(
            f"{root} needs pictures or videos in at least two folders named for sides, such as "
            f"train/, val/ and test/; sides seen: {seen}"
        )
    if labels := len(files) - len(footage):
        notes.append(f"Files passed over because their paths name them as labels: {labels:,}.")
    if outside := [file for file in footage if file not in sides]:
        notes.append(f"Files in no side's folder: {len(outside):,}, such as {as_text(outside[0])}.")
    return sides


def _shared_patients(
    root: Path, sides: dict[Path, Side], placer: Placer, problems: list[Problem]
) -> list[SharedPatient]:
    found: dict[tuple[str, str], SharedPatient] = {}
    for file, side in sides.items():
        try:
            whose = placer.place(root, file)
        except InputError as error:
            problems.append(Problem(str(file), str(error)))
            continue
        new = SharedPatient(as_text(whose.patient), as_text(whose.centre), {})
        files = found.setdefault((name_key(whose.centre), name_key(whose.patient)), new).files
        files[side] = files.get(side, 0) + 1
    return [patient for _, patient in sorted(found.items()) if len(patient.files) > 1]


def _pictures(
    root: Path, sides: dict[Path, Side], scratch: Path, progress: Progress
) -> Iterator[_Picture | Problem | None]:
    """Stills, and one frame a second of videos. None for those that show nothing."""

    def still(file: Path) -> _Picture | Problem | None:
        try:
            content = file.read_bytes()
            small = miniature(read_reduced(content, LEAST_SIDE))
        except (InputError, OSError) as error:
            return Problem(str(file), str(error))
        if "blank" in picture_flags(small):
            return None
        name, digest = as_text(file.relative_to(root).as_posix()), hashlib.sha256(content)
        return _Picture(name, sides[file], file, digest.hexdigest(), look_of(small))

    stills = [file for file in sides if file.suffix.lower() in IMAGE_SUFFIXES]
    for done, picture in enumerate(in_threads(still, stills), 1):
        progress("Reading pictures", done, len(stills))
        yield picture
    videos = [file for file in sides if file.suffix.lower() in VIDEO_SUFFIXES]
    requests = [SampleRequest(v, scratch, str(n), 1, False, ()) for n, v in enumerate(videos)]
    for video, sampled in zip(videos, sample_videos(requests, progress), strict=True):
        if isinstance(sampled, Problem):
            yield sampled
            continue
        for frame in sampled.frames:
            if {"blank", "frozen"}.isdisjoint(frame.flags):
                name = f"{as_text(video.relative_to(root).as_posix())} at {clock(frame.time_s)}"
                file = scratch / f"{frame.id}.jpg"
                yield _Picture(name, sides[video], file, frame.sha256, frame.look)


def _pairs(pictures: Sequence[_Picture], progress: Progress) -> list[Pair]:
    """Each picture with the most alike one of another side, if they are the same footage."""
    sides = np.array([list(Side).index(picture.side) for picture in pictures])
    vectors = as_vectors(b"".join(picture.look for picture in pictures))
    partners, cosines = nearest_in_other_group(vectors, sides, np.arange(len(pictures)))
    twins: dict[str, dict[int, int]] = defaultdict(dict)
    for place, picture in enumerate(pictures):
        twins[picture.sha256].setdefault(sides[place], place)
    candidates = set()
    for place, picture in enumerate(pictures):
        others = [twin for side, twin in twins[picture.sha256].items() if side != sides[place]]
        for other in others or ([partners[place]] if cosines[place] >= _LEAST_COSINE else []):
            candidates.add(tuple(sorted((place, other), key=sides.__getitem__)))

    def compared(pair: tuple[int, ...]) -> Pair | None:
        first, second = (pictures[place] for place in pair)
        if first.sha256 == second.sha256:
            return "identical", first, second
        likeness = likeness_of(view_of(first.read()), view_of(second.read()))
        kind = "copy" if likeness is Likeness.COPY else "neighbour"
        return None if likeness is Likeness.NONE else (kind, first, second)

    pairs = []
    for done, pair in enumerate(in_threads(compared, sorted(candidates)), 1):
        progress("Comparing pictures", done, len(candidates))
        pairs += [pair] if pair else []
    return sorted(pairs, key=lambda pair: _KINDS.index(pair[0]))


def _sheet(pairs: Sequence[Pair]) -> bytes:
    spread = pairs[:: -(-len(pairs) // _PAIRS_SHOWN)]
    return encode_sheet(
        [
            side_by_side(*(tile(one.read(), f"{one.side}: {kind}", one.name) for one in both))
            for kind, *both in spread
        ]
    )
