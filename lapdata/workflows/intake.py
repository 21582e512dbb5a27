"""What `ingest` and `import` keep track of, and report, about patients and files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection

from lapdata.domain.errors import InputError, Problem, ReviewError
from lapdata.domain.patients import Placement
from lapdata.workflows.links import Leak, enforce_links, link_patients
from lapdata.workflows.patients import PatientInfo, describe_patients, find_patient


@dataclass(frozen=True, slots=True)
class SourceFile:
    path: Path
    placement: Placement


@dataclass(slots=True)
class Intake:
    patient_ids: set[int] = field(default_factory=set)
    copies: list[tuple[int, Placement]] = field(default_factory=list)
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

    def finish(self, connection: Connection) -> list[PatientInfo]:
        """Link patients who turned out to share a file, and describe those of this batch."""
        for owner_id, placement in dict.fromkeys(self.copies):
            with self.attempt(connection, placement.patient):
                other_id = find_patient(connection, placement.patient, placement.centre)
                if other_id is not None:
                    link_patients(connection, owner_id, other_id, "they share a file")
        self.leaks += enforce_links(connection)
        described = describe_patients(connection)
        return [patient for key, patient in described.items() if key in self.patient_ids]
