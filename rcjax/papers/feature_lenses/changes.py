"""The changes that the paper's lenses undo, as they act on a model's input."""

import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from rcjax.changes.change import Change, example_keys
from rcjax.changes.shrinking import SCALES
from rcjax.changes.turns import TURNS, nearest_turn, quarter_turn, rotation

CHANGES = {
    **{name: quarter_turn(quarters) for quarters, name in enumerate(TURNS)},
    "mnist-rot": rotation("mnist-rot", 45, 315),  # The paper leaves out nearly upright digits.
    **SCALES,
}


def with_any_angle(change: Change) -> Change:
    """Widens a quarter turn to every angle in its bin. Another change stays as it is."""
    is_turn = change.name in TURNS
    return rotation(change.name, change.strength - 45, change.strength + 45) if is_turn else change


def size_after(change: Change) -> float:
    """The fraction of the side that a change leaves."""
    return change.strength if change.name in SCALES else 1


def changed(
    change: Change, pixels: Array, key: Array, index: Int[Array, "batch"]
) -> tuple[Array, Int[Array, "batch"]]:
    """The changed pixels, and the quarter turn nearest to each image's angle."""
    strengths = change.strength
    if change.draw:  # Each range of angles has draws of its own.
        keys = example_keys(jax.random.fold_in(key, change.strength[0] % 360), index)
        strengths = jax.vmap(lambda key: change.sample(key, pixels.shape[1]))(keys)
    degrees = jnp.broadcast_to(0 if change.name in SCALES else strengths, index.shape)
    return change.on_input(pixels, strengths), nearest_turn(degrees)


def nearest_scale(ratio: float, available: Iterable[str]) -> str:
    """The scaling lens for an input whose side is `ratio` of the host's, or "none".

    >>> [nearest_scale(side / 224, SCALES) for side in (300, 160, 150, 92, 90, 20)]
    ['none', 'none', 'scale-1/2', 'scale-1/2', 'scale-1/3', 'scale-1/3']
    """
    names = ["none", *(name for name in available if name in SCALES)]
    return min(names, key=lambda name: abs(math.log(ratio / size_after(CHANGES[name]))))
