"""What a model expects of its input."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped
from PIL import Image

from rcjax.data.images import Picture


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The steps from a picture to a model's input.

    Attributes:
      size: the side of the square that `fit` makes, on the host.
      crop: the side of the model's input, cut from that square on the accelerator.
      mean, std: per channel, on the scale of 0 to 255. One value each means a grey model.
      exif: whether files are turned upright by their EXIF orientation.
    """

    size: int
    crop: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    exif: bool = True

    @property
    def channels(self) -> int:
        return len(self.mean)

    def fit(self, picture: Picture) -> Picture:
        """Scales the short side to `size`, and keeps the central square."""
        if picture.shape == (self.size, self.size, self.channels):
            return picture
        image = Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        # Resizing only the box keeps a panorama as cheap as a square.
        box = (left, top, left + side, top + side)
        image = image.resize((self.size, self.size), Image.Resampling.BILINEAR, box)
        return np.atleast_3d(np.asarray(image.convert("L" if self.channels == 1 else "RGB")))

    def centre_crop(self, images: Shaped[Array, "batch size size c"]) -> Array:
        start = (self.size - self.crop) // 2
        return images[:, start : start + self.crop, start : start + self.crop]

    def normalise(self, images: Shaped[Array, "batch h w c"]) -> Float[Array, "batch h w c"]:
        mean, std = jnp.array([self.mean, self.std], jnp.float32).reshape(2, 1, 1, 1, -1)
        return (images - mean) / std
