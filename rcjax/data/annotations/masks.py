"""Masks as pictures, in which a pixel's value is the number of its class."""

import functools
import io
from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import as_path, read_bytes
from rcjax.core.sizes import Size
from rcjax.data.annotations.annotations import Annotations, has_proportions
from rcjax.data.annotations.photos import by_folder, label_folders, photo_of
from rcjax.data.regions import Mask
from rcjax.data.regions.mask import UNKNOWN

_WHITE = 255  # Among numbered classes it marks pixels that aren't scored, as in Pascal VOC.
_NEAR, _MOSTLY = 32, 0.75  # A soft or compressed mask is mostly so near to black or white.


def find_masks(photos: Collection[str], classes: int) -> Annotations | None:
    """For a model with so many `classes`. A mask is named as its photo, perhaps with "_mask"."""
    found: dict[str, str] = {}
    for folder, paths in by_folder(photos).items():
        *places, own = label_folders(folder)
        beside = [x for x in own.images if photo_of(as_path(x).stem) != as_path(x).stem]
        for files in [*(x.images for x in places), beside]:
            masks = {photo_of(as_path(x).stem): x for x in files}
            pairs = {str(x): masks.get(x.name) or masks.get(x.stem) for x in paths}
            if any(pairs.values()):
                found |= {photo: mask for photo, mask in pairs.items() if mask}
                break
    labels = {photo: functools.partial(_read, mask, classes) for photo, mask in found.items()}
    return Annotations(str(Path(min(found.values())).parent), labels) if found else None


def _read(file: str, classes: int, photo: Size) -> Mask:
    values = _values(file)
    if not has_proportions(size := Size(*values.shape), photo):
        raise RcjaxError(f"The mask {file} is {size} px, and doesn't fit its photo of {photo} px.")
    is_black_and_white = np.mean((values < _NEAR) | (values > _WHITE - _NEAR)) > _MOSTLY
    is_numbered = set(np.unique(values)) in ({1, _WHITE}, {0, 1, _WHITE})
    if classes == 2 and values.max() > _WHITE - _NEAR and is_black_and_white and not is_numbered:
        return Mask.of(values > _WHITE / 2)
    labels = np.where((values == _WHITE) & (classes <= _WHITE), UNKNOWN, values)
    if labels.max() >= classes:
        raise RcjaxError(
            f"The mask {file} has the value {labels.max()}, and the model's classes are numbered "
            f"from 0 to {classes - 1}. Give each pixel its class's number, or 255 to leave it out."
        )
    return Mask.of(labels)


def _values(file: str) -> np.ndarray:
    data = read_bytes(file)
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise RcjaxError(f"Can't read the mask {file}: it is damaged, or too large.") from error
    values = np.atleast_3d(np.asarray(image)).astype(np.int32)
    if image.mode in ("LA", "RGBA"):  # What is transparent is background.
        values = values[..., :-1] * (values[..., -1:] > 0)
    if np.ptp(values, axis=-1).max() > (_NEAR if file.lower().endswith(("jpg", "jpeg")) else 0):
        raise RcjaxError(
            f"The mask {file} is in colour, and nothing says which colour is which class. Save it "
            "in grey or with a palette, with each pixel's value the number of its class."
        )
    return values[..., 0]
