"""`lapdata.toml` and review protocols."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt, field_validator

from lapdata.domain.review import Protocol, Tier
from lapdata.formats.toml import read_toml
from lapdata.system.assets import find_toml

SETTINGS_FILE = "lapdata.toml"

NEW_SETTINGS = """\
# A review protocol: three-tier, two-tier, or a file of your own in qc/.
protocol = "three-tier"

# What annotators can tick for a whole frame.
tags = ["smoke", "blood", "trunk", "branch"]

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
    encoding: str | None = None
    weights: Path | None = None
    descriptor: Literal["dinov2", "colours"] = "dinov2"


class _ProtocolFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tiers: tuple[Tier, ...]
    settle_after: PositiveInt = 2
    batch: PositiveInt = 50

    @field_validator("tiers")
    @classmethod
    def _annotator_then_reviewers(cls, tiers: tuple[Tier, ...]) -> tuple[Tier, ...]:
        if len(tiers) < 2 or tiers != tuple(t for t in Tier if t in (Tier.ANNOTATOR, *tiers)):
            raise ValueError('name "annotator", then "intermediate", "auditor" or both, in order')
        return tiers


def read_settings(root: Path) -> Settings:
    settings = read_toml(root / SETTINGS_FILE, Settings)
    weights = settings.weights and root / settings.weights.expanduser()
    return settings.model_copy(update={"weights": weights})


def read_protocol(name: str, root: Path) -> Protocol:
    file = read_toml(find_toml("qc", name, root), _ProtocolFile)
    return Protocol(name, file.tiers[1:], file.settle_after, file.batch)
