"""What `evaluate` keeps for the report: a run's latest scores on each side, and three frames.

This is derived data. It names frames by id and holds masks, but no picture and no source name.
"""

import json
from base64 import b64encode
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, median_low

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, select

from lapdata.domain.merging import Merge
from lapdata.formats.masks import encode_mask
from lapdata.metrics.frames import Conventions
from lapdata.metrics.summary import Summary
from lapdata.store.store import Store, now
from lapdata.store.tables import frames, patients, revisions
from lapdata.system.durable import write_whole
from lapdata.workflows.learning.examples import IS_USABLE
from lapdata.workflows.scoring.evaluation import Evaluation
from lapdata.workflows.scoring.judging import Judged

_OF_PREDICTIONS = ".predictions"  # No run's name starts with a dot.


@dataclass(frozen=True, slots=True)
class Specimen:
    """A scored frame. `dice` is the mean over its classes, and the masks are PNGs in base64."""

    frame: str
    checksum: str
    dice: float
    truth: str
    predicted: str


@dataclass(frozen=True, slots=True)
class Record:
    """`scored` has each frame's revision. `passed_over` frames were approved, and not scored."""

    made_at: str
    run: str | None
    split: str
    tuning: bool
    conventions: Conventions
    merge: list[list[int]]
    summary: Summary
    notes: list[str]
    problems: int
    scored: dict[str, int]
    passed_over: list[str]
    specimens: dict[str, Specimen]


class Recorder:
    """Any frame may turn out to be the median, so it keeps one for each hundredth of Dice."""

    def __init__(self) -> None:
        self._dice: list[float] = []
        self._by_hundredth: dict[int, Specimen] = {}
        self._ends: dict[str, Specimen] = {}

    def add(self, judged: Judged) -> None:
        if not judged.score.classes:
            return
        self._dice.append(dice := fmean(score.dice for score in judged.score.classes.values()))
        ends = [
            end
            for end, sign in (("best", 1), ("worst", -1))
            if end not in self._ends or sign * dice > sign * self._ends[end].dice
        ]
        if ends or _hundredth(dice) not in self._by_hundredth:
            masks = (b64encode(encode_mask(m)).decode() for m in (judged.truth, judged.predicted))
            specimen = Specimen(judged.example.frame, judged.example.checksum, dice, *masks)
            self._by_hundredth.setdefault(_hundredth(dice), specimen)
            self._ends |= dict.fromkeys(ends, specimen)

    def keep(self, store: Store, result: Evaluation, merge: Merge) -> None:
        """A result with no frame in it replaces nothing."""
        scored = {example.frame: example.revision for example, _ in result.frames}
        if not scored:
            return
        with store.reading() as connection:
            approved = approved_revisions(connection, result.split)
        record = Record(
            made_at=now(),
            run=result.run,
            split=result.split,
            tuning=result.tuning,
            conventions=result.conventions,
            merge=merge.to_json(),
            summary=result.summary,
            notes=result.notes,
            problems=len(result.problems),
            scored=scored,
            passed_over=sorted(approved.keys() - scored.keys()),
            specimens=self._specimens(),
        )
        folder = store.root / "runs" / (result.run or _OF_PREDICTIONS)
        content = json.dumps(asdict(record)).encode()
        write_whole(folder / f"evaluation-{result.split}.json", content, sync=False)

    def _specimens(self) -> dict[str, Specimen]:
        if not self._dice:
            return {}
        typical = self._by_hundredth[_hundredth(median_low(self._dice))]
        return {"best": self._ends["best"], "typical": typical, "worst": self._ends["worst"]}


def _hundredth(dice: float) -> int:
    return int(dice * 100)


def approved_revisions(connection: Connection, side: str) -> dict[str, int]:
    query = select(*frames.c["id", "revision_id"]).join_from(frames, patients)
    query = query.join(revisions, revisions.c.id == frames.c.revision_id).where(IS_USABLE)
    return {row[0]: row[1] for row in connection.execute(query.where(patients.c.side == side))}


def record_files(store: Store) -> list[Path]:
    return sorted(store.root.glob("runs/*/evaluation-*.json"))


def read_records(store: Store) -> list[Record]:
    """The oldest first. One that a power cut left empty counts as never made."""
    records, reader = [], TypeAdapter(Record)
    for file in record_files(store):
        with suppress(ValidationError):
            records.append(reader.validate_json(file.read_bytes()))
    return sorted(records, key=lambda record: record.made_at)
