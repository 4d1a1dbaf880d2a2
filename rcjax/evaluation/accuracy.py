"""Exact accuracy on distorted images."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from rcjax.changes.change import Change, example_keys
from rcjax.changes.warps import TEST_DISTORTIONS, UniformWarp
from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.geometry import warp
from rcjax.core.sizes import Size
from rcjax.data.loader import Batch
from rcjax.hosts.predictor import Apply, Predictor


class Scores(NamedTuple):
    """Means over every example and repeat. `examples` counts each image once."""

    top1: float
    top5: float
    loss: float
    examples: int


def distort(batch: Batch, change: Change, repeat: Any, crop: int) -> Array:
    """What is drawn depends on nothing about the run, so all models meet the same images."""
    keys = example_keys(jax.random.fold_in(jax.random.key(0), repeat), batch.index)
    maps = jax.vmap(lambda key: change.affine(key, Size(*batch.image.shape[1:3])))(keys)
    pixels = warp(batch.image, maps, shape=(crop, crop))
    return jax.vmap(change.degrade)(pixels, keys)


def accuracy(
    predictor: Predictor,
    batches: Iterable[Batch],
    distortions: Mapping[str, Change],
    repeats: int = 1,
    on_answers: Callable[[str, np.ndarray], None] = lambda *_: None,
) -> dict[str, Scores]:
    """Scores each distortion, drawn `repeats` times per image, in one pass over the batches.

    `on_answers` is given each distortion's name, and rows of a label and the answer to it.
    """
    others = tuple(x for x in distortions.values() if not isinstance(x, UniformWarp))
    count = _counter(predictor.apply, predictor.preprocessing.crop, others)
    variables = parallel.replicate(predictor.variables)
    draws = {name: repeats if d.is_random else 1 for name, d in distortions.items()}
    totals = {name: np.zeros(3) for name in distortions}
    examples = 0
    for batch in batches:
        examples += int(batch.mask.sum())
        counts = [
            (name, count(variables, (*_selector(distortion, others), repeat), batch))
            for name, distortion in distortions.items()
            for repeat in range(draws[name])
        ]
        for name, (sums, answers) in jax.device_get(counts):
            totals[name] += sums
            on_answers(name, answers[answers[:, 2] == 1, :2])
    examples = sum(parallel.gather(examples))
    if not examples:
        raise RcjaxError("None of the test images can be read. Check the files named.")
    scores = {}
    for name, total in totals.items():
        top1, top5, loss = (total / (examples * draws[name])).tolist()
        scores[name] = Scores(top1, top5, loss, examples)
    return scores


def score_logits(logits: Array, batch: Batch) -> Array:
    """The batch's top-1 hits, top-5 hits and cross-entropy, summed over all devices."""
    _, best = jax.lax.top_k(logits, min(5, logits.shape[-1]))
    hits = best == batch.label[:, None]
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, batch.label)
    scores = jnp.stack([hits[:, 0], hits.any(axis=1), loss], axis=1)
    return jax.lax.psum(jnp.where(batch.mask[:, None], scores, 0).sum(axis=0), parallel.AXIS)


def _selector(distortion: Change, others: tuple[Change, ...]) -> tuple[int, Any]:
    """Uniform warps differ only in their ranges, so they share the branch after the `others`."""
    if isinstance(distortion, UniformWarp):
        return len(others), distortion.strength
    return others.index(distortion), TEST_DISTORTIONS["none"].strength


@functools.lru_cache(maxsize=8)  # A run scores one model many times, and should compile once.
def _counter(apply: Apply, crop: int, others: tuple[Change, ...]) -> Callable[..., Any]:
    def count(variables: Any, drawn: tuple[Array, Any, Array], batch: Batch) -> tuple[Array, Array]:
        branch, ranges, repeat = drawn
        changes = (*others, UniformWarp("", *ranges))
        branches = [functools.partial(distort, batch, change, repeat, crop) for change in changes]
        logits = apply(variables, jax.lax.switch(branch, branches)).logits
        answers = jnp.stack([batch.label, logits.argmax(axis=1), batch.mask], axis=1)
        return score_logits(logits, batch), jax.lax.all_gather(answers, parallel.AXIS, tiled=True)

    return parallel.over_batch(count)
