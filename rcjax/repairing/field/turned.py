"""Notices that some field photos lie on their side, or upside down."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Int
from scipy import stats

from rcjax.data.dataset import Dataset
from rcjax.repairing.orienting import upright

_PHOTOS = 100  # Of each kind, that the test runs on.
# By how much another turn looks more upright, as a share of a clean photo's usual lead.
_LIKELY, _CLEAR = 0.25, 0.7
_MISTAKEN, _SIGNIFICANCE = 0.08, 0.005  # So many upright photos look clearly turned, if degraded.

Embed = Callable[[Dataset, int], np.ndarray]  # Photos that are turned by some quarters.


def turns_back(
    embed: Embed, clean: Dataset, field: Dataset, groups: np.ndarray
) -> Int[np.ndarray, "photos"]:
    """The quarters that set each field photo upright. All are 0 unless many need some."""

    def by_turn(photos: Dataset, indices: np.ndarray) -> upright.Embeddings:
        return np.stack([embed(photos.take(indices), n) for n in range(4)], axis=1)

    none = np.zeros(field.size, int)
    embeddings = by_turn(clean, np.arange(clean.size)[:_PHOTOS])
    if not upright.host_sees_upright(embeddings):
        return none
    direction = upright.upright_direction(embeddings)
    usual = np.median(-_margins(embeddings @ direction))

    first, rest = np.split(np.arange(field.size), [_PHOTOS])
    scores = by_turn(field, first) @ direction / usual
    is_clear = _margins(scores) > _CLEAR
    subsets = [is_clear, *(is_clear[groups[first] == x] for x in np.unique(groups[first]))]
    if min(stats.binom.sf(x.sum() - 1, len(x), _MISTAKEN) for x in subsets) > _SIGNIFICANCE:
        return none
    if len(rest):
        scores = np.concatenate([scores, by_turn(field, rest) @ direction / usual])
    return np.where(_margins(scores) > _LIKELY, scores.argmax(axis=1), 0)


def _margins(scores: np.ndarray) -> np.ndarray:
    return scores[:, 1:].max(axis=1) - scores[:, 0]
