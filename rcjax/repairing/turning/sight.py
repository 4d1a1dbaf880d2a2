"""What a guide sees of a picture: a grid of features, from a frozen network or from the pixels."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.geometry import turn
from rcjax.hosts.host import Host, Tap
from rcjax.models.interpolation import along, interpolation, linear
from rcjax.repairing.grids import coarse
from rcjax.repairing.turning.pixels import Pictures

_GRID, _PATCH = 8, 4


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Sight:
    """It holds no arrays to trace, so a jitted function can take it.

    Attributes:
      network: DINOv2, or the host itself. Without one, the features are small patches of pixels.
      taps: the network's layers that are read.
      views: 1, or 4 to look at each quarter turn of a picture. What the picture is of then cancels.
      round: hides all but the central disc, so that corners can't give an angle away.
    """

    network: Host | None
    taps: tuple[Tap, ...]
    views: int
    round: bool

    def __call__(self, variables: Any, pixels: Pictures) -> Float[Array, "batch views cells width"]:
        x = self._input(pixels)
        x = jnp.stack([turn(x, quarters) for quarters in range(self.views)], axis=1)
        grid = self._grid(variables, x.reshape(-1, *x.shape[2:]))
        return grid.reshape(len(pixels), self.views, -1, grid.shape[-1])

    def _input(self, pixels: Pictures) -> Pictures:
        if self.network:
            fit = self.network.preprocessing
            x = fit.normalise(resized(pixels, fit.crop))  # Grey is broadcast to three channels.
        else:
            x = resized(pixels, _GRID * _PATCH) / 64 - 2
        return x * disc(x.shape[1], 0.5)[None, ..., None] if self.round else x

    def _grid(self, variables: Any, x: Pictures) -> Array:
        if not self.network:
            patches = x.reshape(len(x), _GRID, _PATCH, _GRID, -1).swapaxes(2, 3)
            return patches.reshape(len(x), _GRID, _GRID, -1)
        features = self.network.run(variables, x, until=self.taps[-1].name)
        maps = [tap.as_map(features[tap.name].astype(jnp.float32)) for tap in self.taps]
        side = min(each.shape[1] for each in maps)
        side = side if side < _GRID else min(side // 2, _GRID)  # A finer grid gains nothing.
        return jnp.concatenate([coarse(_standardised(each), side) for each in maps], axis=-1)


def resized(pixels: Pictures, side: int) -> Pictures:
    """Antialiased just enough that halving is the mean of each two pixels."""
    if (old := pixels.shape[1]) == side:
        return pixels
    sources = (np.arange(side) + 0.5) * old / side - 0.5
    weights = interpolation(sources, old, linear, max(1, 0.75 * old / side), inside=True)
    return along(along(pixels, 1, weights), 2, weights)


def disc(side: int, radius: float) -> Float[np.ndarray, "side side"]:
    """1 within `radius` times the side of the centre, and 0 beyond."""
    y, x = np.indices((side, side), np.float32) - (side - 1) / 2
    return np.clip(radius * side - np.hypot(x, y), 0, 1)


def _standardised(x: Array) -> Array:
    x -= x.mean(axis=-1, keepdims=True)
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-5)
