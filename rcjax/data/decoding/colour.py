"""From a PIL image in any mode to 8-bit RGB."""

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from rcjax.data.levels import to_uint8


def to_rgb(image: Image.Image) -> np.ndarray:
    """The pixels as they lie, with transparent parts white."""
    tags = getattr(image, "tag_v2", {})
    if image.mode == "L" and tags.get(SAMPLEFORMAT) == (2,):
        image = Image.fromarray(to_uint8(np.asarray(image).view(np.int8)))
    elif image.mode.startswith(("I", "F")):
        image = Image.fromarray(_deep_grey(image, tags))
    if image.has_transparency_data:
        image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _deep_grey(image: Image.Image, tags: dict) -> np.ndarray:
    """Pillow would clip these to 255 instead of scaling them, and ignores what a TIFF says."""
    samples, white = np.asarray(image), None
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        white = 2 ** tags.get(BITSPERSAMPLE, (16,))[0] - 1
    elif image.mode == "I" and tags and tags.get(SAMPLEFORMAT, (1,)) == (1,):
        samples = samples.view(np.uint32)
    grey = to_uint8(samples, white)
    if tags.get(PHOTOMETRIC_INTERPRETATION) == 0:
        grey = 255 - grey
    if isinstance(key := image.info.get("transparency"), int):
        grey[samples == key] = 255
    return grey
