"""Options that several commands take, and opening the workspace that they name."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from lapdata.workflows.workspace import Workspace

WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        "--workspace", "-w", help="The workspace. Default: found upward from the current folder."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
ConfirmOption = Annotated[
    str | None,
    typer.Option(metavar="CODE", help="Do it. Without this, the command only prints the code."),
]
RayOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on the Ray cluster at HOST:PORT, or auto."),
]
FramesArgument = Annotated[list[str], typer.Argument(help="Frames' ids, or their starts.")]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: the fastest one here.")
]
EncodingOption = Annotated[
    str | None, typer.Option(help="The code page of text that is not UTF-8: cp1252, gbk, ...")
]
FormatOption = Annotated[
    str | None,
    typer.Option(
        help="labelme, label-studio, coco, masks, nnunet, cholecseg8k or dsad. Default: recognised."
    ),
]
MapOption = Annotated[
    list[str] | None,
    typer.Option(
        "--map",
        metavar="LABEL=CLASS",
        help="The class, background or ignore that a label, mask value, #rrggbb or * (all others) "
        "means. Repeat it, or give a CSV with the columns label and class.",
    ),
]


def open_workspace(folder: Path | None) -> Workspace:
    from lapdata.workflows.workspace import Workspace

    return Workspace.open(folder)
