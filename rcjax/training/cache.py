"""Computes the frozen part of a step once per example, instead of once per epoch."""

import functools
import logging
import math
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np

from rcjax.core import parallel
from rcjax.core.progress import progress_bar
from rcjax.core.trees import rows
from rcjax.data.loader import Batch, Loader
from rcjax.training.step import Method, Variables

logger = logging.getLogger(__name__)

Stream = Callable[[int, int], Generator[Any, None, None]]  # The batches from a step to another.


def feed(
    method: Method,
    encode: Callable[[Variables, Batch], Any] | None,
    frozen: Variables,
    loader: Loader,
    *,
    seed: int,
    steps: int,
    budget: float,
) -> tuple[Method, Stream]:
    """Connects a method whose loss takes `encode(frozen, batch)` to a loader.

    If examples repeat and all their encodings fit in `budget` bytes of main memory, they are
    computed once. Otherwise `encode` runs inside each step. The results differ only by rounding.
    Without `encode`, the method takes the loader's batches as they are.
    """
    images = functools.partial(loader.shuffled, seed)
    if encode is None:
        return method, images
    whole_batch = parallel.join_shares(loader.blank_batch())
    shapes = jax.eval_shape(encode, frozen, whole_batch)
    needed = len(loader) * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
    repeats = steps > len(loader)
    if repeats and needed > budget:
        logger.info("Not caching the host's features, which would take %.1f GB.", needed / 1e9)
    if not repeats or needed > budget:
        return encoding_each_step(method, encode), images

    def cached(start: int, stop: int) -> Generator[Any, None, None]:
        cache = _fill(encode, frozen, loader, shapes) if start < stop else None
        order = loader.shuffled_indices(seed)
        return (rows(cache, order[step][loader.rows]) for step in range(start, stop))

    logger.info("The host's features are cached, in %d MB.", math.ceil(needed / 1e6))
    return method, cached


def encoding_each_step(method: Method, encode: Callable[[Variables, Batch], Any]) -> Method:
    """The method with `encode` inside its loss, so that it takes the loader's own batches."""

    def loss(variables: Variables, frozen: Variables, batch: Batch, key: jax.Array) -> Any:
        return method.loss(variables, frozen, encode(frozen, batch), key)

    return method._replace(loss=loss)


def _fill(encode: Callable[..., Any], frozen: Variables, loader: Loader, shapes: Any) -> Any:
    """Encodes every example, in a fixed order so that a resumed run gets the same bits."""
    run = parallel.over_batch(lambda frozen, _, batch: encode(frozen, batch), per_example=True)
    frozen = parallel.replicate(frozen)
    cache = jax.tree.map(lambda x: np.empty((len(loader), *x.shape), x.dtype), shapes)
    batches = progress_bar(loader.in_order_as_trained(), "Caching", len(loader), share=0.3)
    for number, batch in enumerate(batches):
        encoded = jax.tree.leaves(parallel.join_shares(run(frozen, None, batch)))
        for store, values in zip(jax.tree.leaves(cache), encoded, strict=True):
            store[number] = values
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), cache)
