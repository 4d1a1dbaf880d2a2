"""Shrinking, whose strength is the fraction of the side that is left. Nothing is padded."""

from typing import Any

import numpy as np
from jaxtyping import Array
from PIL import Image

from rcjax.changes.change import Change, Family
from rcjax.core.geometry import resize


def _shrink_photo(photo: np.ndarray, fraction: float, _: Any) -> np.ndarray:
    image = Image.fromarray(photo)
    width, height = (max(1, round(fraction * side)) for side in image.size)
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))


def _shrink_input(pixels: Array, fraction: float) -> Array:
    return resize(pixels, int(pixels.shape[1] * fraction))


def shrinking(name: str, fraction: float) -> Change:
    return Change(name, fraction, _shrink_photo, _shrink_input)


SCALES = {f"scale-1/{n}": shrinking(f"scale-1/{n}", 1 / n) for n in (2, 3)}
HALF = Family(shrinking("half", 1 / 2), 1, "the fraction of the side that is left")
THIRD = HALF._replace(usual=shrinking("third", 1 / 3))
