"""The changes that a model is repaired or audited against, applied to a photo as it was saved."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from rcjax.core.errors import RcjaxError, suggestion
from rcjax.data.images import Picture
from rcjax.data.inputs import list_images
from rcjax.papers.feature_lenses.changes import TURNS

ImageFunction = Callable[[np.ndarray], Any]
Against = str | ImageFunction | Iterable[str | ImageFunction] | Mapping[str, ImageFunction]


class PhotoChange(NamedTuple):
    """A function of an RGB picture and a random generator.

    With `any_size`, it does the same to a shrunk copy of a photo, which is much quicker.
    """

    apply: Callable[[Picture, np.random.Generator], Picture]
    any_size: bool = False


def _turned(quarters: int, picture: Picture, _: Any) -> Picture:
    return np.rot90(picture, quarters)


def _shrunk(fraction: float, picture: Picture, _: Any) -> Picture:
    image = Image.fromarray(picture)
    width, height = (max(1, round(fraction * side)) for side in image.size)
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))


def _blurred(sigma: float, picture: Picture, _: Any) -> Picture:
    return np.asarray(Image.fromarray(picture).filter(ImageFilter.GaussianBlur(sigma)))


def _noisy(sigma: float, picture: Picture, rng: np.random.Generator) -> Picture:
    noise = sigma * rng.standard_normal(picture.shape, np.float32)
    return np.rint(picture + noise).clip(0, 255).astype(np.uint8)


def _darkened(fraction: float, picture: Picture, _: Any) -> Picture:
    return np.rint(np.arange(256) * fraction).astype(np.uint8)[picture]


class _Kind(NamedTuple):
    apply: Callable[[float, Picture, np.random.Generator], Picture]
    default: float
    limit: float
    meaning: str


_KINDS = {
    "half": _Kind(_shrunk, 1 / 2, 1, "the fraction of the side that is left"),
    "third": _Kind(_shrunk, 1 / 3, 1, "the fraction of the side that is left"),
    "blur": _Kind(_blurred, 3, 1000, "the Gaussian's standard deviation in pixels"),
    "noise": _Kind(_noisy, 40, 256, "the standard deviation in levels"),
    "dark": _Kind(_darkened, 1 / 4, 1, "the fraction of the brightness that is left"),
}


def parse_changes(against: Against) -> dict[str, PhotoChange]:
    """The changes by the names under which a repaired model reports them.

    >>> list(parse_changes("quarter-turns, blur:1.5,dark"))
    ['rot90', 'rot180', 'rot270', 'blur:1.5', 'dark']
    """
    if isinstance(against, Mapping):
        changes = {str(name): _from_function(name, f) for name, f in against.items()}
    else:
        changes = {}
        for item in [against] if isinstance(against, str) or callable(against) else against:
            if isinstance(item, str):
                for word in filter(None, map(str.strip, item.split(","))):
                    changes |= _built_in(word)
            else:
                name = getattr(item, "__name__", "change").strip("<>")
                name += f"-{len(changes) + 1}" if name in changes else ""
                changes[name] = _from_function(name, item)
    if "none" in changes:
        raise RcjaxError('The name "none" stands for no change. Give the change another.')
    return changes


def is_built_in(name: str) -> bool:
    """Whether a repaired model's name for a change is one that `parse_changes` takes."""
    return name.partition(":")[0] in _KINDS


def _built_in(word: str) -> dict[str, PhotoChange]:
    name, *strength = re.split("[:=]", word.lower(), maxsplit=1)
    if name == "quarter-turns":
        turns = [f"rot{degrees}" for degrees in strength] or TURNS[1:]
        if not set(turns) <= set(TURNS[1:]):
            raise RcjaxError(f"The strength in {word!r} must be an angle: 90, 180 or 270.")
        return {t: PhotoChange(functools.partial(_turned, TURNS.index(t)), True) for t in turns}
    if name not in _KINDS:
        names = ["quarter-turns", *_KINDS]
        raise RcjaxError(
            f"Unknown change {name!r}. Choose from: {', '.join(names)}.{suggestion(name, names)}"
        )
    kind = _KINDS[name]
    try:
        value = float(strength[0]) if strength else kind.default
    except ValueError:
        value = math.nan
    if not 0 < value < kind.limit:
        raise RcjaxError(
            f"The strength in {word!r} is {kind.meaning}. Give a number between 0 and "
            f"{kind.limit}, as in {name}:{kind.default:.3g}."
        )
    label = name if value == kind.default else f"{name}:{value:g}"
    return {label: PhotoChange(functools.partial(kind.apply, value), any_size=name == "dark")}


def _from_function(name: str, function: ImageFunction) -> PhotoChange:
    if not callable(function):
        raise RcjaxError(f"A change is a name or a function of an image, not {function!r}.")

    def apply(picture: Picture, _: Any) -> Picture:
        result = function(picture.copy())  # It may work in place.
        is_image = isinstance(result, Image.Image) or np.ndim(result) in (2, 3)
        pictures = list_images(result) if is_image else []
        if len(pictures) != 1 or isinstance(pictures[0], str):
            raise RcjaxError(f"The change {name} must return one picture: an array or a PIL image.")
        return pictures[0](False)

    return PhotoChange(apply)
