"""What a model expects of its input."""

import dataclasses
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped
from PIL import Image

from rcjax.core.counts import MAX_SIDE
from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size
from rcjax.data.decoding.scale import MAX_ASPECT, Scale
from rcjax.data.images import Picture
from rcjax.data.resampling import can_resample, resample


def check_scale(mean: Sequence[float], std: Sequence[float], names: str = "mean and std") -> None:
    """Refuses statistics that were meant for pixels from 0 to 1, as torchvision's are."""
    if max(mean) <= 1 and max(std) < 1:
        raise RcjaxError(f"{names} are on the scale of 0 to 255. Multiply by 255.")


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The steps from a picture to a model's input.

    Attributes:
      size: the side of the square that `fit` makes, on the CPU.
      crop: the side of the model's input, cut from that square on the accelerator.
      mean, std: per channel, on the scale of 0 to 255. One value each means a grey model.
      exif: whether files are turned upright by their EXIF orientation.
      short_side: what `fit` scales the picture to before it cuts the square; by default, `size`.
      interpolation: the name of the Pillow filter that it scales with.
      round_margin: an odd margin is halved as torchvision does, not rounded down.
      squash: scales both sides to `short_side`, which changes the picture's proportions.
      bgr: the model takes blue first, and `mean` and `std` are in that order too.
    """

    size: int
    crop: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    exif: bool = True
    short_side: int | None = None
    interpolation: str = "bilinear"
    round_margin: bool = False
    squash: bool = False
    bgr: bool = False

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.mean, *self.std))) or 0 in self.std:
            raise RcjaxError(
                f"The model's mean and std must be finite, and std can't be 0, but they are "
                f"{self.mean} and {self.std}."
            )
        if not 1 <= self.size <= MAX_SIDE or not 1 <= (self.short_side or 1) <= 2 * MAX_SIDE:
            raise RcjaxError(
                f"The model's pictures must be scaled to between 1 and {MAX_SIDE:,} px, not "
                f"{max(self.size, self.short_side or self.size)}."
            )

    @property
    def fitted_size(self) -> Size:
        return Size.of(self.size)

    @property
    def input_size(self) -> Size:
        return Size.of(self.crop)

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def scaled_side(self) -> int:
        """What `fit` scales a picture's short side to."""
        return self.short_side or self.size

    @property
    def scale(self) -> Scale:
        return Scale(self.scaled_side, self.squash, Image.Resampling[self.interpolation.upper()])

    def fit(self, picture: Picture) -> Picture:
        """Scales the short side, and keeps the central square."""
        if self._fits(picture):
            return picture
        image = Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)
        if not self.squash:
            # Without the first cut, enlarging a thin strip could take any amount of memory.
            longest = MAX_ASPECT * min(image.size)
            image = self._centre(image, *(min(side, longest) for side in image.size))
        image = image.resize(self.scale.size(*image.size), self.scale.resampling)
        image = self._centre(image, self.size, self.size)
        return np.atleast_3d(np.asarray(image.convert("L" if self.channels == 1 else "RGB")))

    def fit_for_training(self, picture: Picture) -> Picture:
        """`fit` to within rounding, and several times as quick."""
        (height, width, channels), scale = picture.shape, self.scale
        is_usual = (
            channels == self.channels
            and scale.short_side >= self.size
            and max(height, width) <= MAX_ASPECT * min(height, width)
        )
        if self._fits(picture) or not (is_usual and can_resample(scale.resampling)):
            return self.fit(picture)
        size = scale.size(width, height)
        corner = self._margin(size[0], self.size), self._margin(size[1], self.size)
        return resample(picture, size, corner, self.size)

    def _fits(self, picture: Picture) -> bool:
        side = self.scaled_side
        return picture.shape == (side, side, self.channels) and side == self.size

    def _centre(self, image: Image.Image, width: int, height: int) -> Image.Image:
        left, top = self._margin(image.width, width), self._margin(image.height, height)
        return image.crop((left, top, left + width, top + height))

    def _margin(self, length: int, kept: int) -> int:
        return round((length - kept) / 2) if self.round_margin else int((length - kept) / 2)

    def blank_input(self) -> Float[Array, "1 crop crop c"]:
        return jnp.zeros((1, self.crop, self.crop, self.channels))

    def centre_crop(self, images: Shaped[Array, "batch size size c"]) -> Array:
        """As float32, on the same scale."""
        start = (self.size - self.crop) // 2
        return images[:, start : start + self.crop, start : start + self.crop].astype(np.float32)

    def normalise(
        self, images: Shaped[Array | np.ndarray, "batch h w c"]
    ) -> Float[Array, "batch h w c"]:
        mean, std = jnp.array([self.mean, self.std], jnp.float32).reshape(2, 1, 1, 1, -1)
        return jnp.subtract(jnp.flip(images, -1) if self.bgr else images, mean) / std
