"""`lapdata.toml`."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, field_validator

from lapdata.formats.toml import read_toml

SETTINGS_FILE = "lapdata.toml"
GUIDELINES_FILE = "guidelines.md"

NEW_SETTINGS = """\
# A review protocol: three-tier, two-tier, agreement, or a file of your own in qc/.
protocol = "three-tier"

# What annotators can tick for a whole frame.
tags = ["smoke", "blood", "trunk", "branch"]

# Hold frames that were filmed outside the body. Turn it off only for footage with none.
# screen = true

# The code page of text files that are not UTF-8.
# encoding = "cp1252"

# A folder from `lapdata fetch`. Nothing is downloaded then. LAPDATA_OFFLINE overrides it.
# offline = "offline"

# How `select` tells pictures apart: "dinov2", or "colours", which is cruder and needs no weights.
# descriptor = "dinov2"
"""


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    protocol: str = "three-tier"
    tags: tuple[str, ...] = ()
    screen: bool = True
    encoding: str | None = None
    offline: Path | None = None
    descriptor: Literal["dinov2", "colours"] = "dinov2"

    @field_validator("offline", "encoding", mode="before")
    @classmethod
    def _empty_is_unset(cls, value: object) -> object:
        return None if value == "" else value

    @property
    def weights(self) -> Path | None:
        return self.offline and weights_in(self.offline)


def weights_in(offline: Path) -> Path:
    return offline / "weights"


def read_settings(root: Path) -> Settings:
    settings = read_toml(root / SETTINGS_FILE, Settings)
    # Path.expanduser raises for a user who is unknown here.
    offline = settings.offline and root / os.path.expanduser(settings.offline)  # noqa: PTH111
    if of_the_machine := os.environ.get("LAPDATA_OFFLINE"):
        offline = Path(os.path.expanduser(of_the_machine)).absolute()  # noqa: PTH111
    return settings.model_copy(update={"offline": offline})
