"""A run's folder: JSON and safetensors, each file whole or absent. Nothing is ever unpickled."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, naming
from lapdata.domain.merging import Merge
from lapdata.formats.text import read_text
from lapdata.models.recipes import Recipe
from lapdata.models.reports import Outcome
from lapdata.system.durable import sync_folder, write_whole

CARD = "run.json"
WEIGHTS = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"


class RunCard(BaseModel):
    """All that a run was asked to be and, once it is finished, how that went.

    `spacing_s` is the time between the frames of its clips. It is None if the run saw only stills.
    """

    model_config = ConfigDict(frozen=True)

    recipe_name: str
    recipe: Recipe
    classes: list[str]
    merged: list[list[int]] = []
    seed: int = 0
    minutes: float | None = None
    parent: str | None = None
    spacing_s: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    outcome: Outcome | None = None

    @property
    def merge(self) -> Merge:
        return Merge(self.merged, ClassSet.from_names(self.classes))


def write_card(folder: Path, card: RunCard) -> None:
    write_whole(folder / CARD, card.model_dump_json(indent=2).encode() + b"\n")
    sync_folder(folder)


def read_card(folder: Path) -> RunCard:
    with naming(folder / CARD):
        try:
            return RunCard.model_validate_json(read_text(folder / CARD))
        except ValidationError as error:
            raise InputError(f"does not describe a run: {error.errors()[0]['msg']}") from error


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    write_whole(path, save({name: value.cpu().contiguous() for name, value in tensors.items()}))


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: is missing or damaged ({error})") from error


def remove_checkpoint(folder: Path) -> None:
    """Also removes what a killed write left behind."""
    for file in (folder / CHECKPOINT, *folder.glob(".*.partial")):
        file.unlink(missing_ok=True)
