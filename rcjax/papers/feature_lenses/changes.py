"""The transforms that lenses undo, and the rules that choose a lens for an image."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rcjax.changes.warps import example_keys
from rcjax.core.geometry import Affine, resize, turn, warp


class Change(NamedTuple):
    """A turn or a shrinking of a square image.

    Attributes:
      degrees: the range of the counter-clockwise angle.
      shrink: what the side is divided by. The result is a smaller tensor, not a padded one.
    """

    degrees: tuple[float, float] = (0, 0)
    shrink: int = 1

    def widened(self) -> "Change":
        """Any angle in this quarter turn's bin. A shrinking stays as it is."""
        low, high = self.degrees
        return self if self.shrink > 1 else Change((low - 45, high + 45))

    def apply(
        self, pixels: Float[Array, "batch side side c"], key: Array, index: Int[Array, "batch"]
    ) -> tuple[Array, Int[Array, "batch"]]:
        """The changed pixels, and the quarter turn nearest to each image's angle."""
        low, high = self.degrees
        keys = example_keys(jax.random.fold_in(key, int(low) % 360), index)
        degrees = jax.vmap(lambda key: jax.random.uniform(key, minval=low, maxval=high))(keys)
        if low == high and low % 90 == 0:
            pixels = turn(pixels, int(low // 90))
        else:
            pixels = warp(pixels, Affine.rotation(jnp.radians(degrees)))
        if self.shrink > 1:
            pixels = resize(pixels, pixels.shape[1] // self.shrink)
        return pixels, nearest_turn(degrees)


TURNS = ("none", "rot90", "rot180", "rot270")  # By their number of quarters.
SCALES = ("scale-1/2", "scale-1/3")

CHANGES = {
    **{name: Change((90 * quarters, 90 * quarters)) for quarters, name in enumerate(TURNS)},
    "mnist-rot": Change((45, 315)),  # The paper leaves the nearly upright digits out of its score.
    "scale-1/2": Change(shrink=2),
    "scale-1/3": Change(shrink=3),
}


def nearest_turn(degrees: Array) -> Array:
    """The bins [-45, 45), [45, 135), [135, 225) and [225, 315), as 0 to 3.

    >>> nearest_turn(jnp.array([-45, 44, 45, 200, 314, 315])).tolist()
    [0, 0, 1, 2, 3, 0]
    """
    return ((degrees + 45) // 90).astype(jnp.int32) % 4


def nearest_scale(ratio: float, available: Iterable[str]) -> str:
    """The scaling lens for an input whose side is `ratio` of the host's, or "none".

    >>> [nearest_scale(side / 224, SCALES) for side in (300, 160, 150, 92, 90, 20)]
    ['none', 'none', 'scale-1/2', 'scale-1/2', 'scale-1/3', 'scale-1/3']
    """
    names = ["none", *(name for name in available if name in SCALES)]
    return min(names, key=lambda name: abs(math.log(ratio * CHANGES[name].shrink)))
