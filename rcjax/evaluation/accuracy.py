"""Exact accuracy on distorted images."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from rcjax.changes.change import Change
from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.geometry import warp
from rcjax.data.loader import Batch
from rcjax.evaluation.distortions import draw
from rcjax.hosts.predictor import Apply, Predictor


class Scores(NamedTuple):
    """Means over every example and repeat. `examples` counts each image once."""

    top1: float
    top5: float
    loss: float
    examples: int


def distort(batch: Batch, ranges: Any, repeat: Any, crop: int) -> Array:
    maps = jax.vmap(lambda index: draw(ranges, repeat, index, batch.image.shape[1]))(batch.index)
    return warp(batch.image, maps, shape=(crop, crop))


def accuracy(
    predictor: Predictor,
    batches: Iterable[Batch],
    distortions: Mapping[str, Change],
    repeats: int = 1,
) -> dict[str, Scores]:
    """Scores each uniform warp, drawn `repeats` times per image, in one pass over the batches."""
    count = _counter(predictor.apply, predictor.preprocessing.crop)
    variables = parallel.replicate(predictor.variables)
    draws = {name: repeats if is_random(d) else 1 for name, d in distortions.items()}
    totals = {name: np.zeros(3) for name in distortions}
    examples = 0
    for batch in batches:
        examples += int(batch.mask.sum())
        counts = [
            (name, count(variables, (distortion.strength, repeat), batch))
            for name, distortion in distortions.items()
            for repeat in range(draws[name])
        ]
        for name, values in counts:
            totals[name] += np.asarray(values)
    examples = sum(parallel.gather(examples))
    if not examples:
        raise RcjaxError("None of the test images can be read. Check the files named.")
    scores = {}
    for name, total in totals.items():
        top1, top5, loss = (total / (examples * draws[name])).tolist()
        scores[name] = Scores(top1, top5, loss, examples)
    return scores


def is_random(distortion: Change) -> bool:
    return any(low != high for low, high in distortion.strength)


def score_logits(logits: Array, batch: Batch) -> Array:
    """The batch's top-1 hits, top-5 hits and cross-entropy, summed over all devices."""
    _, best = jax.lax.top_k(logits, min(5, logits.shape[-1]))
    hits = best == batch.label[:, None]
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, batch.label)
    scores = jnp.stack([hits[:, 0], hits.any(axis=1), loss], axis=1)
    return jax.lax.psum(jnp.where(batch.mask[:, None], scores, 0).sum(axis=0), parallel.AXIS)


@functools.lru_cache(maxsize=8)  # A run scores one model many times, and should compile once.
def _counter(apply: Apply, crop: int) -> Callable[..., Array]:
    def count(variables: Any, drawn: tuple[Any, Array], batch: Batch) -> Array:
        pixels = distort(batch, *drawn, crop)
        return score_logits(apply(variables, pixels).logits, batch)

    return parallel.over_batch(count)
