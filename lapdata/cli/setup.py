"""Making a workspace, and its classes."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import say, show_json, show_table, suggest
from lapdata.cli.options import EncodingOption, JsonOption, WorkspaceOption, open_workspace
from lapdata.domain.errors import UsageError

app = typer.Typer()
classes_app = typer.Typer(help="List, add and rename classes.", no_args_is_help=True)
app.add_typer(classes_app, name="classes")


@app.command()
def init(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Where. Default: the current folder.")
    ] = None,
    preset: Annotated[
        str | None, typer.Option(help="liver (the default), cholecseg8k, endoscapes or dsad.")
    ] = None,
    classes: Annotated[
        Path | None, typer.Option(help="A file with one name a line, background first.")
    ] = None,
    encoding: EncodingOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Make a workspace, or replace the classes of one in which none is used yet.

    Example: `lapdata init study --preset endoscapes`
    """
    from lapdata import Workspace

    if folder and workspace:
        raise UsageError("give either DIR or --workspace, not both")
    folder = folder or workspace or Path()
    made = Workspace.init(folder, preset=preset, classes=classes, encoding=encoding)
    names = made.classes().names
    say(f"{made.root} is a workspace with the classes: {', '.join(names)}")
    go_there = "" if made.root == Path.cwd() else f'cd "{folder}", then '
    suggest(go_there + made.status().next_step)


@classes_app.command("list")
def list_classes(json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show the classes.

    Example: `lapdata classes list`
    """
    classes = list(open_workspace(workspace).classes())
    if json:
        return show_json(classes)
    rows = ((item.id, item.name, item.colour, ", ".join(item.aliases)) for item in classes)
    show_table(("id", "name", "colour", "aliases"), rows)
    return suggest("lapdata classes add NAME if one is missing, or else lapdata status")


@classes_app.command()
def add(
    name: Annotated[str, typer.Argument(help="What annotators will see.")],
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
def rename(
    old: Annotated[str, typer.Argument(help="Its name now.")],
    new: Annotated[str, typer.Argument(help="A name that no other class has had.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Rename a class. It keeps its id, and the old name stays as an alias.

    Example: `lapdata classes rename tool instrument`
    """
    renamed = open_workspace(workspace).rename_class(old, new)
    say(f"Class {renamed.id} is now {renamed.name}.")
    suggest("lapdata classes list")
