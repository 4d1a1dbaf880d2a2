"""What a model is repaired against: changes by name, or functions of the user's own."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from rcjax.changes.change import Change
from rcjax.changes.names import parse_changes
from rcjax.core.errors import RcjaxError
from rcjax.data.images import Picture
from rcjax.data.inputs import list_images

ImageFunction = Callable[[np.ndarray], Any]
Against = str | ImageFunction | Iterable[str | ImageFunction] | Mapping[str, ImageFunction]


def as_changes(against: Against) -> dict[str, Change]:
    """The changes, by the names under which a repaired model reports them."""
    if isinstance(against, Mapping):
        changes = {str(name): _from_function(str(name), f) for name, f in against.items()}
    else:
        changes = {}
        for item in [against] if isinstance(against, str) or callable(against) else against:
            if isinstance(item, str):
                changes |= parse_changes(item)
            else:
                name = getattr(item, "__name__", "change").strip("<>")
                name += f"-{len(changes) + 1}" if name in changes else ""
                changes[name] = _from_function(name, item)
    if "none" in changes:
        raise RcjaxError('The name "none" stands for no change. Give the change another.')
    return changes


def _from_function(name: str, function: ImageFunction) -> Change:
    if not callable(function):
        raise RcjaxError(f"A change is a name or a function of an image, not {function!r}.")

    def of_photo(photo: Picture, *_: Any) -> Picture:
        result = function(photo.copy())  # It may work in place.
        is_image = isinstance(result, Image.Image) or np.ndim(result) in (2, 3)
        pictures = list_images(result) if is_image else []
        if len(pictures) != 1 or isinstance(pictures[0], str):
            raise RcjaxError(f"The change {name} must return one picture: an array or a PIL image.")
        return pictures[0](False)

    return Change(name, None, of_photo)
