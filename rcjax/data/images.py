"""The one image decoder."""

import io
import os
from typing import BinaryIO

import numpy as np
import pillow_heif
from jaxtyping import UInt8
from PIL import Image, ImageOps, UnidentifiedImageError

from rcjax.errors import RcjaxError
from rcjax.paths import is_remote, read_remote

Picture = UInt8[np.ndarray, "height width channels"]

_MAX_PIXELS = 200_000_000

pillow_heif.register_heif_opener()
# Pillow's own limit would warn of a phone's largest photos, or refuse them.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, _MAX_PIXELS)


class BrokenImageError(RcjaxError):
    """A file that can't be decoded."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"Can't read {name}: {reason}.")
        self.name = name


def read_image(path: str | os.PathLike[str] | BinaryIO, *, exif: bool = True) -> Picture:
    """Decodes an image file to uint8 RGB, [height, width, 3], as a viewer would show it.

    The format is told by the content, not the name. Grey, palette, CMYK and 16-bit pictures
    become 8-bit RGB, transparent parts are white, and an animation gives its first frame.

    Args:
      path: a file's path, or an open binary file.
      exif: whether to turn the picture upright as its EXIF orientation says.

    Raises:
      RcjaxError: the file is missing, damaged, not an image, or over 200 megapixels.
    """
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else getattr(path, "name", "data")
    try:
        source = io.BytesIO(read_remote(name)) if is_remote(name) else path
        with Image.open(source) as image:
            if image.width * image.height > _MAX_PIXELS:
                raise Image.DecompressionBombError
            if exif:
                ImageOps.exif_transpose(image, in_place=True)
            return to_rgb(image)
    except Image.DecompressionBombError as error:
        raise BrokenImageError(name, "it is over the limit of 200 megapixels; shrink it") from error
    except UnidentifiedImageError as error:
        raise BrokenImageError(name, "it is not an image in a known format") from error
    except Exception as error:  # Each of Pillow's decoders reports damage in its own way.
        raise BrokenImageError(name, getattr(error, "strerror", None) or str(error)) from error


def to_rgb(image: Image.Image) -> Picture:
    """The pixels of a PIL image in any mode."""
    # Pillow would clip deep grey pictures to 255 instead of scaling them.
    if image.mode.startswith(("I", "F")):
        levels = np.asarray(image)
        if image.mode.startswith("I;16") or 255 < levels.max() <= 65535:
            levels = np.rint(levels / 257).astype(np.int32)
        image = Image.fromarray(to_uint8(levels))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Converts values in 0..255, or floats in 0..1, to uint8."""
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
    # Resampling can overshoot 1 a little, and no real picture is as dark as 1.5 of 255.
    scaled = pixels * np.float32(255) if high <= 1.5 else pixels
    return np.rint(scaled).clip(0, 255).astype(np.uint8)
