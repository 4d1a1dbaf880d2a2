"""Spends work only on the rows of a batch that need it, a chunk at a time. It changes no result.

`wanted` is false for a batch's padding. Without it, each function takes its plain form, which
suits a batch of any size, and which an export can write.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from rcjax.core.trees import Tree, by_chunks, count, rows, update_rows

Wanted = Bool[Array, "batch"] | None


def where_wanted(function: Callable[[Any], Tree], x: Any, wanted: Wanted, chunk: int) -> Tree:
    """`by_chunks`, but a chunk without a wanted row isn't run, and gets zeros.

    Each chunk that is run is then dearer, as XLA prepares a network's weights for it anew.
    """
    if wanted is None:
        return function(x)

    def if_wanted(some: tuple[Any, Array]) -> Tree:
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, some[0]))
        return jax.lax.cond(some[1].any(), function, lambda _: blank, some[0])

    return by_chunks(if_wanted, (x, wanted), chunk)


def where_chosen(
    function: Callable[[Array], Array],
    seen: Array,
    x: Array,
    chosen: Bool[Array, "batch"],
    chunk: int | None,
) -> Array:
    """`function(seen)` in the chosen rows, and `x` in the others. No `chunk` is the plain form."""

    def advance(state: tuple[Array, Array], some: Array) -> tuple[Array, Array]:
        return function(some).astype(x.dtype), jnp.zeros_like(state[1])

    wanted = chosen if chunk else None
    return while_unfinished(lambda s, _: s[1], advance, (x, chosen), seen, wanted, chunk or 1)[0]


def while_unfinished(
    unfinished: Callable[[Tree, Any], Bool[Array, "batch"]],
    advance: Callable[[Tree, Any], Tree],
    state: Tree,
    inputs: Any,
    wanted: Wanted,
    chunk: int,
) -> Tree:
    """A while loop for each row. Both functions get some rows of the state and of the inputs.

    Unfinished rows are gathered into chunks, so a batch costs the sum of its rows' steps, and not
    its size times the most.
    """
    size, waiting = count(state), unfinished(state, inputs)

    def advance_all(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
        state = update_rows(advance, carry[1], inputs, carry[0])
        return unfinished(state, inputs), state

    def advance_some(carry: tuple[Array, Tree, Array]) -> tuple[Array, Tree, Array]:
        waiting, state, steps = carry
        # Those with the fewest steps go first, or their later steps would each need a chunk.
        chosen = jnp.argsort(jnp.where(waiting, steps, steps.max() + 1))[:chunk]
        place = jnp.where(waiting[chosen], chosen, size)  # A finished row falls off the end.
        some = advance(*rows((state, inputs), chosen))
        advanced = unfinished(some, rows(inputs, chosen)), some, steps[chosen] + 1
        return jax.tree.map(lambda x, new: x.at[place].set(new, mode="drop"), carry, advanced)

    if _is_traced(waiting):
        if wanted is None:
            return jax.lax.while_loop(_any_waiting, advance_all, (waiting, state))[1]
        start = waiting & wanted, state, jnp.zeros(size, int)
        return jax.lax.while_loop(_any_waiting, advance_some, start)[1]

    # Outside `jit` the loop is Python's, as a black box can't be traced.
    carry = waiting if wanted is None else waiting & wanted, state, jnp.zeros(size, int)
    while _any_waiting(carry):
        carry = advance_some(carry)
    return carry[1]


def _is_traced(x: Array) -> bool:
    return isinstance(x, jax.core.Tracer)


def _any_waiting(carry: tuple[Any, ...]) -> Array:
    return carry[0].any()
