"""What a model expects of its input."""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped
from PIL import Image

from rcjax.changes.change import Change
from rcjax.core.counts import MAX_SIDE
from rcjax.core.errors import RcjaxError
from rcjax.core.motion import Motion, onto
from rcjax.core.sizes import Size
from rcjax.data.decoding.scale import Scale
from rcjax.data.images import Picture
from rcjax.data.resampling import as_opencv, can_resample, resample

OPENCV = "opencv"  # Besides the names of Pillow's filters.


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
      interpolation: the name of the Pillow filter that it scales with, or `OPENCV`.
      round_margin: an odd margin is halved as torchvision does, not rounded down.
      squash: scales to exactly `scaled_size`, which changes the picture's proportions.
      bgr: the model takes blue first, and `mean` and `std` are in that order too.
      letterbox: if given, a picture is scaled to fit inside `size`, and padded with this level.
      pads_evenly: whether it then lies in the middle, and not at the top left.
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
    letterbox: int | None = None
    pads_evenly: bool = True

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
        name = "bilinear" if self.interpolation == OPENCV else self.interpolation
        by_pillow = self.interpolation != OPENCV and self.letterbox is None
        return Scale(self.scaled_size, self.squash, Image.Resampling[name.upper()], by_pillow)

    def fit(self, picture: Picture) -> Picture:
        """Scales the picture, and cuts or pads it to `fitted_size`."""
        if self._fits(picture):
            return picture
        image = _as_image(picture)
        if not self.squash and self.letterbox is None:
            image = self._cut(image, self.scale.without_ends(Size(*picture.shape[:2])))
        image = self._cut(self._scaled(image), self.fitted_size)
        mode = "L" if self.channels == 1 else "RGB"
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))

    def placement(self, size: Size) -> Motion:
        """Takes the places in a picture of this size to the model's input."""
        scaled, (height, width) = self._scaled_to(size), self.input_size
        top, left = self._corner(scaled, self.fitted_size)
        top += (self.fitted_size.height - height) // 2
        left += (self.fitted_size.width - width) // 2
        return onto(-left / width, -top / height, scaled.width / width, scaled.height / height)

    def changed(self, photo: Picture, change: Change, rng: np.random.Generator) -> Picture:
        """Makes a change to a photo. A strength "at the input" is in this model's pixels."""
        for part in change.parts or [change]:
            if part.at_input_size and self.letterbox is not None:  # Its long side sets its scale.
                photo = np.asarray(self._scaled(_as_image(photo)))
            side = self.scaled_side if self.letterbox is None else min(photo.shape[:2])
            photo = part.on_photo(photo, rng, side)
        return photo

    def fit_quickly(self, picture: Picture) -> Picture:
        """`fit` to within rounding, and several times as quick."""
        scale, size = self.scale, Size(*picture.shape[:2])
        is_usual = (
            picture.shape[-1] == self.channels
            and scale.by_pillow
            and self.scaled_side >= min(self.fitted_size)
            and scale.without_ends(size) == size
        )
        scaled = scale.of(size)
        if self._fits(picture) or not (is_usual and can_resample(scale.resampling, size, scaled)):
            return self.fit(picture)
        corner = self._corner(scaled, self.fitted_size)
        return resample(picture, scale.resampling, scaled, corner, self.fitted_size)

    def _fits(self, picture: Picture) -> bool:
        size = self.fitted_size
        return picture.shape == (*size, self.channels) and self.scaled_side == min(size)

    def _scaled_to(self, size: Size) -> Size:
        if self.letterbox is None:
            return self.scale.of(size)
        ratio = min(map(Fraction, self.fitted_size, size))
        whole = round if self.pads_evenly else math.floor  # As Ultralytics and YOLOX do.
        return Size(*(max(1, whole(ratio * side)) for side in size))

    def _scaled(self, image: Image.Image) -> Image.Image:
        size = self._scaled_to(Size(image.height, image.width))
        if self.interpolation == OPENCV:
            return _as_image(as_opencv(np.atleast_3d(np.asarray(image)), size))
        return image.resize(size[::-1], self.scale.resampling)

    def _cut(self, image: Image.Image, kept: Size) -> Image.Image:
        if (whole := Size(image.height, image.width)) == kept:
            return image
        top, left = self._corner(whole, kept)
        if self.letterbox is not None:
            canvas = Image.new(image.mode, kept[::-1], (self.letterbox,) * len(image.mode))
            canvas.paste(image, (-left, -top))
            return canvas
        return image.crop((left, top, left + kept.width, top + kept.height))

    def _corner(self, whole: Size, kept: Size) -> tuple[int, int]:
        """The top and the left of the part that is kept. Padding makes them negative."""
        top, left = (whole.height - kept.height) / 2, (whole.width - kept.width) / 2
        if self.letterbox is not None:
            return (int(top), int(left)) if self.pads_evenly else (0, 0)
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


def _as_image(picture: Picture) -> Image.Image:
    return Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)
