"""Measurements that bear on whether one class of a mask is missing or misnamed."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.geometry.bitmaps import Region
from lapdata.qc.sight import CELLS, Floats, Sight, stretched

_MOST_PARTS = 3
_SURE, _PLAIN_AREA = 0.8, 0.02


@dataclass(frozen=True, slots=True)
class Clue:
    """`measures` mean nothing until they are weighed. The rest is for the message: the region in
    question, the class that it may really be, the way to where it belongs, and whether it is
    `plain` that more is unlabelled than a shift of the class's label could have laid bare."""

    measures: Floats
    region: Region
    other: int = BACKGROUND
    way: tuple[int, int] = (0, 0)
    plain: bool = False


def classes_in(mask: Mask) -> list[int]:
    drawn = np.flatnonzero(np.bincount(stretched(mask, CELLS).ravel())).tolist()
    return [class_id for class_id in drawn if class_id not in (BACKGROUND, IGNORE)]


def parts_of(region: Region) -> list[Region]:
    """Its largest separate parts, the largest first."""
    _, numbers, facts, _ = cv2.connectedComponentsWithStats(region.view(np.uint8))
    areas = facts[1:, cv2.CC_STAT_AREA]
    largest = np.argsort(-areas, kind="stable")[:_MOST_PARTS]
    return [numbers == i + 1 for i in largest if areas[i] >= 0.1 * areas.max()]


def missing(sight: Sight, mask: Mask, class_id: int) -> Clue:
    """How much the model sees of the class in the background, and how much it is to be expected."""
    cells = stretched(mask, CELLS)
    own = cells == class_id
    free = (cells == BACKGROUND) & ~_grown(own, 4)
    bare = np.mean(free & (sight.chances[class_id] > _SURE))
    plain = bool(bare > max(own.mean(), _PLAIN_AREA))
    return replace(_unmarked(sight, cells, class_id, free), plain=plain)


def absorbed(sight: Sight, mask: Mask, class_id: int) -> Clue:
    """The same under other classes' labels. `other` is the label that lies on it."""
    cells = stretched(mask, CELLS)
    labelled = (cells != BACKGROUND) & (cells != IGNORE)
    clue = _unmarked(sight, cells, class_id, labelled)
    weights = (sight.chances[class_id] * (clue.region + 0.001))[labelled]
    other = int(np.bincount(cells[labelled], weights).argmax())
    theirs = cells == other
    likest = max(parts_of(theirs), key=lambda part: _mean(sight.chances[class_id], part))
    measures = [
        _mean(sight.logs[class_id], likest),
        _mean(sight.logs[other], likest),
        _mean(sight.logs[other], clue.region),
        np.log(np.count_nonzero(likest)),
        *sight.nearby[:, other],
    ]
    return Clue(np.append(clue.measures, np.array(measures, np.float32)), clue.region, other)


def _unmarked(sight: Sight, cells: Mask, class_id: int, free: Region) -> Clue:
    chance = sight.chances[class_id]
    seen = chance * free
    as_labelled = np.take_along_axis(sight.chances, (cells * (cells != IGNORE))[None], 0)[0]
    against_label = chance / (chance + as_labelled) * free
    fine = _blurred(seen, 1.5)
    blob = parts_of(fine >= fine.max() / 2)[0]
    labelled = cells != BACKGROUND
    rim = _grown(blob, 2) & ~blob
    gaps = ~_grown(~_grown(labelled, 6), 6)
    measures = [
        _logit(fine.max()),
        _logit(_blurred(seen, 4).max()),
        _logit(_blurred(against_label, 1.5).max()),
        _logit(_blurred(against_label, 3).max()),
        _logit(_blurred(seen * gaps, 2).max()),
        _logit(_blurred(chance, 2).max()),
        np.log1p(seen.sum()),
        np.log1p(np.count_nonzero(seen > 0.8)),
        seen.sum() / chance.sum(),
        _mean(labelled, rim),
        _mean(cells == class_id, _grown(blob, 6) & ~blob),
        np.log1p(np.count_nonzero(cells == class_id)),
        *sight.nearby[:, class_id],
        *_shown(sight, cells),
        *surroundings(sight, cells, blob),
        *np.log1p(np.bincount(cells.ravel(), minlength=256)[: len(sight.chances)]),
    ]
    return Clue(np.array(measures, np.float32), blob)


