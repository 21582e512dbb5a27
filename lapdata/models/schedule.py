"""The input size and the learning rate as a run goes on."""

import math
from collections.abc import Sequence
from statistics import median

from lapdata.domain.examples import Example
from lapdata.models.checkpoints import Position
from lapdata.models.recipes import Training
from lapdata.models.segmenter import Size

_SIDE_STEP = 32
_FITTED_WIDTHS = (128, 768)
_WANTED_VIEWS = 2800
"""With fewer training views than this, more steps pay better than more pixels."""
_WANTED_EPOCHS = 5
_WARM_UP = 0.04
_LAST_SHARE = 0.01
"""Of the peak rate, where the cosine ends."""
_GROWING = 0.3, 0.8
"""The stretch of a run in which the input grows from its first size to its last."""
_CUT_AFTER, _STOP_AFTER = 5, 10


def size_for(width: float, aspect: float) -> Size:
    """The nearest size that needs no padding."""
    across, down = (max(2, round(side / _SIDE_STEP)) for side in (width, width / aspect))
    return across * _SIDE_STEP, down * _SIDE_STEP


def usual_aspect(examples: Sequence[Example]) -> float:
    """The median of width / height. A strip counts as 1:2, so that the input stays bounded."""
    return max(0.5, median(example.width / example.height for example in examples))


def fitted_size(affordable_pixels: float, aspect: float, examples: Sequence[Example]) -> Size:
    """The largest input of which enough views fit the budget, and no larger than the frames."""
    views = max(_WANTED_VIEWS, _WANTED_EPOCHS * len(examples))
    width = math.sqrt(max(0, affordable_pixels) / views * aspect)
    least, most = _FITTED_WIDTHS
    return size_for(min(max(width, least), most, median(e.width for e in examples)), aspect)


def size_at(done: float, last: Size, training: Training) -> Size:
    start, end = _GROWING
    grown = min(max((done - start) / (end - start), 0), 1)
    scale = training.first_scale + (1 - training.first_scale) * grown
    return size_for(last[0] * scale, last[0] / last[1])


def rate_factor(position: Position, training: Training) -> float:
    if training.schedule == "plateau":
        return 0.1**position.rate_cuts
    if training.schedule == "cosine":
        return _LAST_SHARE + (1 - _LAST_SHARE) * (1 + math.cos(math.pi * position.done)) / 2
    return min(0.1 + position.done / _WARM_UP, 1, (1 - position.done) / 0.7)


def note_epoch_loss(position: Position, loss: float) -> None:
    """The plateau schedule: cut the rate after 5 epochs without a lower loss, stop after 10."""
    if position.lowest_loss is None or loss < position.lowest_loss:
        position.lowest_loss, position.stale_epochs = loss, 0
        return
    position.stale_epochs += 1
    if position.stale_epochs == _CUT_AFTER:
        position.rate_cuts += 1
    if position.stale_epochs == _STOP_AFTER:
        position.done = 1
