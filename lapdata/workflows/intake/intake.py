"""What `ingest` and `import` keep track of, and report, about patients and files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection, select

from lapdata.domain.errors import InputError, Problem, ReviewError, as_text
from lapdata.domain.patients import Placement, Side
from lapdata.store.tables import frames
from lapdata.workflows.intake.patients import (
    PatientInfo,
    describe_patients,
    find_patient,
    is_footage,
    move_frames,
    record_patient,
)
from lapdata.workflows.splits.links import SAME_FILE, Leak, enforce_links, link_patients


@dataclass(frozen=True, slots=True)
class SourceFile:
    path: Path
    placement: Placement


def require_text(*names: object) -> None:
    """Refuse a file whose names the database cannot hold."""
    if any(as_text(name) != str(name) for name in names):
        raise InputError("its name or its folder's is not UTF-8 text; rename it")


@dataclass(slots=True)
class Intake:
    """`copies` pair a known video's or frame's id with whose its copy was said to be."""

    patient_ids: set[int] = field(default_factory=set)
    copies: list[tuple[str, Placement]] = field(default_factory=list)
    sides_asked: dict[int, Side] = field(default_factory=dict)
    moves: set[tuple[int, int]] = field(default_factory=set)
    leaks: list[Leak] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    frames_added: int = 0
    files_known: int = 0

    @contextmanager
    def attempt(self, connection: Connection, source: object) -> Iterator[None]:
        """Write one file's rows, or none of them and a problem."""
        try:
            with connection.begin_nested():
                yield
        except (InputError, ReviewError) as error:
            self.problems.append(Problem(str(source), str(error)))

    def patient(self, connection: Connection, placement: Placement) -> int:
        patient_id = record_patient(connection, placement)
        if placement.side:
            self.sides_asked[patient_id] = placement.side
        return patient_id

    def correct(self, connection: Connection, key: str, old_id: int, new_id: int) -> None:
        """Give a known video or still to the patient who is named for it now."""
        if old_id != new_id:
            self.leaks += move_frames(connection, is_footage(key), new_id)
            self.moves.add((old_id, new_id))

    def finish(self, connection: Connection) -> list[PatientInfo]:
        """Link patients who turned out to share a file, and describe those of this batch."""
        for key, placement in dict.fromkeys(self.copies):
            with suppress(InputError):  # Only a guessed name can fit two centres.
                other_id = find_patient(connection, placement.patient, placement.centre)
                if other_id is not None:
                    # Looked up last, as this batch may have corrected it.
                    owner = select(frames.c.patient_id).where(is_footage(key)).limit(1)
                    owner_id = connection.execute(owner).scalar_one()
                    link_patients(connection, owner_id, other_id, SAME_FILE)
        self.leaks = list({leak.reason: leak for leak in self.leaks}.values())
        self.leaks += enforce_links(connection)
        described = describe_patients(connection)
        self.notes += [
            f'patient "{patient.name}" stays excluded, and cannot be {side}'
            for key, side in self.sides_asked.items()
            if (patient := described.get(key))
            and side != patient.split == Side.EXCLUDED
            and not patient.split_reason
        ]
        self.notes += [
            f'footage of "{described[old].name}" now belongs to "{described[new].name}"; '
            "if they are one patient, join them with `lapdata patients move`"
            for old, new in sorted(self.moves)
            if old in described and new in described
        ]
        return [patient for key, patient in described.items() if key in self.patient_ids]
