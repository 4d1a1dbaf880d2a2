"""What happens to light on its way to the sensor: haze, a shaken camera, a lens out of focus."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rcjax.changes.degradation import Family, Pixels, Random
from rcjax.changes.warps import Range

_WAVES = 12  # Along each side of a veil of haze.
_VEIL_LEVELS, _VEIL_SPREAD = (130, 230), 30
_QUICK_LENGTH = 32  # A Fourier transform is slow if its length has a large prime factor.


def add_haze(pixels: Pixels, share: float, rng: Random) -> Pixels:
    """Mixes in a pale veil, which is uneven as a cloud is."""
    waves = np.arange(_WAVES)
    down, across = (np.cos(np.outer(np.arange(n) / n, np.pi * waves)) for n in pixels.shape[:2])
    heights = 1 / (1 + waves**2 + waves[:, None] ** 2)
    heights[0, 0] = 0
    cloud = down @ (2 * heights * rng.standard_normal(heights.shape)) @ across.T
    veil = (rng.uniform(*_VEIL_LEVELS) + _VEIL_SPREAD * cloud).astype(np.float32)
    return pixels + share * (veil[..., None] - pixels)


def shake(pixels: Pixels, length: float, rng: Random, angles: Range = (0, math.pi)) -> Pixels:
    """Smears the picture along a straight line, in a random direction between two `angles`."""
    xp, angle = pixels.__array_namespace__(), rng.uniform(*angles)

    def line(y: np.ndarray, x: np.ndarray) -> Pixels:
        along, beside = x * xp.cos(angle) + y * xp.sin(angle), y * xp.cos(angle) - x * xp.sin(angle)
        return ((length + 1) / 2 - abs(along)).clip(0, 1) * (1 - abs(beside)).clip(0, 1)

    return _convolved(pixels, line, length / 2)


def defocus(pixels: Pixels, radius: float, rng: Random) -> Pixels:
    """Spreads each point over a disc, which is the shape of the lens's opening."""
    return _convolved(pixels, lambda y, x: (radius + 0.5 - np.hypot(y, x)).clip(0, 1), radius)


def _convolved(pixels: Pixels, kernel: Callable[..., Pixels], radius: Any) -> Pixels:
    """Mirrors the picture at its edges. `kernel` gives the weight at each offset (y, x)."""
    xp, (height, width, _) = pixels.__array_namespace__(), pixels.shape
    reach = max(height, width) // 2  # A traced radius can't set a shape.
    if not isinstance(radius, jax.Array):
        reach = min(reach, math.ceil(radius) + 1)
    weights = kernel(*np.ogrid[-reach : reach + 1, -reach : reach + 1]).astype(np.float32)
    margins = [(reach, reach + -(n + 2 * reach) % _QUICK_LENGTH) for n in (height, width)]
    shape = height + sum(margins[0]), width + sum(margins[1])
    response = xp.fft.rfft2(weights / weights.sum(), shape)

    def filtered(plane: Pixels) -> Pixels:
        plane = xp.fft.irfft2(xp.fft.rfft2(xp.pad(plane, margins, "symmetric")) * response, shape)
        return plane[2 * reach :, 2 * reach :][:height, :width]

    return xp.stack([filtered(pixels[..., i]) for i in range(pixels.shape[-1])], axis=-1)


HAZE = Family(
    add_haze,
    default=0.6,
    limit=1,
    meaning="the share of the light that comes from the haze",
    description="haze that gives {} of the light",
    any_size=True,
)
_SMEAR = Family(
    shake,
    default=11,
    limit=1000,
    meaning="the length of the smear in pixels",
    description="a smear of {} px",
)
_SECTORS = [((n - 0.5) * math.pi / 4, (n + 0.5) * math.pi / 4) for n in range(4)]
MOTION = dataclasses.replace(
    _SMEAR,
    sectors=tuple(
        dataclasses.replace(_SMEAR, function=functools.partial(shake, angles=x)) for x in _SECTORS
    ),
)
DEFOCUS = Family(
    defocus,
    default=5,
    limit=500,
    meaning="the radius in pixels of the disc that a point becomes",
    description="a defocus of {} px",
    narrow_bands=True,
)
