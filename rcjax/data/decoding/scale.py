"""Decoding a large JPEG at a half, a quarter or an eighth of its size, when it is to be shrunk."""

import math
from typing import NamedTuple

from PIL import Image

from rcjax.core.environment import wants_exact_pixels

MAX_ASPECT = 16  # The ends of a thinner picture are cut off before it is scaled.
_LARGE = 1_000_000  # Pixels. A smaller picture is quick anyway, and always exact.
_MARGIN = 1.4  # At least this much of the shrinking is left to the model's own filter.


class Scale(NamedTuple):
    """How a picture is scaled on its way to a model."""

    short_side: int
    squash: bool
    resampling: Image.Resampling

    def size(self, width: int, height: int) -> tuple[int, int]:
        if self.squash:
            return self.short_side, self.short_side
        shortest = min(width, height)
        return self.short_side * width // shortest, self.short_side * height // shortest


def scaled_while_decoding(image: Image.Image, scale: Scale) -> Image.Image | None:
    """For an image that is open and not loaded. None means that it is to be decoded whole."""
    least, size = math.ceil(_MARGIN * scale.short_side), scale.size(*image.size)
    if (
        image.format not in ("JPEG", "MPO")
        or math.prod(image.size) < _LARGE
        or min(image.size) < max(2 * least, max(image.size) / MAX_ASPECT)
        or scale.resampling == Image.Resampling.NEAREST  # It must not be averaged.
        or wants_exact_pixels()
    ):
        return None
    # The box leaves out the padding of the last row and column, which would shift the picture.
    _, box = image.draft(None, (least, least)) or (None, None)
    return (image if image.mode == "RGB" else image.convert("RGB")).resize(
        size, scale.resampling, box
    )
