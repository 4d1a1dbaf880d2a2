"""Brings pixel values to uint8. Their scale comes from their type, and never from the picture."""

import numpy as np

from rcjax.core.errors import RcjaxError

MAX_FRACTION = 1.5  # Resampling can overshoot white.


def to_uint8(pixels: np.ndarray, white: int | None = None) -> np.ndarray:
    """Unless it is given, `white` is 255 for integers, and 1 for floats and booleans."""
    if pixels.dtype.kind not in "biuf":
        raise RcjaxError(f"pixels must be numbers, not {pixels.dtype}")
    white = white or (255 if pixels.dtype.kind in "iu" else 1)
    if pixels.dtype == np.uint8 and white == 255:
        return pixels
    low, high = pixels.min(), pixels.max()
    if not -white / 510 <= low <= high <= max(white, MAX_FRACTION):
        raise RcjaxError(
            f"its pixels run from {low:g} to {high:g}; store them as uint8 from 0 to 255, or as "
            "floats from 0 to 1, without normalising"
        )
    if pixels.dtype.kind in "iu" and white == 255:
        return pixels.astype(np.uint8)
    return np.rint(pixels * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
