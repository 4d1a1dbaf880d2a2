"""Which way up a picture is stored."""

import contextlib
import struct
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

SIDEWAYS = range(5, 9)  # The orientations that swap a picture's sides.

_TAG = ExifTags.Base.Orientation
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Decoded(NamedTuple):
    """Pixels, and the EXIF orientation that is still to be applied to them."""

    pixels: np.ndarray
    orientation: int = 1

    def picture(self, exif: bool) -> np.ndarray:
        """The pixels, turned upright if `exif` is true."""
        if not exif or self.orientation not in _TRANSPOSES:
            return self.pixels
        return np.array(Image.fromarray(self.pixels).transpose(_TRANSPOSES[self.orientation]))


def orientation_of(image: Image.Image) -> int:
    """The image's EXIF orientation. Unreadable metadata is no reason to refuse sound pixels."""
    if image.format == "TIFF" or "original_orientation" in image.info:
        return 1  # Pillow has turned a TIFF, and pillow-heif a HEIC.
    with contextlib.suppress(Exception):
        if (found := image.getexif().get(_TAG, 0)) in range(1, 9):
            return int(found)
    with contextlib.suppress(Exception):
        return _orientation_in(image.info["exif"].removeprefix(b"Exif\0\0"))
    return 1


def _orientation_in(exif: bytes) -> int:
    """Pillow gives up at the first damaged tag, which would leave the photo on its side."""
    order = "<" if exif.startswith(b"II") else ">"
    (start,) = struct.unpack_from(f"{order}I", exif, 4)
    (count,) = struct.unpack_from(f"{order}H", exif, start)
    tags = (struct.unpack_from(f"{order}H6x2s", exif, start + 2 + 12 * i) for i in range(count))
    # The low four bits are the same whether it is stored as a short, a byte or a digit.
    return next((max(value) % 16 for tag, value in tags if tag == _TAG), 1)
