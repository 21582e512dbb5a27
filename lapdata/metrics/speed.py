"""How many frames a model gets through."""

import time
from collections.abc import Callable, Iterable, Sequence

_WARM_UP_FRAMES = 2


def frames_per_second[Frame](
    predict: Callable[[Sequence[Frame]], Iterable[object]],
    frames: Sequence[Frame],
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Outputs a second after a warm-up. `predict` gives one for each distinct frame."""
    for _ in predict(frames[:_WARM_UP_FRAMES]):
        pass
    started = clock()
    outputs = sum(1 for _ in predict(frames))
    return outputs / (clock() - started)
