"""Labelled frames as a torch `Dataset`, for other people's training code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from lapdata.domain.arrays import Mask
from lapdata.domain.errors import naming
from lapdata.formats.images import read_picture

Item = dict[str, Any]


@dataclass(frozen=True, slots=True)
class LabelledFrame:
    """`mask` must be picklable, since workers get a copy. `clip` may be empty."""

    frame: str
    patient: str
    image: Path
    mask: Callable[[], Mask]
    clip: Sequence[Path] = ()


class FrameDataset(Dataset[Item]):
    """Holds no open file or database, so it works in any kind of `DataLoader` worker."""

    def __init__(
        self,
        frames: Sequence[LabelledFrame],
        classes: Mapping[int, str],
        transform: Callable[[Item], Any] | None,
    ) -> None:
        self.classes = dict(classes)
        self._frames, self._transform = frames, transform

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> Any:
        one = self._frames[index]
        item: Item = {"frame": one.frame, "patient": one.patient, "image": _tensor(one.image)}
        with naming(f"the mask of frame {one.frame}"):
            item["mask"] = torch.tensor(one.mask(), dtype=torch.int64)
        if one.clip:
            item["clip"] = torch.stack([_tensor(file) for file in one.clip])
        return self._transform(item) if self._transform else item


def _tensor(file: Path) -> torch.Tensor:
    with naming(file):
        return torch.tensor(read_picture(file)).permute(2, 0, 1).contiguous() / 255
