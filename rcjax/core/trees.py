"""Pytrees whose arrays all have a row for each example."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from rcjax.core import memory

Tree = TypeVar("Tree")


def count(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def rows(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda x: x[index], tree)


def by_chunks(function: Callable[[Any], Tree], x: Any, chunk: int) -> Tree:
    """Applies a function of rows to a few at a time, in a program that is being compiled."""
    if count(x) == chunk or count(x) % chunk:
        return function(x)
    parts = jax.lax.map(function, jax.tree.map(lambda x: x.reshape(-1, chunk, *x.shape[1:]), x))
    return jax.tree.map(lambda x: x.reshape(len(x) * chunk, *x.shape[2:]), parts)


def update_rows(
    function: Callable[[Tree, Any], Tree], state: Tree, inputs: Any, wanted: jax.Array
) -> Tree:
    """`function(state, inputs)` in the wanted rows, and `state` in the others.

    JAX computes every row. An export knows the inner function by its name, and computes only those.
    """

    @jax.jit
    def in_wanted_rows(inputs: Any, state: Tree, wanted: jax.Array) -> Tree:
        pick = jax.vmap(jnp.where)
        return jax.tree.map(lambda new, old: pick(wanted, new, old), function(state, inputs), state)

    return in_wanted_rows(inputs, state, wanted)


def stacked(examples: Iterable[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: np.stack(parts), *examples)


def take_rows(examples: Iterator[Tree], size: int, spare: np.ndarray | None = None) -> Tree:
    """Stacks the next `size` examples, and lets go of each at once.

    A device's outputs that were held would split the heap's free space, and so double its size. A
    `spare` array is overwritten if it has the right shape.
    """

    def room(x: Any) -> np.ndarray:
        shape, dtype = (size, *np.shape(x)), np.asarray(x).dtype
        fits = spare is not None and (spare.shape, spare.dtype) == (shape, dtype)
        return spare if fits else memory.empty(shape, dtype)  # type: ignore[return-value]

    for row, example in enumerate(itertools.islice(examples, size)):
        if not row:
            whole = jax.tree.map(room, example)
        for array, x in zip(jax.tree.leaves(whole), jax.tree.leaves(example), strict=True):
            array[row] = x
    return whole


def joined(trees: Iterable[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)
