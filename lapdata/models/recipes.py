"""Recipes: which network to train, and how."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny, field_validator, model_validator

from lapdata.domain.errors import InputError
from lapdata.formats.toml import read_toml
from lapdata.models.architectures import ARCHITECTURES
from lapdata.models.segmenter import NetworkOptions
from lapdata.system.assets import find_toml


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Training(_Table):
    """docs/recipes.md describes each key."""

    width: int = Field(default=448, ge=64, le=2048, multiple_of=32)
    square: bool = False
    fit_width: bool = False
    first_scale: float = Field(default=1, ge=0.25, le=1)
    epochs: int | None = Field(default=None, ge=1)
    batch: int = Field(default=16, ge=2, le=256)
    rate: float = Field(default=1e-3, gt=0, le=1)
    backbone_rate: float = Field(default=1e-3, ge=0, le=1)
    weight_decay: float = Field(default=0, ge=0, le=1)
    schedule: Literal["linear", "cosine", "plateau"] = "linear"
    freeze_first_stage: bool = False
    mask_stride: Literal[1, 2, 4] = 1


class Augmentation(_Table):
    zoom: float = Field(default=1, ge=1, le=4)
    shift: float = Field(default=0, ge=0, le=0.5)
    degrees: float = Field(default=0, ge=0, le=180)
    colour: float = Field(default=0, ge=0, le=1)
    contrast: float = Field(default=0, ge=0, le=1)
    sharpness: float = Field(default=0, ge=0, le=4)
    flip: bool = False
    upside_down: bool = False


class Recipe(_Table):
    network: SerializeAsAny[NetworkOptions]
    training: Training = Training()
    augmentation: Augmentation = Augmentation()

    @field_validator("network", mode="before")
    @classmethod
    def _with_its_architectures_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        name = str(table.get("architecture"))
        if name not in ARCHITECTURES:
            raise ValueError(f"architecture must be one of: {', '.join(ARCHITECTURES)}")
        return ARCHITECTURES[name].Options.model_validate(table)


class _Extends(BaseModel):
    extends: str | None = None


def load_recipe(name: str, workspace: Path | None = None) -> Recipe:
    """`models/NAME.toml`: the workspace's own if there is one, else the shipped one."""
    return _read(find_toml("models", name, workspace), workspace, ())


def _read(file: Path, workspace: Path | None, children: tuple[Path, ...]) -> Recipe:
    if file in children:
        raise InputError(f"{file}: extends: these recipes extend each other in a circle")
    parent = read_toml(file, _Extends).extends
    if parent is None:
        return read_toml(file, Recipe)
    # A workspace's amay-net.toml may extend the shipped amay-net.
    parent_file = find_toml("models", parent, None if parent == file.stem else workspace)
    inherited = _read(parent_file, workspace, (*children, file)).model_dump()

    class Extension(Recipe):
        extends: str = Field(exclude=True)

        @model_validator(mode="before")
        @classmethod
        def _inherit(cls, own: dict[str, Any]) -> dict[str, Any]:
            return inherited | {
                key: inherited.get(key, {}) | value if isinstance(value, dict) else value
                for key, value in own.items()
            }

    return Recipe.model_validate(read_toml(file, Extension).model_dump())
