"""Exact nearest neighbours, in a gallery that need not fit in memory."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int

_BLOCK = 2048  # Queries and gallery vectors that are compared at once.

Vectors = Float[np.ndarray, "vectors dimensions"]


def descriptor(embeddings: Vectors) -> Vectors:
    """RC-CNN's descriptor: the signed square root of each value, scaled to unit length.

    >>> descriptor(np.array([[9, -16], [0, 0]])).tolist()
    [[0.6, -0.8], [0.0, 0.0]]
    """
    roots = np.copysign(np.sqrt(np.abs(embeddings), dtype=float), embeddings)
    return roots / np.maximum(np.sqrt(np.einsum("vd,vd->v", roots, roots)), 1e-30)[:, None]


def nearest(
    queries: Vectors, gallery: Iterable[Vectors], top: int
) -> tuple[Int[np.ndarray, "queries top"], Float[np.ndarray, "queries top"]]:
    """The rows of the gallery's parts that are nearest to each query, and how far they are.

    The distance is Euclidean, between descriptors. It is computed in float64, because float32
    can't tell a near-duplicate from a copy.
    """
    queries = descriptor(queries)
    # With a 1 added to each query and |g|^2 to each gallery vector, a matmul gives |g|^2 - 2 q.g.
    probes = np.c_[-2 * queries, np.ones(len(queries))]
    index, cost = np.zeros((len(queries), top), int), np.full((len(queries), top), np.inf)
    seen = 0
    for block in (part[i : i + _BLOCK] for part in gallery for i in range(0, len(part), _BLOCK)):
        block = descriptor(block)
        block = np.c_[block, np.einsum("vd,vd->v", block, block)]
        for start in range(0, len(queries), _BLOCK):
            rows = slice(start, start + _BLOCK)
            _keep_best(index[rows], cost[rows], probes[rows] @ block.T, seen)
        seen += len(block)
    order = np.lexsort((index, cost))[:, :seen]
    index, cost = (np.take_along_axis(x, order, axis=1) for x in (index, cost))
    return index, np.sqrt(np.maximum(cost + np.square(queries).sum(axis=1, keepdims=True), 0))


def _keep_best(index: np.ndarray, cost: np.ndarray, new: np.ndarray, first: int) -> None:
    """Merges `new` costs into each query's best, in place. It skips queries that gain nothing."""
    top, rows = cost.shape[1], np.flatnonzero(new.min(axis=1) < cost.max(axis=1))
    costs = np.c_[cost[rows], new[rows]]
    best = np.argpartition(costs, top - 1, axis=1)[:, :top]
    earlier = np.take_along_axis(index[rows], np.minimum(best, top - 1), axis=1)
    index[rows] = np.where(best < top, earlier, first + best - top)
    cost[rows] = np.take_along_axis(costs, best, axis=1)
