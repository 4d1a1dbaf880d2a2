"""Two kinds of bilinear scaling besides Pillow's: a quicker one for training, and OpenCV's."""

import importlib.util

import numpy as np
from PIL import Image

from rcjax.core.environment import wants_exact_pixels
from rcjax.core.sizes import Size
from rcjax.data.images import Picture

_IS_INSTALLED = bool(importlib.util.find_spec("cykooz_resizer"))  # Linux on Arm has no wheel.


def can_resample(resampling: Image.Resampling) -> bool:
    """Only bilinear scaling matches Pillow's: other filters clip between their two passes."""
    return _IS_INSTALLED and resampling == Image.Resampling.BILINEAR and not wants_exact_pixels()


def resample(picture: Picture, scaled: Size, corner: tuple[int, int], kept: Size) -> Picture:
    """Scales the picture, and computes only the part that is `kept`, from its top left corner.

    It takes a quarter of Pillow's time. Its weights have fewer bits, so some pixels come out one
    level apart.
    """
    import cykooz_resizer as resizer

    height, width, channels = picture.shape
    left, right = (x * width / scaled.width for x in (corner[1], corner[1] + kept.width))
    top, bottom = (y * height / scaled.height for y in (corner[0], corner[0] + kept.height))
    options = resizer.ResizeOptions(
        resizer.ResizeAlg.convolution(resizer.FilterType.bilinear),
        crop_box=resizer.CropBox(left, top, _span(left, right), _span(top, bottom)),
    )
    kind = resizer.PixelType.U8 if channels == 1 else resizer.PixelType.U8x3
    source = resizer.ImageData(width, height, kind, picture.tobytes())
    part = resizer.ImageData(kept.width, kept.height, kind)
    resizer.Resizer().resize(source, part, options)
    return np.frombuffer(part.get_buffer(), np.uint8).reshape(*kept, channels)


def as_opencv(picture: Picture, size: Size) -> Picture:
    """Scales as `cv2.resize` does by default, which is without antialiasing."""
    x: np.ndarray = picture
    for axis, (old, new) in enumerate(zip(picture.shape, size, strict=False)):
        source = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
        low, high = (x.take(f(source).astype(int), axis) for f in (np.floor, np.ceil))
        weight = (source % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        x = low * (1 - weight) + high * weight
    return np.rint(x).astype(np.uint8)


def _span(start: float, end: float) -> float:
    """`end - start`, rounded down, as the resizer refuses a box that passes the picture's edge."""
    return end - start if start + (end - start) <= end else float(np.nextafter(end - start, 0))
