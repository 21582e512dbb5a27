"""Scores as rows, the same in the JSON and the CSV of `score` and `evaluate`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path
from typing import Any

from lapdata.domain.errors import Problem, UsageError
from lapdata.formats.spreadsheet import encode_csv
from lapdata.metrics.frames import ClassScore, Conventions, FrameScore
from lapdata.metrics.summary import Summary
from lapdata.system.durable import write_whole

_SCORES = [field.name for field in fields(ClassScore)]


def check_destinations(
    csv: str | PathLike[str] | None, out: str | PathLike[str] | None = None
) -> None:
    """Refuse before the scoring what would fail after it."""
    if csv is not None and Path(csv).is_dir():
        raise UsageError(f"--csv: {Path(csv)} is a folder; name a file")
    if out is not None and Path(out).is_file():
        raise UsageError(f"--out: {out} is a file; name a folder")


def frame_rows(
    frames: Iterable[tuple[Mapping[str, str], FrameScore]], names: Mapping[int, str]
) -> list[dict[str, Any]]:
    """A row for each class that either mask of a frame holds, after the frame's own columns."""
    return [
        {**columns, "class": class_id, "class_name": names[class_id]}
        | {name: getattr(score, name) for name in _SCORES}
        for columns, frame in frames
        for class_id, score in frame.classes.items()
    ]


def scores_json(
    rows: list[dict[str, Any]],
    summary: Summary,
    conventions: Conventions,
    problems: Sequence[Problem],
    notes: list[str],
) -> dict[str, Any]:
    return {
        "frames": rows,
        "summary": {"complete": not problems} | asdict(summary) | asdict(conventions),
        "problems": [asdict(problem) for problem in problems],
        "notes": notes,
    }


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the result of `frame_rows`. `columns` are the frames' own."""
    header = [*columns, "class", "class_name", *_SCORES]
    content = encode_csv(header, ([row[name] for name in header] for row in rows))
    write_whole(path, content, sync=False)


def write_summaries(path: Path, summaries: Iterable[tuple[str, str, Summary]]) -> None:
    """Write a row for each score of each class, from (kind of group, group, its summary)."""
    header = ["by", "group", "class_name", "metric", "averaging", "value", "low", "high"]
    rows = (
        [kind, group, *row] for kind, group, summary in summaries for row in _summary_rows(summary)
    )
    write_whole(path, encode_csv([*header, "deviation", "frames"], rows), sync=False)


def _summary_rows(summary: Summary) -> Iterator[list[object]]:
    no_interval = (None, None)
    for item in summary.classes:
        for metric, score in item.pooled.items():
            interval = score.interval or no_interval
            yield [item.name, metric, "pooled", score.value, *interval, None, item.frames]
        for metric, spread in item.per_frame.items():
            numbers = (spread.mean, *(spread.interval or no_interval), spread.deviation)
            yield [item.name, metric, "per_frame", *numbers, spread.frames]
    for averaging, means in (
        ("pooled", summary.mean.pooled),
        ("per_frame", summary.mean.per_frame),
    ):
        for metric, mean in means.items():
            interval = mean.interval or no_interval
            yield [
                "mean of classes",
                metric,
                averaging,
                mean.value,
                *interval,
                None,
                summary.frames,
            ]
