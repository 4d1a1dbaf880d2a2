"""Times a repair against its host."""

import math
import statistics
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from rcjax.core import parallel
from rcjax.data.batching import IN_FLIGHT, batch_size
from rcjax.data.dataset import Dataset
from rcjax.data.images import Picture
from rcjax.data.streaming import SkippedImages, readable
from rcjax.hosts.predictor import Predictor, answers_for

_MIN_PHOTOS, _MAX_PHOTOS = 32, 4096  # In a round.
_LEAST_SECONDS = 0.1  # In a shorter round, starting up would count.
_ROUNDS = 8  # At most.
_TOLERANCE = 0.1


class Times(NamedTuple):
    """Seconds for a photo."""

    host: float
    repair: float


def compare_times(
    host: Predictor,
    repair: Predictor,
    pictures: Sequence[Picture],
    photos: Dataset,
    keep: Callable[[Predictor, int, Any], None] = lambda *_: None,
    earlier: Times | None = None,
) -> Times | None:
    """The times that `predict` would take, or None if the machine is too unsteady to tell.

    The models see the `pictures`. Each is charged for reading its original among the `photos`.
    `keep` is given each answer after its model and its picture's place, to save running it again.
    With their `earlier` times on other pictures, the models need no warming up.
    """
    fit, photos = host.preprocessing.fit, photos.for_scale(host.preprocessing.scale)

    def read(place: int) -> Picture:
        fit(photos.read(place % len(pictures))[0])
        return pictures[place % len(pictures)]

    def seconds(model: Predictor, start: int, count: int) -> float:
        began = perf_counter()
        places = range(start, start + count)
        for place, row in answers_for(model, readable(places, read, SkippedImages())):
            keep(model, place % len(pictures), row)
        return (perf_counter() - began) / count

    # As in a long job, every batch in flight is full. One alone would leave cores idle.
    batch = batch_size(host.preprocessing.fitted_size) * parallel.local_device_count()
    count = IN_FLIGHT * batch * math.ceil(_MIN_PHOTOS / (IN_FLIGHT * batch))
    for model in () if earlier else (host, repair):
        seconds(model, 0, max(2, batch))  # Compiles.

    def pace(count: int) -> float:
        return earlier.host if earlier else seconds(host, 0, count)

    while count < _MAX_PHOTOS and count * pace(count) < _LEAST_SECONDS:
        count *= 2

    host_times, ratios = [], []
    for number in range(_ROUNDS):
        # They take turns to go first, so that a machine's slow spell hits both.
        order = (repair, host) if number % 2 else (host, repair)
        start = number % (_ROUNDS // 2) * count
        spent = {model: seconds(model, start, count) for model in order}
        host_times.append(spent[host])
        ratios.append(spent[repair] / spent[host])
        if _agree(ratios) or _repeat(ratios):
            usual = statistics.median(host_times)
            return Times(usual, usual * statistics.median(ratios))
    return None


def _agree(ratios: list[float]) -> bool:
    """Four of four, five of six or six of eight must be near their median."""
    median = statistics.median(ratios)
    near = sum(abs(ratio / median - 1) <= _TOLERANCE for ratio in ratios)
    return near >= (len(ratios) + 4) / 2


def _repeat(ratios: list[float]) -> bool:
    """Whether the later rounds match the earlier, which had the same photos.

    A repair spends more on a doubtful photo, so rounds can differ even on a steady machine.
    """
    pairs = zip(ratios, ratios[_ROUNDS // 2 :], strict=False)
    return len(ratios) == _ROUNDS and all(abs(a / b - 1) <= _TOLERANCE / 2 for a, b in pairs)