def misnamed(sight: Sight, mask: Mask, class_id: int) -> Clue:
    """How much more the class's region, or a part of it, looks like another class."""
    cells = stretched(mask, CELLS)
    own, shown = cells == class_id, _shown(sight, cells)
    rivals = sorted(sight.looked_for - {class_id})
    # A small class is never likely, so each is measured against its own share of the frame.
    usual = np.log(sight.chances.mean((1, 2)) + 0.01) / 2
    whole = sight.logs[:, own].mean(1) - usual
    parts = parts_of(own)
    looks = [sight.logs[:, part].mean(1) - usual for part in parts]
    leads = [look[rivals].max() - look[class_id] for look in looks]
    worst = int(np.argmax(leads))
    other = rivals[int(np.argmax((looks[worst] - shown)[rivals]))]
    theirs = cells == other
    traded = _mean(sight.logs[class_id] - sight.logs[other], theirs) if theirs.any() else -3.0
    absent = [rival for rival in rivals if not shown[rival]]
    inside = _blurred(sight.chances[rivals].max(0) * own, 2).max()
    inside_absent = _blurred(sight.chances[absent].max(0) * own, 2).max() if absent else 0.0
    size = np.log(np.count_nonzero(own) / 200)
    measures = [
        leads[worst],
        whole[rivals].max() - whole[class_id],
        max(leads[worst], 0),
        whole[class_id],
        looks[worst][class_id],
        _logit(_mean(sight.chances[class_id], own)),
        _logit(inside),
        _logit(inside_absent),
        traded,
        *fit(sight, own, class_id),
        shown[other],
        size,
        size**2,
        np.log(np.count_nonzero(parts[worst]) / 200),
        len(parts) > 1,
        *sight.nearby[:, class_id],
        *sight.nearby[:, other] * (1 - shown[other]),
        max(sight.nearby[0, absent], default=0),
        *shown,
        *_form(parts[worst]),
        *surroundings(sight, cells, parts[worst]),
        *(looks[worst] - looks[worst][class_id]).clip(-6, 6),
    ]
    return Clue(np.array(measures, np.float32), parts[worst], other)


def fit(sight: Sight, region: Region, class_id: int) -> list[float]:
    """How much of the model's view of the class the region covers, and how much there is."""
    chance = sight.chances[class_id]
    inside, near = chance[region].sum(), chance[_grown(region, 8)].sum()
    shares = (inside / np.count_nonzero(region), inside / near, inside / chance.sum())
    return [*map(_logit, shares), np.log1p(chance.sum())]


def surroundings(sight: Sight, cells: Mask, region: Region) -> list[float]:
    """How much of each class lies against the region and whether it lies near, how the region's
    colour differs from that around it, and how varied it is."""
    rims = [_grown(region, reach) & ~region for reach in (1, 5)]
    count = len(sight.chances)
    close, near = (np.bincount(cells[rim], minlength=256)[:count] for rim in rims)
    inside = sight.cell_colours[region]
    contrast = [_mean(sight.cell_colours[..., part], rims[0]) for part in range(3)] - inside.mean(0)
    return [
        *np.sqrt(close / np.maximum(close.sum(), 1)),
        *(near > 0),
        *np.arcsinh(contrast / 2),
        *np.log1p(inside.std(0)),
    ]


def _form(region: Region) -> list[float]:
    """Its thickness, its length in widths, how much of it the frame cuts off, and its place."""
    depth = cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 3)
    thickness = min(float(depth.max()), CELLS[0])
    rows, columns = np.nonzero(region)
    narrow, long = np.linalg.eigvalsh(np.cov(rows, columns, bias=True)) + 0.3
    at_edge = sum(line.sum() for line in (region[0], region[-1], region[:, 0], region[:, -1]))
    return [
        np.log(thickness),
        np.log(long / narrow),
        np.log(len(rows) / np.sqrt(long * narrow)),
        np.log1p(at_edge),
        rows.mean() / CELLS[1],
        abs(columns.mean() / CELLS[0] - 0.5),
    ]


def _shown(sight: Sight, cells: Mask) -> Floats:
    counts = np.bincount(cells.ravel(), minlength=len(sight.chances))
    return (counts[: len(sight.chances)] > 0).astype(np.float32)


def _grown(region: Region, cells: int) -> Region:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * cells + 1, 2 * cells + 1))
    return np.asarray(cv2.dilate(region.view(np.uint8), disc)).view(np.bool_)


def _blurred(values: Floats, cells: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), cells), np.float32)


def _mean(values: Floats | Region, region: Region) -> float:
    return float(values[region].mean()) if region.any() else 0.0


def _logit(chance: float | np.floating) -> float:
    return float(np.log((chance + 0.003) / (1.003 - chance)))
