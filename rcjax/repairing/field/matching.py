"""Matches moments: gives field photos the mean and the covariance that clean ones have.

That needs no pairs and no recipe. On the pixels it covers a window, and so also restores the
spectrum, as by sharpening. At a tap it covers the channels at one position.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from rcjax.hosts.host import Tap
from rcjax.repairing.parts import Bound
from rcjax.repairing.restoring.least_squares import transport
from rcjax.repairing.restoring.lenses import LinearLens
from rcjax.repairing.restoring.map_layers import nearest
from rcjax.repairing.restoring.passes import Passes
from rcjax.repairing.restoring.restorer import Stack
from rcjax.repairing.restoring.targets import lensed_taps

_WINDOW = 7
_SAMPLES = 2**16
_PIXEL_FLOOR, _TAP_FLOOR = 1e-3, 1e-2
_DEEPEST_SHARE = 0.6  # Of the way that the last lens goes. Deep moments also hold the subject.


class Gaussian(NamedTuple):
    mean: Float[np.ndarray, "values"]
    covariance: Float[np.ndarray, "values values"]


class Matcher:
    """Knows the moments of some clean photos, at the pixels and at each tap that may get a lens."""

    def __init__(self, passes: Passes, clean: np.ndarray, rectified: set[str]) -> None:
        self._passes, self._clean, self._rectified = passes, clean, rectified

    def stack(self, name: str, pixels: np.ndarray) -> Stack:
        """Each lens is fitted on what the earlier ones make of the field's `pixels`."""
        window = min(_WINDOW, (min(pixels.shape[1:3]) - 1) | 1)
        mask = self._passes.mask(pixels)
        own, wanted = (
            _gaussian(x, self._passes.mask(x), None, window) for x in (pixels, self._clean)
        )
        pixel_lens = _lens(LinearLens(pixels.shape[-1], window), own, wanted, _PIXEL_FLOOR)
        lenses, values = dict[Tap, Bound](), self._passes.through(pixel_lens, pixels, mask)
        for place, (tap, wanted) in enumerate(self._wanted.items(), 1):
            values = self._passes.onward(next(reversed(lenses), None), tap, values)
            leading = values.shape[1] - tap.grid[0] * tap.grid[1] if tap.grid else 0
            module = LinearLens(values.shape[-1], 1, tap.name in self._rectified, leading)
            share = min(1, _DEEPEST_SHARE + (1 - place / len(self._wanted)))
            lenses[tap] = _lens(module, _gaussian(values, mask, tap), wanted, _TAP_FLOOR, share)
            values = self._passes.through(lenses[tap], values, mask)
        return Stack(name, pixel_lens, tuple(tap.name for tap in lenses), (*lenses.values(),))

    @functools.cached_property
    def _wanted(self) -> dict[Tap, Gaussian]:
        moments, values = dict[Tap, Gaussian](), self._clean
        for tap in lensed_taps(self._passes.host):
            values = self._passes.onward(next(reversed(moments), None), tap, values)
            moments[tap] = _gaussian(values, self._passes.mask(self._clean), tap)
            values = np.maximum(values, 0) if tap.name in self._rectified else values
        return moments


def _gaussian(values: Any, mask: np.ndarray | None, tap: Tap | None, window: int = 1) -> Gaussian:
    """The moments of the values in a window, over random places in the maps, inside any mask."""
    maps = np.asarray(tap.as_map(values) if tap else values)
    windows = np.lib.stride_tricks.sliding_window_view(maps, (window, window), axis=(1, 2))
    places = np.random.default_rng(0).integers(windows.shape[:3], size=(_SAMPLES, 3))
    if mask is not None:
        inside, far = nearest(mask, maps.shape[1:3])[..., 0], np.array([0, window - 1, window - 1])
        places = places[inside[*places.T] & inside[*(places + far).T]]
    x = np.moveaxis(windows[*places.T], 1, -1).reshape(len(places), -1).astype(np.float32)
    x -= (mean := x.mean(axis=0, dtype=float)).astype(np.float32)
    return Gaussian(mean, (x.T @ x).astype(float) / len(x))


def _lens(
    module: LinearLens, source: Gaussian, target: Gaussian, floor: float, share: float = 1
) -> Bound:
    """It goes a `share` of the way, and gives the centre of the window."""
    identity, window = np.eye(len(source.mean)), module.window
    kernel = identity + share * (transport(source.covariance, target.covariance, floor) - identity)
    bias = source.mean + share * (target.mean - source.mean) - source.mean @ kernel
    centre = np.arange(module.channels) + window**2 // 2 * module.channels
    kernel = kernel[:, centre].reshape(window, window, module.channels, module.channels)
    return Bound(
        module, {"params": {"kernel": np.float32(kernel), "bias": np.float32(bias[centre])}}
    )
