"""Brings pixel values of any type and scale to uint8."""

import numpy as np

from rcjax.core.errors import RcjaxError

_MAX_FRACTION = 1.5  # Resampling can overshoot 1, and no real picture is as dark as 1.5 of 255.
_STRAY = 50  # One pixel in this many is a stray, however bright it is.


def to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Converts values in 0..255, or floats in 0..1."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "biuf":
        raise RcjaxError(f"pixels must be numbers, not {pixels.dtype}")
    low, high = pixels.min(), pixels.max()
    if not 0 <= low <= high <= 255:
        raise RcjaxError(
            f"its pixels run from {low:g} to {high:g}; store them as 0 to 255, or as floats from "
            "0 to 1, without normalising"
        )
    if pixels.dtype.kind in "iu":
        return pixels.astype(np.uint8)
    if are_fractions(pixels):
        pixels = pixels * np.float32(255)
    elif _are_fractions_but_for_a_few(pixels):
        raise RcjaxError(
            f"most of its pixels are floats from 0 to 1, but some reach {high:g}, so their scale "
            "could be 0 to 1 or 0 to 255; clip them to 1, or store them as uint8"
        )
    return np.rint(pixels).clip(0, 255).astype(np.uint8)


def are_fractions(pixels: np.ndarray) -> bool:
    """Whether 1 stands for white."""
    return bool(pixels.max() <= _MAX_FRACTION)


def _are_fractions_but_for_a_few(pixels: np.ndarray) -> bool:
    """Black is the same on both scales, so only the other pixels are counted."""
    bright = np.count_nonzero(pixels > _MAX_FRACTION)
    dim = np.count_nonzero(pixels > 0.5 / 255) - bright
    if bright >= dim:
        return False
    # Whole numbers are more likely levels, and so are pixels that go far beyond 1.
    rarity = min(float(pixels.max()) / 2, _STRAY) if (pixels % 1).any() else _STRAY
    return bool(rarity * bright < dim)


def from_deep(samples: np.ndarray, white: int | None = None) -> np.ndarray:
    """Converts a file's samples. Unless the file says what `white` is, the largest one tells."""
    high = samples.max()
    if white is None and high > 255:
        white = 2**32 - 1 if samples.dtype.kind == "u" and 2**28 <= high < 2**32 else 2**16 - 1
    if white is None or high > white or samples.min() < -white / 510:
        return to_uint8(samples)
    return np.rint(samples / (white / 255)).astype(np.uint8)
