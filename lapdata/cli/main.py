"""The `lapdata` command. Modules here import their workflows late, to keep `--help` quick."""

import io
import sys
from typing import Annotated

import typer

from lapdata.cli import (
    browse,
    compare,
    convert,
    demo,
    evaluate,
    export,
    fetch,
    intake,
    leaks,
    overview,
    predict,
    propagate,
    qc,
    report,
    review,
    runs,
    safekeeping,
    score,
    segments,
    select,
    setup,
    split,
    team,
    train,
    withdraw,
)
from lapdata.cli import qc_agreement as qc_agreement
from lapdata.cli import qc_check as qc_check
from lapdata.cli import serve as serve  # Adds its commands to `review` and `team`.
from lapdata.cli.console import err, say
from lapdata.domain.errors import LapdataError, UsageError
from lapdata.system import torchrun
from lapdata.system.parallel import tune_own_process

app = typer.Typer(
    name="lapdata",
    help="Turn laparoscopic video into a reviewed, leak-free segmentation dataset.",
    epilog="New here? Run `lapdata demo`. In a workspace, `lapdata status` says what to do next.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)

for module in (
    demo,
    setup,
    intake,
    segments,
    overview,
    team,
    select,
    split,
    review,
    train,
    predict,
    propagate,
    evaluate,
    compare,
    browse,
    report,
    export,
    qc,
    withdraw,
    safekeeping,
    fetch,
    runs,
    convert,
    score,
    leaks,
):
    app.add_typer(module.app)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"lapdata {version('lapdata')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    tune_own_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its code page may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if torchrun.process_count() > 1 and sys.argv[1:2] != ["train"]:
            raise UsageError(
                "torchrun is for `lapdata train`; other commands take --ray, or run alone"
            )
        app()
    except (LapdataError, OSError) as error:
        err.print(f"error: {error}", style="red", soft_wrap=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
