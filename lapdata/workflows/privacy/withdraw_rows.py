"""What a withdrawal takes, and the one transaction after which no command can reach the patient."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, Table, exists, func, literal, select, update
from sqlalchemy.dialects.sqlite import insert

from lapdata.store.erasure import erase_rows, rows_of
from lapdata.store.reviews import among
from lapdata.store.store import Store, now
from lapdata.store.tables import (
    AnyRow,
    assignments,
    frames,
    patients,
    people,
    readings,
    release_revisions,
    releases,
    revisions,
    run_patients,
    runs,
    verdicts,
    videos,
    withdrawals,
    withdrawn_hashes,
)
from lapdata.store.withdrawn import ANY_CENTRE, hash_of, name_in_centre, read_salt
from lapdata.workflows.splits.links import (
    IS_INFORMATIVE,
    THROUGH_WITHDRAWN,
    enforce_links,
    link_patients,
    read_links,
    runs_using,
)


@dataclass(frozen=True, slots=True)
class Holdings:
    """What there is of a patient. `former_names` had their footage before a correction.

    These cannot be erased: the `sources`, the `releases` with the folder where each was last
    written, the packs of the `people` who were handed a frame, and the `runs`. `linked` patients
    share footage, and keep theirs. `moved_to` has the footage of a patient who has none left.
    """

    pseudonym: str
    name: str
    centre: str
    former_names: list[str]
    frames: int
    annotations: int
    verdicts: int
    sources: list[str]
    releases: dict[str, str | None]
    people: list[str]
    runs: list[str]
    linked: list[str]
    moved_to: str | None


SUMMARY = TypeAdapter(Holdings)


class PatientRows:
    """A patient's rows, and those of their former names, within one transaction."""

    def __init__(self, connection: Connection, patient_id: int) -> None:
        self._connection = connection
        self._rows = self._with_former_names(patient_id)
        self._ids = {row.id for row in self._rows}
        self._pseudonyms = [row.pseudonym for row in self._rows]
        pairs = ({first, second} for first, second, _ in read_links(connection))
        self._linked = set().union(*(pair for pair in pairs if pair & self._ids)) - self._ids

    def _with_former_names(self, patient_id: int) -> list[AnyRow]:
        execute = self._connection.execute
        rows = list(execute(select(patients).where(patients.c.id == patient_id)))
        bare = select(patients).where(~exists().where(frames.c.patient_id == patients.c.id))
        for row in rows:  # It grows, as a name can be corrected twice.
            rows += [
                r for r in execute(bare.where(patients.c.renamed_to == row.id)) if r not in rows
            ]
        return rows

    def _theirs(self, table: Table) -> ColumnElement[bool]:
        theirs = rows_of(table, self._ids)
        assert theirs is not None
        return theirs

    def _count(self, table: Table) -> int:
        counted = select(func.count()).select_from(table).where(self._theirs(table))
        return self._connection.scalar(counted) or 0

    def holdings(self, store: Store) -> Holdings:
        scalars, (patient, *former) = self._connection.scalars, self._rows
        paths = select(videos.c.path).where(self._theirs(videos))
        stills = select(frames.c.source_path).where(self._theirs(frames))
        asked = select(assignments.c.person_id).where(self._theirs(assignments))
        # A release also names them if it was made before some footage turned out not to be theirs.
        released = select(release_revisions.c.release_id).where(
            self._theirs(release_revisions) | release_revisions.c.pseudonym.in_(self._pseudonyms)
        )
        written = select(*releases.c["id", "folder"]).where(releases.c.id.in_(released))
        heir = select(patients.c.name).where(patients.c.id == patient.renamed_to)
        return Holdings(
            patient.pseudonym,
            patient.name,
            patient.centre,
            [row.name for row in former],
            frame_count := self._count(frames),
            self._count(revisions) + self._count(readings),
            self._count(verdicts),
            sorted(str(store.root / place) for place in scalars(paths.union(stills)) if place),
            {
                release: folder and str(store.root / folder)
                for release, folder in self._connection.execute(written.order_by("created_at"))
            },
            sorted(scalars(select(people.c.name).where(people.c.id.in_(asked)))),
            runs_using(self._connection, self._ids),
            sorted(scalars(select(patients.c.name).where(among(patients.c.id, self._linked)))),
            None if frame_count else self._connection.scalar(heir),
        )

    def erase(self, store: Store) -> AnyRow:
        """In a transaction from `erasing`. Returns the withdrawal, which is now under way."""
        execute, holdings, time = self._connection.execute, self.holdings(store), now()
        for table, marked in (
            (runs, among(runs.c.name, holdings.runs)),
            (releases, among(releases.c.id, holdings.releases)),
        ):
            execute(
                update(table).where(marked, table.c.withdrawn_at.is_(None)), {"withdrawn_at": time}
            )
        salt = read_salt(self._connection) or secrets.token_hex(16)
        hashes = {hash_of(key) for key in self._keys(salt)}
        self._hand_on_to_the_linked()
        erase_rows(self._connection, self._ids, self._pseudonyms)
        record = {"salt": salt, "created_at": time, "summary": SUMMARY.dump_json(holdings).decode()}
        withdrawal = execute(insert(withdrawals).returning(withdrawals), record).one()
        kept = [{"hash": one, "withdrawal_id": withdrawal.id} for one in sorted(hashes)]
        execute(insert(withdrawn_hashes).prefix_with("OR REPLACE"), kept)
        return withdrawal

    def _keys(self, salt: str) -> Iterator[str]:
        """Whatever they could be known by again."""
        scalars = self._connection.scalars
        for row in self._rows:
            yield row.pseudonym
            yield from (name_in_centre(salt, row.name, at) for at in (row.centre, ANY_CENTRE))
        for table in (videos, frames, assignments):
            yield from scalars(select(table.c.id).where(self._theirs(table)))
        # A picture that anybody could have, or that somebody else has, must refuse nobody.
        other = frames.alias()
        shared = exists().where(
            other.c.original_sha256 == frames.c.original_sha256,
            ~among(other.c.patient_id, self._ids),
        )
        own = select(*frames.c["sha256", "original_sha256"]).where(self._theirs(frames))
        for checksums in self._connection.execute(own.where(IS_INFORMATIVE, ~shared)):
            yield from checksums

    def _hand_on_to_the_linked(self) -> None:
        """They stay together, on the side and with the runs that the link tied them to."""
        execute, linked = self._connection.execute, sorted(self._linked)
        enforce_links(self._connection)
        # With the evidence gone, nobody could tell that such an exclusion was a mistake.
        execute(update(patients).where(among(patients.c.id, linked)), {"side_before": None})
        used = select(*run_patients.c["run_id", "use"]).where(self._theirs(run_patients))
        for other in linked:
            link_patients(self._connection, linked[0], other, THROUGH_WITHDRAWN)
            copied = used.add_columns(literal(other))
            columns = ["run_id", "use", "patient_id"]
            execute(insert(run_patients).prefix_with("OR IGNORE").from_select(columns, copied))
        patient = execute(select(patients).where(patients.c.id == self._rows[0].id)).one()
        if patient.side_fixed:
            unplaced = among(patients.c.id, linked), patients.c.side.is_(None)
            execute(update(patients).where(*unplaced), {"side": patient.side, "side_fixed": True})
