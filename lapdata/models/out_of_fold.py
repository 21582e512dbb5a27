"""Heads for judging training frames: each frame gets one that never saw its patient."""

from collections import Counter
from collections.abc import Sequence

from lapdata.models.patch_head import LabelledPatches, PatchHead, fit_head

FOLDS = 5


class OutOfFold:
    """`groups[i]` names the patient of `frames[i]`, or all who are linked to that patient."""

    def __init__(self, frames: Sequence[LabelledPatches], groups: Sequence[int]) -> None:
        sizes = Counter(groups)
        loads = [0] * min(FOLDS, len(sizes))
        self._fold_of: dict[int, int] = {}
        for group, size in sizes.most_common():
            self._fold_of[group] = fold = loads.index(min(loads))
            loads[fold] += size
        folds = [self._fold_of[group] for group in groups]
        self._heads = [
            fit_head([frame for frame, own in zip(frames, folds, strict=True) if own != fold])
            for fold in range(len(loads))
        ]

    def head_for(self, group: int) -> PatchHead:
        """Any head will do for a group that none was fitted on."""
        return self._heads[self._fold_of.get(group, 0)]
