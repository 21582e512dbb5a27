"""`lapdata demo`."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import count, progress_bar, say, suggest

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A new folder. Default: lapdata-demo.")
    ] = None,
    minutes: Annotated[float, typer.Option(help="Wall time for each of its three runs.")] = 0.4,
) -> None:
    """Take drawn videos through the whole loop, with scripts for people and no download.

    Example: `lapdata demo`
    """
    import lapdata

    with progress_bar() as progress:
        result = lapdata.demo(
            folder, minutes=minutes, narrate=lambda step: say(f"$ {step}"), progress=progress
        )
    states = ", ".join(f"{number} {state}" for state, number in result.status.states.items())
    say(f"\n{count(result.status.frames, 'drawn frame')}: {states}.")
    if scores := result.training.outcome.tuning_scores:
        say(f"Run {result.training.run} has a mean val Dice of {scores.mean_dice:.2f}.")
    say(f"The release is in {result.release.folder}")
    suggest(f'cd "{result.folder}", then try lapdata status, review serve, evaluate or browse')
