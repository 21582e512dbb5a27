"""The people who annotate, review and audit."""

from typing import Annotated

import typer

from lapdata.cli.console import count, say, show_json, show_table, suggest
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace

app = typer.Typer()
team_app = typer.Typer(help="Add, list and remove people.", no_args_is_help=True)
app.add_typer(team_app, name="team")


@team_app.command()
def add(
    name: Annotated[str, typer.Argument(help="Colleagues see it; exports do not.")],
    role: Annotated[
        list[str], typer.Option(help="annotator, intermediate or auditor. Repeat it for several.")
    ],
    workspace: WorkspaceOption = None,
) -> None:
    """Add a person, or give one another role.

    Example: `lapdata team add resident1 --role annotator`
    """
    opened = open_workspace(workspace)
    person = opened.add_person(name, role)
    say(f"{person.name} is on the team as {' and '.join(sorted(person.roles))}.")
    suggest(opened.status().next_step)


@team_app.command("list")
def list_team(json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show the team.

    Example: `lapdata team list`
    """
    team = open_workspace(workspace).team()
    if json:
        return show_json(team)
    if not team:
        say("There is no team yet.")
        return suggest("lapdata team add NAME --role annotator")
    show_table(("name", "roles"), ((p.name, ", ".join(sorted(p.roles))) for p in team))
    return suggest("lapdata status, which shows each person's queue")


@team_app.command()
def remove(
    name: Annotated[str, typer.Argument(help="Who leaves.")], workspace: WorkspaceOption = None
) -> None:
    """Take a person off the team. Their work stays, and their queue is handed on.

    Example: `lapdata team remove resident1`
    """
    waiting = open_workspace(workspace).remove_person(name)
    say(f"{name} has left the team; {count(waiting, 'frame')} went back to the open queue.")
    suggest("lapdata review assign")
