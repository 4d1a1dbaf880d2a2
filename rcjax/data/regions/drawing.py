"""Draws boxes and masks on their pictures."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from rcjax.core.sizes import Size
from rcjax.core.terminal import printable
from rcjax.data.images import Picture, in_colour
from rcjax.data.regions import Boxes, Mask, Regions

_GOLDEN = 0.618  # A step round the hues that keeps any few classes far apart.
_OPACITY = 0.5


def palette(classes: int) -> np.ndarray:
    """A colour for each class, [classes, 3]."""
    colours = [colorsys.hsv_to_rgb(n * _GOLDEN % 1, 0.75, 1) for n in range(classes)]
    return np.uint8(255 * np.array(colours))  # type: ignore[return-value]


def drawn(
    picture: Picture, found: Regions, names: Sequence[str], truth: Regions | None = None
) -> Image.Image:
    """What was `found` is in colour, and the `truth` is outlined in black and white."""
    image, colours = Image.fromarray(in_colour(picture)), palette(len(names))
    if isinstance(found, Mask):
        return _with_mask(image, found, colours, truth)
    draw, line = ImageDraw.Draw(image), max(2, round(max(image.size) / 320))
    font, sides = ImageFont.load_default(6 * line), 2 * image.size
    for corners in truth.corners if isinstance(truth, Boxes) else ():
        for outline, width in ("black", line), ("white", line // 2):
            draw.rectangle((corners * sides).tolist(), outline=outline, width=width)
    rows = zip(found.corners * sides, found.classes, found.scores, strict=True)
    for corners, kind, score in reversed([*rows]):
        colour, text = tuple(colours[kind].tolist()), f"{printable(names[kind])} {score:.2f}"
        draw.rectangle(corners.tolist(), outline=colour, width=line)
        place = corners[0] + line, max(0, corners[1] - 7 * line)
        left, top, right, bottom = draw.textbbox(place, text, font)
        draw.rectangle((left - line, top - line, right + line, bottom + line / 2), colour)
        draw.text(place, text, "black", font)
    return image


def _with_mask(
    image: Image.Image, found: Mask, colours: np.ndarray, truth: Regions | None
) -> Image.Image:
    """The class 0 is usually the background, and is left as it is."""
    size, pixels = Size(image.height, image.width), np.array(image)
    labels = found.in_pixels(size)
    pixels[labels > 0] = (1 - _OPACITY) * pixels[labels > 0] + _OPACITY * colours[
        labels[labels > 0]
    ]
    if isinstance(truth, Mask):
        labels = truth.in_pixels(size)
        for level, width in (0, 3), (255, 2):
            pixels[ndimage.morphological_gradient(labels, width) > 0] = level
    return Image.fromarray(pixels)
