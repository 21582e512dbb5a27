"""How to add an optional part to this installation."""

import sys
from importlib.metadata import requires


def install_command(extra: str) -> str:
    """It names the libraries, so it needs no clone and never asks an index for lapdata itself."""
    lines = (line.partition(";") for line in requires("lapdata") or ())
    wanted = (f'"{name.strip()}"' for name, _, marker in lines if f"'{extra}'" in marker)
    return f'"{sys.executable}" -m pip install {" ".join(wanted)}'
