"""Turns whatever a user gives as images into a list of them, or a data set."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np
from jaxtyping import Array
from PIL import Image

from rcjax.core.errors import RcjaxError
from rcjax.data.arrays import as_images
from rcjax.data.dataset import UNLABELLED, Dataset
from rcjax.data.decoding.orientation import Decoded
from rcjax.data.decoding.scale import Scale
from rcjax.data.files import find_images
from rcjax.data.images import Bytes, ImageFile, Picture, read_file, read_pil
from rcjax.data.preprocessing import Preprocessing

OneImage = str | os.PathLike[str] | Bytes | BinaryIO | np.ndarray | Array | Image.Image
Images = OneImage | Iterable[OneImage]

Item = str | ImageFile | Decoded  # One image. Text is the path of a file that is not read yet.


def as_dataset(images: Images, *, exif: bool) -> Dataset:
    return dataset_of(list_images(images), exif)


def dataset_of(items: Sequence[Item], exif: bool) -> Dataset:
    def read(index: int, scale: Scale | None = None) -> tuple[Picture, int]:
        item = items[index]
        if isinstance(item, Decoded):
            return item.picture(exif), UNLABELLED
        return (read_file(item) if isinstance(item, str) else item).picture(exif, scale), UNLABELLED

    paths = [item for item in items if isinstance(item, str)]
    are_files = len(paths) == len(items)
    return Dataset(len(items), read, paths=paths if are_files else None, is_encoded=True)


def list_images(images: Images, model: Preprocessing | None = None) -> list[Item]:
    """Lists each image that a user gave. The `model` helps to tell which arrays are ambiguous."""
    items: list[Item] = []

    def add(given: Any) -> None:
        if isinstance(given, str | os.PathLike):
            items.extend(find_images([given]))
        elif isinstance(given, Image.Image):
            items.append(read_pil(given))
        elif isinstance(given, Bytes) or hasattr(given, "read"):
            items.append(ImageFile.of(given, f"image {len(items)}"))
        elif hasattr(given, "__array__"):
            array = np.asarray(given)
            if array.dtype.kind in "OSTU":
                paths = array.dtype.kind == "S"
                add(os.fsdecode(x) if paths else x for x in array.ravel().tolist())
            else:
                items.extend(map(Decoded, _pictures(array, model)))
        elif isinstance(given, Iterable):
            for each in given:
                add(each)
        else:
            raise RcjaxError(
                f"Can't use a value of type {type(given).__name__} as an image. Give a path, "
                "bytes, an open file, a PIL image or an array."
            )

    add(images)
    return items


def _pictures(array: np.ndarray, model: Preprocessing | None) -> np.ndarray:
    is_one = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (1, 3))
    try:
        if doubt := _ambiguity(array.shape, model):
            raise RcjaxError(
                f"its shape, {array.shape}, could be {doubt}; give it the axes [count, height, "
                "width, channels], with 1 or 3 channels"
            )
        return as_images(array[None] if is_one else array)
    except RcjaxError as error:
        raise RcjaxError(f"Can't use the array: {error}.") from error


def _ambiguity(shape: tuple[int, ...], model: Preprocessing | None) -> str | None:
    """Describes the two meanings of an ambiguous shape."""
    match shape:
        case (rows, columns) if rows and _is_flattened(rows, columns, model):
            return "one grey picture, or a flattened picture in each row"
        case (_, _, 1 | 3):
            return None
        case (rows, columns, last) if last in (2, 4) or (
            4 * last <= min(rows, columns) and (last < 8 or (rows == columns and last <= 16))
        ):
            return f"one picture with {last} channels, or grey pictures {last} px wide"
        case (_, 1 | 3 as rows, columns) if _is_flattened(rows, columns, model):
            return "thin grey pictures, or flattened ones"
        case (3, _, _) if model and model.channels == 3:
            return "three grey pictures, or one colour picture with its channels first"
    return None


def _is_flattened(rows: int, columns: int, model: Preprocessing | None) -> bool:
    """Whether a row has the length of a picture, and the whole is too thin for a photo."""
    sizes = (model.fitted_size, model.input_size) if model else ()
    fits = model and any(columns == size.area * model.channels for size in sizes)
    is_square = any(columns == c * math.isqrt(columns // c) ** 2 >= c * 64 for c in (1, 3))
    aspect = max(rows, columns) / max(min(rows, columns), 1)
    return aspect > 4 if fits else is_square and aspect > 16
