"""Two kinds of scaling besides Pillow's: a quicker one for fitting models, and OpenCV's."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from rcjax.core.environment import wants_exact_pixels
from rcjax.core.sizes import Size
from rcjax.data.images import Picture

_IS_INSTALLED = bool(importlib.util.find_spec("cykooz_resizer"))  # Linux on Arm has no wheel.
_FILTERS = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "catmull_rom"}


def can_resample(resampling: Image.Resampling, size: Size, scaled: Size) -> bool:
    """Pillow may shrink a tall picture's height first, which a filter that clips would show."""
    is_tall = size.height - scaled.height > max(0, size.width - scaled.width)
    is_alike = resampling == Image.Resampling.BILINEAR or (resampling in _FILTERS and not is_tall)
    return _IS_INSTALLED and is_alike and not wants_exact_pixels()


def resample(
    picture: Picture, resampling: Image.Resampling, scaled: Size, corner: Sequence[int], kept: Size
) -> Picture:
    """Scales the picture, and computes only the part that is `kept`, from its top left corner.

    It takes a fifth of Pillow's time. It rounds differently, so some values come out a level apart.
    """
    import cykooz_resizer as resizer

    height, width, channels = picture.shape
    left, right = (x * width / scaled.width for x in (corner[1], corner[1] + kept.width))
    top, bottom = (y * height / scaled.height for y in (corner[0], corner[0] + kept.height))
    method = resizer.ResizeAlg.convolution(getattr(resizer.FilterType, _FILTERS[resampling]))
    kind = resizer.PixelType.U8 if channels == 1 else resizer.PixelType.U8x3

    def resized(source: Any, rows: int, across: Sequence[float], down: Sequence[float]) -> Any:
        """The last two each have a start and a length."""
        result = resizer.ImageData(kept.width, rows, kind)
        box = resizer.CropBox(across[0], down[0], across[1], down[1])
        resizer.Resizer().resize(source, result, resizer.ResizeOptions(method, crop_box=box))
        return result

    source = resizer.ImageData(width, height, kind, picture.tobytes())
    across = left, _span(left, right)
    if resampling != Image.Resampling.BILINEAR:  # It clips, so it must go across first, as Pillow.
        source, across = resized(source, height, across, (0, height)), (0, kept.width)
    part = resized(source, kept.height, across, (top, _span(top, bottom)))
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
