"""Spends work only on the rows of a batch that need it, a chunk at a time. It changes no result."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from rcjax.core.trees import Tree, count, rows
from rcjax.data.batching import sizes


def where_wanted(function: Callable[[Array], Tree], x: Array, wanted: Bool[Array, "batch"]) -> Tree:
    """Applies a function of rows. A chunk without a wanted row isn't run, and gets zeros."""
    chunk = sizes().chunk
    if len(x) % chunk:
        return function(x)
    chunks = jax.tree.map(lambda x: x.reshape(-1, chunk, *x.shape[1:]), (x, wanted))
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, chunks[0][0]))
    parts = jax.lax.map(lambda c: jax.lax.cond(c[1].any(), function, lambda _: blank, c[0]), chunks)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), parts)


def while_unfinished(
    unfinished: Callable[[Tree], Bool[Array, "batch"]],
    advance: Callable[[Tree, Int[Array, "chunk"]], Tree],
    state: Tree,
) -> Tree:
    """A while loop for each row. `advance` gets some rows of the state, and their numbers.

    Unfinished rows are gathered into chunks, so a batch costs the sum of its rows' steps, and not
    its size times the most.
    """
    size = count(state)

    def advance_some(carry: tuple[Tree, Array]) -> tuple[Tree, Array]:
        state, steps = carry
        waiting = unfinished(state)
        # Those with the fewest steps go first, or their later steps would each need a chunk.
        chosen = jnp.argsort(jnp.where(waiting, steps, steps.max() + 1))[: sizes().chunk]
        place = jnp.where(waiting[chosen], chosen, size)  # A finished row falls off the end.
        advanced = advance(rows(state, chosen), chosen), steps[chosen] + 1
        return jax.tree.map(lambda x, new: x.at[place].set(new, mode="drop"), carry, advanced)

    start = state, jnp.zeros(size, int)
    return jax.lax.while_loop(lambda carry: unfinished(carry[0]).any(), advance_some, start)[0]
