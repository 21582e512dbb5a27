"""The schema of `qc/rules.toml`, which explains each value."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from lapdata.domain.findings import Rule

Share = Annotated[float, Field(ge=0, le=1)]
Level = Annotated[int, Field(ge=0, le=255)]
Seconds = Annotated[float, Field(ge=0)]


class Thresholds(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    off: tuple[Rule, ...]
    loop_area: Share
    sliver_width: Share
    speck_area: Share
    border_area: Share
    border_level: Level
    dark_level: Level
    neighbour_s: Seconds
    jump_overlap: Share
    swap_overlap: Share
    untouched_share: Share
    hasty_s: Seconds
    fewest_patients: Annotated[int, Field(ge=2)]
    ranked_share: Share
