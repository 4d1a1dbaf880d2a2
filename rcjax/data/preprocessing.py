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
from rcjax.data.decoding.scale import Scale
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
      size: what `fit` makes, on the CPU: a square's side, or (height, width).
      crop: the model's input, given likewise. It is cut from that on the accelerator.
      mean, std: per channel, on the scale of 0 to 255. One value each means a grey model.
      exif: whether files are turned upright by their EXIF orientation.
      short_side: the short side of `scaled_size`; by default, that of `size`.
      interpolation: the name of the Pillow filter that it scales with.
      round_margin: an odd margin is halved as torchvision does, not rounded down.
      squash: scales to exactly `scaled_size`, which changes the picture's proportions.
      bgr: the model takes blue first, and `mean` and `std` are in that order too.
    """

    size: int | tuple[int, int]
    crop: int | tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    exif: bool = True
    short_side: int | None = None
    interpolation: str = "bilinear"
    round_margin: bool = False
    squash: bool = False
    bgr: bool = False

    def __post_init__(self) -> None:
        for name, size in (("size", self.fitted_size), ("crop", self.input_size)):
            object.__setattr__(self, name, size.height if size.is_square else size)
        if not all(map(math.isfinite, (*self.mean, *self.std))) or 0 in self.std:
            raise RcjaxError(
                f"The model's mean and std must be finite, and std can't be 0, but they are "
                f"{self.mean} and {self.std}."
            )
        if min(*self.fitted_size, self.scaled_side) < 1 or not (
            max(self.fitted_size) <= MAX_SIDE and max(self.scaled_size) <= 2 * MAX_SIDE
        ):
            raise RcjaxError(
                f"The model's pictures must be scaled to between 1 and {MAX_SIDE:,} px, not "
                f"{max(self.fitted_size, Size.of(self.short_side or self.size))}."
            )

    @property
    def fitted_size(self) -> Size:
        """The size of what `fit` makes."""
        return Size.of(self.size)

    @property
    def input_size(self) -> Size:
        """The size of the model's input."""
        return Size.of(self.crop)

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def scaled_side(self) -> int:
        """The short side of `scaled_size`."""
        return self.short_side or min(self.fitted_size)

    @property
    def scaled_size(self) -> Size:
        """What `fit` scales a picture to cover. It has the proportions of `fitted_size`."""
        ratio = self.scaled_side / min(self.fitted_size)
        return Size(*(round(ratio * side) for side in self.fitted_size))

    @property
    def scale(self) -> Scale:
        return Scale(self.scaled_size, self.squash, Image.Resampling[self.interpolation.upper()])

    def fit(self, picture: Picture) -> Picture:
        """Scales the picture until it covers `scaled_size`, and cuts out the centre."""
        if self._fits(picture):
            return picture
        scale, size = self.scale, Size(*picture.shape[:2])
        image = Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)
        if not self.squash:
            size = scale.without_ends(size)
            image = self._centre(image, size)
        image = self._centre(image.resize(scale.of(size)[::-1], scale.resampling), self.fitted_size)
        return np.atleast_3d(np.asarray(image.convert("L" if self.channels == 1 else "RGB")))

    def fit_for_training(self, picture: Picture) -> Picture:
        """`fit` to within rounding, and several times as quick."""
        scale, size = self.scale, Size(*picture.shape[:2])
        is_usual = (
            picture.shape[-1] == self.channels
            and self.scaled_side >= min(self.fitted_size)
            and scale.without_ends(size) == size
        )
        if self._fits(picture) or not (is_usual and can_resample(scale.resampling)):
            return self.fit(picture)
        scaled = scale.of(size)
        return resample(picture, scaled, self._corner(scaled, self.fitted_size), self.fitted_size)

    def _fits(self, picture: Picture) -> bool:
        size = self.fitted_size
        return picture.shape == (*size, self.channels) and self.scaled_side == min(size)

    def _centre(self, image: Image.Image, kept: Size) -> Image.Image:
        top, left = self._corner(Size(image.height, image.width), kept)
        return image.crop((left, top, left + kept.width, top + kept.height))

    def _corner(self, whole: Size, kept: Size) -> tuple[int, int]:
        """The top and the left of the central part."""
        top, left = (whole.height - kept.height) / 2, (whole.width - kept.width) / 2
        return (round(top), round(left)) if self.round_margin else (int(top), int(left))

    def blank_input(self) -> Float[Array, "1 h w c"]:
        return jnp.zeros((1, *self.input_size, self.channels))

    def centre_crop(
        self, images: Shaped[Array, "batch fitted_h fitted_w c"]
    ) -> Float[Array, "batch h w c"]:
        """Cuts the model's input from fitted pictures, as float32 from 0 to 255."""
        (height, width), fitted = self.input_size, self.fitted_size
        top, left = (fitted.height - height) // 2, (fitted.width - width) // 2
        return images[:, top : top + height, left : left + width].astype(np.float32)

    def normalise(
        self, images: Shaped[Array | np.ndarray, "batch h w c"]
    ) -> Float[Array, "batch h w c"]:
        mean, std = jnp.array([self.mean, self.std], jnp.float32).reshape(2, 1, 1, 1, -1)
        return jnp.subtract(jnp.flip(images, -1) if self.bgr else images, mean) / std
