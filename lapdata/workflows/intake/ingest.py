"""`ingest`: videos and stills become frames of patients."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lapdata.domain.arguments import one_or_many
from lapdata.domain.errors import InputError, Problem, UsageError, as_text
from lapdata.domain.patients import Placement
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.folders import walk
from lapdata.formats.images import IMAGE_SUFFIXES
from lapdata.store.intake_lock import brings_pictures
from lapdata.store.pages import SHEETS
from lapdata.store.store import Store
from lapdata.store.withdrawn import Withdrawn
from lapdata.video.probe import VIDEO_SUFFIXES
from lapdata.workflows.executors import open_executor
from lapdata.workflows.intake.ingest_stills import ingest_stills
from lapdata.workflows.intake.ingest_videos import VideoBatch
from lapdata.workflows.intake.intake import Intake, SourceFile, require_text
from lapdata.workflows.intake.patients import PatientInfo
from lapdata.workflows.intake.placing import Placer
from lapdata.workflows.intake.stills import require_room
from lapdata.workflows.publishing.export_folder import release_in
from lapdata.workflows.review.packs import is_pack
from lapdata.workflows.splits.links import Leak

Paths = Path | str | Sequence[Path | str]

# What lapdata writes into a workspace. As a frame, a sheet would show patients under another's id.
_OWN = (
    *("frames", "masks", "cache", "runs", "packs", "exports", "label-studio", "fiftyone"),
    *("simulation", *SHEETS),
)


@dataclass(frozen=True, slots=True)
class IngestResult:
    """`patients` says who was taken to be whom, and `notes` what was passed over."""

    frames_added: int
    files_known: int
    patients: list[PatientInfo]
    leaks: list[Leak]
    notes: list[str]
    problems: list[Problem]


@brings_pictures
def ingest(
    store: Store,
    paths: Paths,
    *,
    fps: float = 1.0,
    exact: bool = False,
    patients: Path | str | None = None,
    patient_pattern: str | None = None,
    encoding: str | None = None,
    ray: str | None = None,
    progress: Progress = no_progress,
) -> IngestResult:
    """Sample videos and take in stills. Files that are already known add nothing.

    Without `patients` or `patient_pattern`, a sub-folder is a patient, a loose video is one, and
    a folder's loose stills are one together. `ray` is the address of a cluster to work on.
    """
    if not (fps > 0 and math.isfinite(fps)):
        raise UsageError("--fps must be more than 0")
    intake = Intake()
    listed = [Path(path) for path in one_or_many(paths)]
    roots = dict(found for path in listed for found in _find(store, path, intake))
    if parent := _expanded_parent(listed):
        roots = {file: parent if root.parent == parent else root for file, root in roots.items()}
    placer = Placer(patients, patient_pattern, encoding or store.settings.encoding, roots)
    videos: list[SourceFile] = []
    stills: list[SourceFile] = []
    withdrawn = Withdrawn(store)
    for file, root in roots.items():
        try:
            placement = placer.place(root, file) if placer.given else _guess(root, file)
            require_text(placement.patient, file.name if _is_still(file) else file.resolve())
            withdrawn.refuse_patient(placement)
            (stills if _is_still(file) else videos).append(SourceFile(file, placement))
        except InputError as error:
            intake.problems.append(Problem(str(file), str(error)))
    intake.notes += placer.unused_rows()
    loose = Counter(v.path.parent for v in videos if roots[v.path] == v.path.parent)
    if not placer.given and len(set(roots.values())) > 1:
        intake.notes += [
            f"{folder}: its {number} videos are taken as {number} patients; if they are one, "
            "join them with `lapdata patients move`"
            for folder, number in loose.items()
            if number > 1
        ]

    sources = [source.path for source in (*videos, *stills)]
    with open_executor(ray, files=sources, workspace=store.root) as executor:
        batch = VideoBatch(store, intake, fps, exact, executor)
        needed = batch.plan(videos, progress) + sum(still.path.stat().st_size for still in stills)
        require_room(store.root, needed)
        batch.sample(progress)
        ingest_stills(store, intake, stills, progress, executor)
    with store.writing() as connection:
        described = intake.finish(connection)
    intake.notes += () if placer.given else _namesakes(described)
    return IngestResult(
        intake.frames_added,
        intake.files_known,
        described,
        intake.leaks,
        [as_text(note) for note in intake.notes],
        intake.problems,
    )


def _namesakes(patients: Sequence[PatientInfo]) -> Iterator[str]:
    """Recorders start again at VID001 for each operation, so such a name is nobody's."""
    for patient in patients:
        named = Counter(name for name in patient.videos if Path(name).stem == patient.name)
        yield from (
            f"{number} different videos are named {name}, and are taken as one patient; if they "
            "are several, ingest them all again with --patients or --patient-pattern"
            for name, number in named.items()
            if number > 1
        )


def _is_still(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def _expanded_parent(listed: list[Path]) -> Path | None:
    """The folder whose sub-folders these all are, as when a shell expands `videos/*`."""
    folders = {path.absolute() for path in listed if path.is_dir()}
    if len(folders) < 2:
        return None
    parent = min(folders).parent
    inside = {path for path in parent.iterdir() if path.is_dir() and not path.name.startswith(".")}
    return Path(os.path.normpath(parent)) if folders == inside else None


def _guess(root: Path, file: Path) -> Placement:
    folders = file.relative_to(root).parts[:-1]
    loose = root.name if _is_still(file) else file.stem
    return Placement(folders[0] if folders else loose, guessed=True)


def _find(store: Store, given: Path, intake: Intake) -> Iterator[tuple[Path, Path]]:
    """Each video or still under a path, with the folder that it was found from."""
    # Not resolved: the name of a link, not of its target, is what the user chose.
    path = Path(os.path.abspath(given))  # noqa: PTH100
    if not path.is_dir():
        if path.is_file():
            yield path, path.parent
        else:
            intake.problems.append(Problem(str(given), "there is no such file or folder"))
        return

    def unreadable(error: OSError) -> None:
        intake.problems.append(Problem(str(error.filename), f"cannot be read: {error.strerror}"))

    seen = {store.root / name for name in _OWN} - {path.resolve()}
    found = False
    for folder, subfolders, files in walk(path, unreadable):
        here = folder.resolve()
        if here in seen:
            subfolders.clear()
            continue
        seen.add(here)
        # Taken for a patient, it would link everybody whose frames it holds.
        if folder != path and (release_in(store, here) or is_pack(here)):
            intake.notes.append(f"{folder}: passed over, as lapdata wrote it")
            subfolders.clear()
            continue
        for file in files:
            if not (_is_still(file) or file.suffix.lower() in VIDEO_SUFFIXES):
                if here != store.root:
                    intake.notes.append(f"{file}: passed over, as it is no video or picture")
            elif here == store.root and file.name in _OWN:
                continue
            elif file.is_file():
                found = True
                yield file, path
            else:
                intake.problems.append(Problem(str(file), "is a broken link or not a plain file"))
    if not found:
        intake.problems.append(Problem(str(given), "holds no videos or pictures"))
