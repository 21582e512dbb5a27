"""Review protocols: `qc/NAME.toml`."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator

from lapdata.domain.review import Protocol, Tier
from lapdata.formats.toml import read_toml
from lapdata.system.assets import find_toml


class _ProtocolFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tiers: tuple[Tier, ...]
    settle_after: PositiveInt = 2
    batch: PositiveInt = 50
    read_twice: float = Field(0, ge=0, le=1)
    mix_in: float = Field(0, ge=0, le=0.5)
    seed: int = 0

    @field_validator("tiers")
    @classmethod
    def _annotator_then_reviewers(cls, tiers: tuple[Tier, ...]) -> tuple[Tier, ...]:
        if len(tiers) < 2 or tiers != tuple(t for t in Tier if t in (Tier.ANNOTATOR, *tiers)):
            raise ValueError('name "annotator", then "intermediate", "auditor" or both, in order')
        return tiers


def read_protocol(name: str, root: Path) -> Protocol:
    file = read_toml(find_toml("qc", name, root, but="rules"), _ProtocolFile)
    return Protocol(name, file.tiers[1:], **file.model_dump(exclude={"tiers"}))
