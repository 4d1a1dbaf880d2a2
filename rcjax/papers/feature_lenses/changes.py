"""The changes that the paper's lenses undo, as they act on a model's input."""

import dataclasses
import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from rcjax.changes.change import Change, example_keys
from rcjax.changes.names import FAMILIES, parse_changes
from rcjax.changes.turns import TURNS, nearest_turn
from rcjax.core.geometry import Affine, resize, turn, warp
from rcjax.core.sizes import Size


@dataclasses.dataclass(frozen=True)
class Angles(Change):
    """A turn by `low` to `high` degrees, drawn uniformly."""

    low: int
    high: int

    def draw(self, key: Array) -> Array:
        return jax.random.uniform(key, minval=self.low, maxval=self.high)

    def affine(self, key: Array, size: Size) -> Affine:
        return Affine.rotation(jnp.radians(self.draw(key)))


# The fraction of the side that each leaves. A lens gets the smaller input, not an enlarged copy.
SCALES = {name: FAMILIES[name].default for name in ("half", "third")}
CHANGES = {
    **parse_changes(",".join(TURNS)),
    "mnist-rot": Angles("mnist-rot", 45, 315),  # The paper leaves out nearly upright digits.
    **parse_changes(",".join(SCALES)),
}
ANY_ANGLE = {name: Angles(name, 90 * n - 45, 90 * n + 45) for n, name in enumerate(TURNS)}


def size_after(change: Change) -> float:
    """The fraction of the side that a change leaves."""
    return SCALES.get(change.name, 1)


def apply_change(
    change: Change, pixels: Array, key: Array, index: Int[Array, "batch"]
) -> tuple[Array, Int[Array, "batch"]]:
    """Returns the changed pixels, and the quarter turn nearest to each image's angle."""
    if isinstance(change, Angles):
        keys = example_keys(jax.random.fold_in(key, change.low % 360), index)
        degrees = jax.vmap(change.draw)(keys)
        return warp(pixels, Affine.rotation(jnp.radians(degrees))), nearest_turn(degrees)
    if change.name in SCALES:
        return resize(pixels, int(pixels.shape[1] * size_after(change))), jnp.zeros_like(index)
    quarters = TURNS.index(change.name)
    return turn(pixels, quarters), jnp.full_like(index, quarters)


def nearest_scale(ratio: float, available: Iterable[str]) -> str:
    """The scaling lens for an input whose side is `ratio` of the host's, or "none".

    >>> [nearest_scale(side / 224, SCALES) for side in (300, 160, 150, 92, 90, 20)]
    ['none', 'none', 'half', 'half', 'third', 'third']
    """
    names = ["none", *(name for name in available if name in SCALES)]
    return min(names, key=lambda name: abs(math.log(ratio / SCALES.get(name, 1))))
