"""A run's exact accuracy on distorted images, on all of its devices."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array

from rcjax.changes.change import Change
from rcjax.changes.warps import UniformWarp
from rcjax.core import parallel
from rcjax.core.geometry import warp
from rcjax.core.sizes import Size
from rcjax.core.trees import joined, rows
from rcjax.data.loader import Batch
from rcjax.evaluation.eval_set import NothingReadableError
from rcjax.evaluation.inputs import CLEAN, draw_key
from rcjax.hosts.predictor import Apply, Predictor


class Scores(NamedTuple):
    """Means over every image and repeat, and the `labels` and `answers` behind them."""

    top1: float
    top5: float
    loss: float
    examples: int  # Each image counts once.
    labels: np.ndarray
    answers: np.ndarray


def distort(batch: Batch, change: Change, repeat: Any, size: Size) -> Array:
    """Makes one draw of a change for each image, and crops the result to `size`."""
    keys = jax.vmap(functools.partial(draw_key, repeat))(batch.index)
    maps = jax.vmap(lambda key: change.affine(key, Size(*batch.image.shape[1:3])))(keys)
    return jax.vmap(change.degrade)(warp(batch.image, maps, shape=size), keys)


def accuracy(
    model: Predictor, batches: Iterable[Batch], changes: Mapping[str, Change], repeats: int = 1
) -> dict[str, Scores]:
    """Scores each change, drawn `repeats` times per image, in one pass over the batches."""
    others = tuple(x for x in changes.values() if not isinstance(x, UniformWarp))
    step = _eval_step(model.apply, model.preprocessing.input_size, others)
    variables = parallel.replicate(model.variables)
    results: dict[str, list[Any]] = {name: [] for name in changes}
    draws = {name: repeats if change.is_random else 1 for name, change in changes.items()}
    for batch in batches:
        launched = [
            (name, step(variables, (*_branch(change, others), repeat), batch))
            for name, change in changes.items()
            for repeat in range(draws[name])
        ]
        for name, (mask, result) in jax.device_get(launched):
            if mask.any():
                results[name].append(rows(result, mask))
    if not any(results.values()):
        raise NothingReadableError
    return {name: _scores(*joined(results[name]), draws=draws[name]) for name in changes}


def _scores(labels: np.ndarray, best: np.ndarray, losses: np.ndarray, *, draws: int) -> Scores:
    hits = best == labels[:, None]
    top1, top5, loss = (float(x.mean(dtype=float)) for x in (hits[:, 0], hits.any(axis=1), losses))
    return Scores(top1, top5, loss, len(labels) // draws, labels, best[:, 0])


def _branch(change: Change, others: tuple[Change, ...]) -> tuple[int, Any]:
    """Uniform warps differ only in their ranges, so they share the branch after the `others`."""
    if isinstance(change, UniformWarp):
        return len(others), change.strength
    return others.index(change), CLEAN.strength


@functools.lru_cache(maxsize=8)  # A run scores one model many times, and should compile once.
def _eval_step(apply: Apply, size: Size, others: tuple[Change, ...]) -> Callable[..., Any]:
    def step(variables: Any, drawn: tuple[Array, Any, Array], batch: Batch) -> Any:
        branch, ranges, repeat = drawn
        changes = (*others, UniformWarp("", *ranges))
        branches = [functools.partial(distort, batch, change, repeat, size) for change in changes]
        logits = apply(variables, jax.lax.switch(branch, branches)).logits
        _, best = jax.lax.top_k(logits, min(5, logits.shape[-1]))
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, batch.label)
        result = batch.mask, (batch.label, best, loss)
        return jax.lax.all_gather(result, parallel.AXIS, tiled=True)

    return parallel.over_batch(step)
