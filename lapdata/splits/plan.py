"""What the researcher has asked of the split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

from lapdata.domain.errors import UsageError, did_you_mean
from lapdata.domain.patients import Side, name_key
from lapdata.domain.presets import PUBLISHED_SPLITS

INTERNAL_SIDES = (Side.TRAIN, Side.VAL, Side.TEST)
FOLDED_SIDES = (Side.TRAIN, Side.VAL)
MOST_FOLDS = 100


@dataclass(frozen=True, slots=True)
class Plan:
    """`ratios` are of train, val and test, and `external` names whole centres."""

    ratios: tuple[float, ...] = (0.7, 0.1, 0.2)
    external: tuple[str, ...] = ()
    published: str | None = None
    folds: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        if self.published is not None and self.published not in PUBLISHED_SPLITS:
            hint = did_you_mean(self.published, PUBLISHED_SPLITS)
            raise UsageError(f'there is no published split "{self.published}"{hint}')
        if not 2 <= self.folds <= MOST_FOLDS:
            raise UsageError(f"--folds is from 2 to {MOST_FOLDS}")
        if not 0 <= self.seed < 2**32:
            raise UsageError(f"--seed is from 0 to {2**32 - 1}")

    def side_of(self, name: str, centre: str) -> Side | None:
        """The side that this patient must have, if the plan says."""
        if name_key(centre) in map(name_key, self.external):
            return Side.EXTERNAL
        if self.published is None or len(numbers := re.findall(r"\d+", name)) != 1:
            return None
        sides = PUBLISHED_SPLITS[self.published].items()
        return next((side for side, listed in sides if int(numbers[0]) in listed), None)


def parse_ratios(given: str | Sequence[float]) -> tuple[float, ...]:
    """Shares of train, val and test that add up to 1, from numbers on any scale."""
    parts: Sequence[str | float] = given
    if isinstance(given, str):
        # Between slashes or colons, a comma is a decimal one.
        text = given.replace(",", ".") if re.search("[/:;]", given) else given
        parts = re.findall(r"[^/:;,\s%]+", text)
    try:
        ratios = [float(part) for part in parts]
    except ValueError:
        ratios = []
    if len(ratios) != 3 or not isfinite(sum(ratios)) or min(ratios) < 0 or ratios[0] == 0:
        raise UsageError(
            "--ratios takes three numbers for train, val and test, such as 70/10/20 or 80/20/0"
        )
    return tuple(round(ratio / sum(ratios), 9) for ratio in ratios)
