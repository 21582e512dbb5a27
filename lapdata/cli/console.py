"""Printing that every command shares. Users' text is never read as Rich markup."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.table import Table

from lapdata.domain.errors import Problem
from lapdata.domain.progress import Progress

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(line: str) -> None:
    out.print(line, soft_wrap=True)


def warn(line: str) -> None:
    err.print(line, style="yellow", soft_wrap=True)


def suggest(step: str) -> None:
    out.print(f"Next: {step}", style="cyan", soft_wrap=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    table = Table(title=title, title_justify="left", box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    out.print(table)


def show_json(result: object) -> None:
    """Write a result as strict JSON, in which an undefined number is null."""
    sys.stdout.write(_as_json(result) + "\n")


def show_json_list(parts: Iterable[Sequence[object]]) -> None:
    """As `show_json` for the parts joined into one list, with one of them in memory at a time."""
    before = "["
    for part in filter(None, parts):
        sys.stdout.write(before + _as_json(part)[1:-1])
        before = ","
    sys.stdout.write("[]\n" if before == "[" else "]\n")


def _as_json(result: object) -> str:
    from pydantic_core import to_json

    return to_json(result, inf_nan_mode="null", ensure_ascii=True).decode()


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """One bar on stderr for each activity that reports."""
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(
        *columns, console=err, transient=True, disable=not err.is_terminal
    ) as bars:

        def report(activity: str, done: float, total: float) -> None:
            if activity not in tasks:
                tasks[activity] = bars.add_task(activity)
            bars.update(tasks[activity], completed=done, total=total)

        yield report


def exit_on_problems(problems: Sequence[Problem]) -> None:
    """End a batch: name each item that did not go in, and exit 1 if there is any."""
    for problem in problems:
        err.print(str(problem), style="red", soft_wrap=True)
    if problems:
        raise typer.Exit(1)
