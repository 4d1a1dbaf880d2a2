"""Which way up a picture is stored."""

import contextlib
import io
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from rcjax.data.decoding.tags import first, read_tags

TAG = ExifTags.Base.Orientation


class Stored(NamedTuple):
    """RGB pixels, and the EXIF orientation that is still to be applied to them."""

    pixels: np.ndarray
    orientation: int = 1

    def picture(self, exif: bool) -> np.ndarray:
        if not exif or self.orientation not in range(2, 9):
            return self.pixels
        return np.array(Image.fromarray(self.pixels).transpose(TRANSPOSES[self.orientation]))


TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def orientation_of(image: Image.Image) -> int:
    """Of a loaded image. Metadata that can't be read is no reason to refuse sound pixels."""
    if image.format == "TIFF" or "original_orientation" in image.info:
        return 1  # Pillow has turned a TIFF, and pillow-heif a HEIC.
    with contextlib.suppress(Exception):
        if (found := image.getexif().get(TAG, 0)) in range(1, 9):
            return int(found)
    with contextlib.suppress(Exception):
        block = image.info["exif"].removeprefix(b"Exif\0\0")
        return first(read_tags(io.BytesIO(block), [TAG]), TAG, 1)
    return 1
