"""From a PIL image in any mode to 8-bit RGB."""

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION

from rcjax.data.levels import to_uint8


def to_rgb(image: Image.Image) -> np.ndarray:
    """Transparent parts become white. The orientation is not applied."""
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_deep_grey(image))
    if image.has_transparency_data:
        image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _deep_grey(image: Image.Image) -> np.ndarray:
    """Scales samples of more than 8 bits, which Pillow would clip to 255."""
    samples, white, tags = np.asarray(image), None, getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        white = 2 ** tags.get(BITSPERSAMPLE, (16,))[0] - 1
    grey = to_uint8(samples, white)
    if tags.get(PHOTOMETRIC_INTERPRETATION) == 0:
        grey = 255 - grey
    if isinstance(key := image.info.get("transparency"), int):
        grey[samples == key] = 255
    return grey
