"""Making a workspace, and its classes."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import say, show_json, show_table, suggest
from lapdata.cli.options import EncodingOption, JsonOption, WorkspaceOption, open_workspace

app = typer.Typer()
classes_app = typer.Typer(help="List, add and rename classes.", no_args_is_help=True)
app.add_typer(classes_app, name="classes")


@app.command()
def init(
    preset: Annotated[
        str | None, typer.Option(help="liver (the default), cholecseg8k, endoscapes or dsad.")
    ] = None,
    classes: Annotated[
        Path | None, typer.Option(help="A file with one name a line, background first.")
    ] = None,
    encoding: EncodingOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Make a workspace in the current folder.

    Example: `lapdata init --preset endoscapes`
    """
    from lapdata import Workspace

    made = Workspace.init(workspace or ".", preset=preset, classes=classes, encoding=encoding)
    names = made.classes().names
    say(f"{made.root} is a workspace with the classes: {', '.join(names)}")
    suggest("lapdata ingest VIDEOS")


@classes_app.command("list")
def list_classes(json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show the classes.

    Example: `lapdata classes list`
    """
    classes = list(open_workspace(workspace).classes())
    if json:
        return show_json(classes)
    rows = ((item.id, item.name, item.colour, ", ".join(item.aliases)) for item in classes)
    return show_table(("id", "name", "colour", "aliases"), rows)


@classes_app.command()
def add(
    name: str,
    colour: Annotated[str | None, typer.Option(help="As #rrggbb.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Add a class. In frames annotated so far it is unknown, not absent.

    Example: `lapdata classes add "bile duct"`
    """
    added = open_workspace(workspace).add_class(name, colour)
    say(f"Class {added.id} is {added.name}. Frames assigned from now on are searched for it.")
    suggest("lapdata review assign")


@classes_app.command()
def rename(old: str, new: str, workspace: WorkspaceOption = None) -> None:
    """Rename a class. It keeps its id, and the old name stays as an alias.

    Example: `lapdata classes rename tool instrument`
    """
    renamed = open_workspace(workspace).rename_class(old, new)
    say(f"Class {renamed.id} is now {renamed.name}.")
    suggest("lapdata classes list")
