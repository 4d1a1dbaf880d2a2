"""The labels of some photos."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from rcjax.core.sizes import Size
from rcjax.data.regions import Regions

Label = Callable[[Size], Regions]  # Reads one photo's, and refuses it if that is not its size.


class Annotations(NamedTuple):
    """Labels that were found.

    Attributes:
      place: the file or the folder that holds them.
      labels: by the path of each photo that has one.
      names: by the number of each class that is used. Without any, the numbers are the model's.
      without_file: the number of photos that are taken to be empty, as they have no label file.
    """

    place: str
    labels: Mapping[str, Label]
    names: Mapping[int, str] | None = None
    without_file: int = 0


def has_proportions(size: Size, photo: Size) -> bool:
    """Whether a label's picture may be the photo, perhaps resized."""
    return abs(size.height * photo.width - size.width * photo.height) <= (
        0.02 * size.height * photo.width + max(*size, *photo)
    )
