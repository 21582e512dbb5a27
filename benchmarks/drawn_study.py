"""A study of any size, written straight into a workspace: drawn footage and a history of review.

Every frame has been screened. None has met the leak guard or `qc check`, and there is no split.
"""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from itertools import count, repeat
from pathlib import Path

import cv2
import numpy as np
from sqlalchemy import JSON, Table

from lapdata import Workspace
from lapdata.domain.privacy import Sight
from lapdata.domain.review import Channel, Decision, Person, Review, State, Tier
from lapdata.domain.shapes import Annotation, Shape
from lapdata.formats.masks import encode_mask
from lapdata.geometry.rasterise import class_areas, rasterise
from lapdata.splits.likeness import LOOK_BYTES
from lapdata.store import tables
from lapdata.store.reviews import review_columns
from lapdata.store.selections import SELECTED
from lapdata.store.store import DATABASE_FILE
from lapdata.video.quality import fingerprint
from lapdata.workflows.learning.examples import mask_name

WIDTH, HEIGHT = 160, 90
TEAM = {Tier.ANNOTATOR: 4, Tier.INTERMEDIATE: 2, Tier.AUDITOR: 1}

_CENTRES = 5
_IN_A_ROW = 5
"""Annotated frames follow each other, so that the rules about neighbours apply."""
_STATES = [State.APPROVED] * 7 + [State.IN_REVIEW] * 2 + [State.IN_AUDIT]
_WAITING = 200
"""Frames that are selected and not yet handed out."""
_SCENE, _TRAITS = 20, 16
_BEGAN = datetime(2025, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Study:
    """A patient has one video. Without `pictures`, all their rows name one picture's file."""

    frames: int
    patients: int
    annotated: int
    pictures: bool = True


def build(root: Path, study: Study) -> Workspace:
    workspace = Workspace.init(root, preset="endoscapes")
    with closing(sqlite3.connect(root / DATABASE_FILE)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000000")
        builder = _Builder(workspace, study, database)
        for patient in range(1, study.patients + 1):
            builder.add_patient(patient)
        database.commit()
    return workspace


class _Builder:
    def __init__(self, workspace: Workspace, study: Study, database: sqlite3.Connection) -> None:
        self.root, self.study, self.database = workspace.root, study, database
        self.random = np.random.default_rng(0)
        self.protocol, self.classes = workspace.protocol(), workspace.classes().foreground_ids
        self.team = {
            tier: [workspace.add_person(f"{tier}{n + 1}", tier) for n in range(size)]
            for tier, size in TEAM.items()
        }
        self.usual_look, *self.traits = self.random.standard_normal((1 + _TRAITS, LOOK_BYTES))
        self.rows: dict[Table, list[dict]] = defaultdict(list)
        self.ids, self.turns = count(1), count()
        self.clock = ((_BEGAN + timedelta(minutes=n)).isoformat() for n in count())

    def add_patient(self, patient: int) -> None:
        length, key = self.study.frames // self.study.patients, self.random.bytes(32).hex()
        name, centre = f"case{patient:04}", f"centre{patient % _CENTRES + 1}"
        scene = self._scene(length if self.study.pictures else 1)
        self._note(
            tables.patients,
            id=patient,
            pseudonym=f"p{self.random.bytes(5).hex()}",
            **{"name": name, "name_key": name, "centre": centre, "centre_key": centre},
            procedure=("hepatectomy", "sectionectomy")[patient % 2],
        )
        self._note(
            tables.videos,
            id=key,
            patient_id=patient,
            path=f"/videos/{centre}/{name}/operation.mp4",
            stamp="",
            duration_s=length,
            recorded_at=(_BEGAN + timedelta(days=patient)).isoformat(),
            first_print=fingerprint(scene[:, :WIDTH]),
            last_print=fingerprint(scene[:, -WIDTH:]),
            segments=[],
            samplings=[[1.0, False, []]],
        )
        ids = self._hex(length, 8)
        images, checksums = self._pictures(f"frames/{key[:16]}", ids, scene)
        # This column has an index, which is to be as large as a real one.
        originals = checksums if self.study.pictures else self._hex(length, 32)
        held = [second < length // 50 for second in range(length)]  # Before the scope goes in.
        reviews = self._annotate(ids, first=sum(held))
        untouched = _review_row(Review())
        states = [_review_row(reviews[frame]) if frame in reviews else untouched for frame in ids]
        self._insert(
            tables.frames,
            id=ids,
            patient_id=patient,
            video_id=key,
            source="operation.mp4",
            sequence=key[:16],
            time_s=list(range(length)),
            **{"image": images, "original_image": images},
            **{"sha256": checksums, "original_sha256": originals},
            **{"width": WIDTH, "height": HEIGHT, "chosen_by": "sampling", "cleared": True},
            flags=self.random.choice(["", "blurred", "dark"], length, p=[0.9, 0.08, 0.02]).tolist(),
            held=held,
            sight=[(Sight.OUTSIDE if outside else Sight.INSIDE).value for outside in held],
            look=self._looks(length),
            **{column: [state[column] for state in states] for column in untouched},
        )
        while self.rows:
            table, rows = self.rows.popitem()
            self._insert(table, **{column: [row[column] for row in rows] for column in rows[0]})

    def _scene(self, length: int) -> np.ndarray:
        """A strip of texture, along which the view moves by a pixel a frame."""
        size = (WIDTH + length, HEIGHT)
        coarse = self.random.integers(0, 90, (HEIGHT // 8, size[0] // 8, 3), np.uint8)
        fine = self.random.integers(0, 25, (HEIGHT, size[0], 1), np.uint8)
        return cv2.resize(coarse, size) + fine + np.array([40, 40, 120], np.uint8)

    def _pictures(self, folder: str, ids: list[str], scene: np.ndarray) -> tuple[list, list]:
        (self.root / folder).mkdir(parents=True)
        images, checksums = [], []
        for left, frame in enumerate(ids if self.study.pictures else ids[:1]):
            view = scene[:, left : left + WIDTH]
            content = cv2.imencode(".jpg", view, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()
            images.append(f"{folder}/{frame}.jpg")
            checksums.append(sha256(content).hexdigest())
            (self.root / images[-1]).write_bytes(content)
        if self.study.pictures:
            return images, checksums
        return images * len(ids), checksums * len(ids)

    def _looks(self, length: int) -> list[bytes]:
        """So alike between patients that the leak guard compares as many pictures as it may."""
        scenes = self.random.standard_normal((-(-length // _SCENE), _TRAITS))
        traits = scenes.repeat(_SCENE, 0)[:length] + self.random.normal(0, 0.3, (length, _TRAITS))
        looks = (self.usual_look * 6 + traits @ self.traits).astype(np.float32)
        looks *= 127 / np.abs(looks).max(1, keepdims=True)
        return list(map(bytes, looks.astype(np.int8)))

    def _annotate(self, ids: list[str], first: int) -> dict[str, Review]:
        stretches = self.study.annotated // self.study.patients // _IN_A_ROW
        reviews, waiting = {}, []
        for start in np.linspace(first, len(ids), stretches, endpoint=False, dtype=int).tolist():
            drawing, source = self._drawing(), None
            for frame in ids[start : start + _IN_A_ROW]:
                reviews[frame] = self._history(frame, drawing, source)
                source = source or reviews[frame].revision
            waiting.append(ids[start + _IN_A_ROW])
        for frame in (*reviews, *waiting[: -(-_WAITING // self.study.patients)]):
            self._dated(tables.events, frame_id=frame, kind=SELECTED, comment="evenly spaced")
        return reviews

    def _drawing(self) -> dict:
        """Four polygons of 30 corners. One drawing in twenty also has a speck."""
        turns = np.linspace(0, 2 * np.pi, 30, endpoint=False)
        ring, shapes = np.column_stack([np.cos(turns), 2 * np.sin(turns)]), []
        for place, class_id in enumerate(self.random.permutation(sorted(self.classes))[:4]):
            points = ring * self.random.uniform(14, 17, (30, 1)) + (20 + 40 * place, HEIGHT / 2)
            shapes.append(Shape(int(class_id), "polygon", tuple(map(tuple, points.round(2)))))
        if self.random.random() < 0.05:
            shapes.append(Shape(1, "polygon", ((2, 2), (3, 2), (2, 3))))
        annotation, mask = Annotation(tuple(shapes)), rasterise(shapes, WIDTH, HEIGHT)
        return {
            "shapes": json.dumps(annotation.to_json()["shapes"]),
            "areas": json.dumps(class_areas(mask)),
            "digest": annotation.digest(),
            "mask": encode_mask(mask),
        }

    def _history(self, frame: str, drawing: dict, source: int | None) -> Review:
        """One frame in nine is rejected once. With a `source`, it began from a proposal."""
        turn, review, proposal = next(self.turns), Review(), source and next(self.ids)
        goal, rejected = _STATES[turn // _IN_A_ROW % len(_STATES)], turn % 9 == 0
        if proposal:
            carried = {"source_revision_id": source, "shapes": drawing["shapes"]}
            self._dated(tables.proposals, id=proposal, frame_id=frame, **carried)
        while review.state is not goal:
            person = self.team[review.tier][turn % TEAM[review.tier]]
            done = self._answered(frame, review, person)
            if review.tier is Tier.ANNOTATOR:
                self._dated(
                    tables.revisions,
                    id=(revision := next(self.ids)),
                    frame_id=frame,
                    parent_id=review.revision,
                    **{"looked_for": sorted(self.classes), "tags": [], "unusable": False},
                    **{column: drawing[column] for column in ("shapes", "areas", "digest")},
                    proposal_id=None if review.revision else proposal,
                    changed=0.2 if proposal or review.revision else None,
                    **done,
                )
                review = review.submitted(revision, person, self.protocol)
            else:
                decision = Decision.REJECT if rejected and review.round == 1 else Decision.APPROVE
                comment = "the outline is too wide" * (decision is Decision.REJECT)
                said = {"tier": review.tier, "decision": decision, "comment": comment}
                self._dated(tables.verdicts, revision_id=review.revision, **said, **done)
                step = review.approved if decision is Decision.APPROVE else review.rejected
                review = step(person, review.revision, self.protocol)
        if goal is State.APPROVED and self.study.pictures:
            mask = self.root / mask_name(frame, drawing["digest"])
            mask.parent.mkdir(parents=True, exist_ok=True)
            mask.write_bytes(drawing["mask"])
        return review

    def _answered(self, frame: str, review: Review, person: Person) -> dict:
        """Notes a closed assignment and its answer, and gives the columns that refer to them."""
        assignment = self.random.bytes(8).hex()
        self._dated(
            tables.assignments,
            id=assignment,
            frame_id=frame,
            person_id=person.id,
            **{"tier": review.tier, "round": review.round, "base_revision_id": review.revision},
            looked_for=sorted(self.classes),
            closed_at=next(self.clock),
        )
        through = {"assignment_id": assignment, "channel": Channel.LABEL_STUDIO}
        seconds = 90 if review.tier is Tier.ANNOTATOR else 20
        self._dated(tables.answers, digest=assignment * 4, seconds=seconds, **through)
        return through | {"person_id": person.id}

    def _hex(self, number: int, size: int) -> list[str]:
        return self.random.bytes(number * size).hex(" ", size).split()

    def _dated(self, table: Table, **row) -> None:
        self._note(table, created_at=next(self.clock), **row)

    def _note(self, table: Table, **row) -> None:
        self.rows[table].append(row)

    def _insert(self, table: Table, **given) -> None:
        """A list has a value for each row. Text for a JSON column is stored as it is."""
        defaults = {c.name: c.default.arg for c in table.c if c.default and c.default.is_scalar}
        columns = {}
        for name, values in (defaults | given).items():
            if not isinstance(values, list):
                values = repeat(values)
            if isinstance(table.c[name].type, JSON):
                values = (one if isinstance(one, str) else json.dumps(one) for one in values)
            columns[name] = values
        self.database.executemany(
            f"INSERT INTO {table.name} ({', '.join(columns)}) "
            f"VALUES ({', '.join('?' * len(columns))})",
            zip(*columns.values(), strict=False),
        )


def _review_row(review: Review) -> dict:
    row = review_columns(review)
    return row | {"state": review.state.value, "review": json.dumps(row["review"])}
