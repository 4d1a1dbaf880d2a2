"""Decoding a large JPEG at a half, a quarter or an eighth of its size, when it is to be shrunk."""

import math
from typing import NamedTuple

from PIL import Image

from rcjax.core.environment import wants_exact_pixels
from rcjax.core.sizes import Size

_MAX_ASPECT = 16
_LARGE = 1_000_000  # Pixels. A smaller picture is quick anyway, and always exact.
_MARGIN = 1.4  # At least this much of the shrinking is left to the model's own filter.


class Scale(NamedTuple):
    """How a picture is scaled on its way to a model. If not `by_pillow`, no decoder may do it."""

    target: Size
    squash: bool
    resampling: Image.Resampling
    by_pillow: bool = True

    def of(self, size: Size) -> Size:
        """The size that a picture is scaled to: the smallest that covers the target."""
        height, width = self.target
        if self.squash:
            return self.target
        return Size(
            max(height, width * size.height // size.width),
            max(width, height * size.width // size.height),
        )

    def transposed(self) -> "Scale":
        return self._replace(target=Size(self.target.width, self.target.height))

    def without_ends(self, size: Size) -> Size:
        """The part of a thin strip to scale. Enlarging all of it could exhaust the memory."""
        height, width = self.target
        return Size(
            min(size.height, math.ceil(_MAX_ASPECT * size.width * height / width)),
            min(size.width, math.ceil(_MAX_ASPECT * size.height * width / height)),
        )


def scaled_while_decoding(image: Image.Image, scale: Scale) -> Image.Image:
    """Scales a JPEG that is not loaded yet, or returns it as it is if that would save little."""
    size = Size(image.height, image.width)
    least = Size(*(math.ceil(_MARGIN * side) for side in scale.target))
    if (
        size.area < _LARGE
        or not scale.by_pillow
        or size.height < 2 * least.height
        or size.width < 2 * least.width
        or scale.without_ends(size) != size
        or scale.resampling == Image.Resampling.NEAREST  # It must not be averaged.
        or wants_exact_pixels()
    ):
        return image
    # The box leaves out the padding of the last row and column, which would shift the picture.
    _, box = image.draft(None, least[::-1]) or (None, None)
    in_colour = image if image.mode == "RGB" else image.convert("RGB")
    return in_colour.resize(scale.of(size)[::-1], scale.resampling, box)
