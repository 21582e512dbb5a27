"""`lapdata.toml`."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from lapdata.formats.toml import read_toml

SETTINGS_FILE = "lapdata.toml"

NEW_SETTINGS = """\
# A review protocol: three-tier, two-tier, agreement, or a file of your own in qc/.
protocol = "three-tier"

# What annotators can tick for a whole frame.
tags = ["smoke", "blood", "trunk", "branch"]

# Hold frames that were filmed outside the body. Turn it off only for footage with none.
# screen = true

# The code page of text files that are not UTF-8.
# encoding = "cp1252"

# A folder of pretrained weights, for machines with no internet.
# weights = "weights"

# How `select` tells pictures apart: "dinov2", or "colours", which is cruder and needs no weights.
# descriptor = "dinov2"
"""


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    protocol: str = "three-tier"
    tags: tuple[str, ...] = ()
    screen: bool = True
    encoding: str | None = None
    weights: Path | None = None
    descriptor: Literal["dinov2", "colours"] = "dinov2"


def read_settings(root: Path) -> Settings:
    settings = read_toml(root / SETTINGS_FILE, Settings)
    weights = settings.weights and root / settings.weights.expanduser()
    return settings.model_copy(update={"weights": weights})
