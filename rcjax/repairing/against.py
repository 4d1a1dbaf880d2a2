"""What a model is repaired against: changes by name, or functions of the user's own."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from rcjax.changes.change import Change, OwnChange
from rcjax.changes.names import check_photo_change, parse_changes
from rcjax.changes.turns import turn_and_rest
from rcjax.core.errors import RcjaxError
from rcjax.data.images import Picture
from rcjax.data.inputs import list_images
from rcjax.evaluation.pairs import PAIRED, PAIRED_CHANGE

ImageFunction = Callable[[np.ndarray], Any]
Against = str | ImageFunction | Iterable[str | ImageFunction] | Mapping[str, ImageFunction]


def as_changes(against: Against, further: Mapping[str, Change] = {}) -> dict[str, Change]:
    """The changes, by the names under which results report them. `further` has other names."""
    if isinstance(against, Mapping):
        changes = {str(name): _from_function(str(name), f) for name, f in against.items()}
    else:
        changes = {}
        items = [against] if isinstance(against, str) or callable(against) else list(against)
        own = {_name_of(x): _from_function(_name_of(x), x) for x in items if callable(x)}
        for item in items:
            if isinstance(item, str):
                for word in map(str.strip, item.split(",")):
                    changes |= {word: further[word]} if word in further else _parsed(word, own)
            else:
                name = _name_of(item)
                name += f"-{len(changes) + 1}" if name in changes else ""
                changes[name] = _from_function(name, item)
    if "none" in changes:
        raise RcjaxError('The name "none" stands for no change. Give the change another.')
    return changes


def with_parts(changes: dict[str, Change], *, has_pairs: bool) -> dict[str, Change]:
    """Adds the turn of each sum, and the rest of it, as those are what is fitted."""
    result: dict[str, Change] = {}
    for name, change in changes.items():
        turn, rest = turn_and_rest(change)
        if PAIRED_CHANGE in change.parts and (rest.parts or not has_pairs):
            raise RcjaxError(
                f"In {name}, {PAIRED!r} stands for the pairs. It needs two folders of them, and "
                f"can be joined only to a turn, as in quarter-turns+{PAIRED}."
            )
        if turn:
            result |= {x.name: changes.get(x.name, x) for x in (turn, rest) if x.acts_on_photo}
        result[name] = change
    return result


def _parsed(word: str, own: dict[str, Change]) -> dict[str, Change]:
    """Only a sum can name the pairs, or one of the user's `own` functions."""
    changes = parse_changes(word, own | {PAIRED: PAIRED_CHANGE} if "+" in word else {})
    for change in changes.values():
        check_photo_change(change)
    return changes


def _name_of(function: Any) -> str:
    return getattr(function, "__name__", "change").strip("<>")


def _from_function(name: str, function: ImageFunction) -> Change:
    if not callable(function):
        raise RcjaxError(f"A change is a name or a function of an image, not {function!r}.")

    def of_photo(photo: Picture) -> Picture:
        result = function(photo.copy())  # It may work in place.
        is_image = isinstance(result, Image.Image) or np.ndim(result) in (2, 3)
        pictures = list_images(result) if is_image else []
        if len(pictures) != 1 or isinstance(pictures[0], str):
            raise RcjaxError(f"The change {name} must return one picture: an array or a PIL image.")
        return pictures[0].picture(exif=False)

    return OwnChange(name, of_photo)
