"""The `lapdata` command. Modules here import their workflows late, to keep `--help` quick."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import err
from lapdata.domain.errors import LapdataError, UsageError

app = typer.Typer(
    name="lapdata",
    help="Turn laparoscopic video into a reviewed, leak-free segmentation dataset.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)

for name in sorted(p.stem for p in Path(__file__).parent.glob("*.py")):
    module = import_module(f"lapdata.cli.{name}") if name not in ("main", "__init__") else None
    if hasattr(module, "app"):
        app.add_typer(module.app)


def main() -> None:
    try:
        app()
    except (LapdataError, OSError) as error:
        err.print(f"error: {error}", style="red", soft_wrap=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
