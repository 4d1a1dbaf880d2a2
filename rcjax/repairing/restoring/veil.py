"""A lens that lifts haze, by the dark channel prior (He, Sun and Tang, 2009).

Real fog thickens with distance. A lens that learns from simulated haze sees too little of a
picture to tell how thick it is, and on real fog does a detector no good.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rcjax.data.preprocessing import Preprocessing
from rcjax.repairing.padding import photo_mask
from rcjax.repairing.parts import Bound, storable
from rcjax.repairing.restoring.map_layers import Maps, lens_resized

_CELLS = 104  # Along the picture's long side.
_PATCH, _SMOOTHING = 3, 7  # In cells.
_LIFTED, _LEAST_PASSED = 0.95, 0.1
_HAZIEST = 4  # The levels below the haziest patch within which others count towards the airlight.


@storable("veil_lens")
class VeilLens(nn.Module):
    """Nearly every patch of a clear photo has a black pixel in some colour. What it has is haze.

    Attributes:
      cell: the side of the blocks in which the haze is measured.
      letterbox: the level of any padding.
    """

    cell: int
    letterbox: int | None

    def __call__(self, pixels: Maps) -> Maps:
        mask = photo_mask(self.letterbox, pixels)
        seen = pixels if mask is None else pixels + 1000 * (1 - mask)
        cells = _least(seen, self.cell, self.cell)
        inside = jnp.float32(cells[..., :1] < 500)
        patches = _least(cells, _PATCH)

        dark = patches.min(axis=-1, keepdims=True) * inside
        weights = inside * jnp.exp((dark - dark.max(axis=(1, 2), keepdims=True)) / _HAZIEST)
        totals = [x.sum(axis=(1, 2), keepdims=True) for x in (weights * cells, weights)]
        airlight = 1 + totals[0] / (totals[1] + 1e-6)

        haze = (patches / airlight).min(axis=-1, keepdims=True)
        total, count = (self._smoothed(x, pixels) for x in (haze * inside, inside))
        passed = jnp.maximum(1 - _LIFTED * total / (count + 1e-6), _LEAST_PASSED)
        return ((pixels - airlight) / passed + airlight).clip(0, 255)

    def _smoothed(self, cells: Maps, pixels: Maps) -> Maps:
        """At the size of the pixels. The last sum evens out steps, which would show as edges."""
        return _summed(lens_resized(_summed(_summed(cells)), pixels), self.cell)


def veil_lens(fit: Preprocessing) -> Bound:
    return Bound(VeilLens(max(1, round(max(fit.input_size) / _CELLS)), fit.letterbox), {})


def _least(x: Maps, side: int, stride: int = 1) -> Maps:
    return -nn.max_pool(-x, (side, side), (stride, stride), "SAME" if stride == 1 else "VALID")


def _summed(x: Maps, side: int = _SMOOTHING) -> Maps:
    return jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, side, side, 1), (1, 1, 1, 1), "SAME")
