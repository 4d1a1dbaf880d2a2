"""Changes to each pixel's levels: exposure, colour, and a sensor's noise."""

import numpy as np

from rcjax.changes.degradation import Family, Pixels, Random


def add_noise(pixels: Pixels, sigma: float, rng: Random) -> Pixels:
    return pixels + sigma * rng.standard_normal(pixels.shape, np.float32)


def darken(pixels: Pixels, fraction: float, rng: Random) -> Pixels:
    # A dark photo has few levels. In float32, some halves would round the other way.
    return (fraction * pixels.astype(float)).round()


def brighten(pixels: Pixels, factor: float, rng: Random) -> Pixels:
    return factor * pixels


def flatten(pixels: Pixels, fraction: float, rng: Random) -> Pixels:
    """Draws every pixel towards the picture's mean colour."""
    mean = pixels.mean(0, keepdims=True).mean(1, keepdims=True)  # One float32 sum would drift.
    return mean + fraction * (pixels - mean)


def tint(pixels: Pixels, ratio: float, rng: Random) -> Pixels:
    """Red gains as much as blue loses. A grey picture stays as it is."""
    powers = np.array([[[0.5, 0, -0.5]]], np.float32)
    return pixels * ratio**powers if pixels.shape[-1] == 3 else pixels


def add_shot_noise(pixels: Pixels, sigma: float, rng: Random) -> Pixels:
    """The sensor counts photons, and so few that a white pixel varies by `sigma`."""
    photon = sigma**2 / 255 + 1e-6  # In levels.
    return photon * rng.poisson(pixels / photon)


def add_impulses(pixels: Pixels, share: float, rng: Random) -> Pixels:
    draws = rng.uniform(size=pixels.shape)
    return pixels.__array_namespace__().where(draws < share, 255 * (draws < share / 2), pixels)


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
BRIGHT = Family(
    brighten,
    default=2,
    floor=1,
    limit=256,
    meaning="the factor by which the brightness grows",
    description="overexposure by a factor of {}",
    any_size=True,
    per_pixel=True,
)
CONTRAST = Family(
    flatten,
    default=1 / 4,
    limit=1,
    meaning="the fraction of the contrast that is left",
    description="fading to {} of the contrast",
    any_size=True,
)
TINT = Family(
    tint,
    default=2,
    limit=100,
    meaning="the factor by which red gains on blue",
    description="a tint with {} times the red against the blue",
    any_size=True,
    per_pixel=True,
)
SHOT = Family(
    add_shot_noise,
    default=60,
    limit=256,
    meaning="the standard deviation in levels where the photo is white",
    description="shot noise of up to {} levels",
    per_pixel=True,
)
IMPULSE = Family(
    add_impulses,
    default=0.05,
    limit=1,
    meaning="the share of the values that become 0 or 255",
    description="impulse noise in {} of the values",
    per_pixel=True,
)
