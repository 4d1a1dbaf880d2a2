"""Noise and darkening, which change each pixel's levels by itself."""

import numpy as np

from rcjax.changes.degradation import Family, Pixels, Random


def add_noise(pixels: Pixels, sigma: float, rng: Random) -> Pixels:
    return pixels + sigma * rng.standard_normal(pixels.shape, np.float32)


def darken(pixels: Pixels, fraction: float, rng: Random) -> Pixels:
    # A dark photo has few levels. In float32, some halves would round the other way.
    return (fraction * pixels.astype(float)).round()


NOISE = Family(
    add_noise,
    default=40,
    limit=256,
    meaning="the standard deviation in levels",
    description="noise of {} levels",
    per_pixel=True,
)
DARK = Family(
    darken,
    default=1 / 4,
    limit=1,
    meaning="the fraction of the brightness that is left",
    description="darkening to {} of the brightness",
    any_size=True,
    per_pixel=True,
)
