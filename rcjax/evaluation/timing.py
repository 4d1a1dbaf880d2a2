"""How long a repair takes against its host, where that can be told."""

import math
import statistics
from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

from rcjax.data.batching import IN_FLIGHT, batch_size
from rcjax.data.dataset import Dataset
from rcjax.data.images import Picture
from rcjax.data.streaming import SkippedImages, readable
from rcjax.hosts.predictor import _REPAIRED_BATCHES, Predictor, answers_for

_LEAST_PHOTOS, _MOST_PHOTOS = 32, 4096  # In a round.
_LEAST_SECONDS = 0.1  # In a shorter round, starting up would count.
_ROUNDS = 8  # At most.
_TOLERANCE = 0.1


class Times(NamedTuple):
    """Seconds for a photo."""

    host: float
    repair: float


def compare_times(
    host: Predictor, repair: Predictor, squares: Sequence[Picture], photos: Dataset
) -> Times | None:
    """The times that `predict` would take, or None if the rounds disagree on their ratio.

    The models see the `squares`. Each is charged for reading its original among the `photos`.
    """
    fit, photos = host.preprocessing.fit, photos.for_scale(host.preprocessing.scale)

    def read(place: int) -> Picture:
        fit(photos.read(place % len(squares))[0])
        return squares[place % len(squares)]

    def seconds(model: Predictor, start: int, count: int) -> float:
        began = perf_counter()
        for _ in answers_for(model, readable(range(start, start + count), read, SkippedImages())):
            pass
        return (perf_counter() - began) / count

    for model in (host, repair):
        seconds(model, 0, 1)  # Compiles.
    count = _whole_batches(host, _LEAST_PHOTOS)
    while count < _MOST_PHOTOS and count * seconds(host, 0, count) < _LEAST_SECONDS:
        count *= 2
    # A repair may take far larger batches. The host takes as long on any photo, so it needs fewer.
    repair_count = _whole_batches(repair, count)
    turns = [(host, _whole_batches(host, max(count, repair_count // 4))), (repair, repair_count)]

    host_times, ratios = [], []
    for number in range(_ROUNDS):
        # They take turns to go first, so that a machine's slow spell hits both.
        step = -1 if number % 2 else 1
        spent = [seconds(model, number * size, size) for model, size in turns[::step]][::step]
        host_times.append(spent[0])
        ratios.append(spent[1] / spent[0])
        if _agree(ratios):
            usual = statistics.median(host_times)
            return Times(usual, usual * statistics.median(ratios))
    return None


def _whole_batches(model: Predictor, least: int) -> int:
    """Photos that fill every batch in flight, as in a long job. One alone leaves cores idle."""
    size = batch_size(model.preprocessing.size, _REPAIRED_BATCHES if model._packs else 1)
    return IN_FLIGHT * size * math.ceil(least / (IN_FLIGHT * size))


def _agree(ratios: list[float]) -> bool:
    """Four of four, five of six or six of eight must be near their median."""
    median = statistics.median(ratios)
    near = sum(abs(ratio / median - 1) <= _TOLERANCE for ratio in ratios)
    return near >= (len(ratios) + 4) / 2
