"""How places move from one picture to another, in shares of each one's width and height."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from rcjax.core.sizes import Size

Motion = Float[np.ndarray, "3 3"]  # Acts on columns (x, y, 1), counted from the top left corner.


def onto(left: float, top: float, width: float, height: float) -> Motion:
    """Puts a whole picture on a rectangle."""
    return np.array([[width, 0, left], [0, height, top], [0, 0, 1]])


def from_centred(matrix: Any, before: Size, after: Size) -> Any:
    """Converts an `Affine`'s matrix, between pictures of these sizes."""
    into, out_of = (onto(-x.width / 2, -x.height / 2, x.width, x.height) for x in (before, after))
    return np.linalg.inv(out_of) @ matrix @ into


def rotation(degrees: float, before: Size = Size(1, 1), after: Size = Size(1, 1)) -> Motion:  # noqa: B008
    """Turns counter-clockwise about the centre.

    >>> (rotation(90) @ [1, 0.25, 1]).round(6).tolist()
    [0.25, 0.0, 1.0]
    """
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return from_centred(np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]), before, after)


def moved_corners(corners: Any, motion: Any) -> list[Any]:
    """The boxes that enclose some moved boxes, for NumPy or JAX.

    Args:
      corners: arrays of the left, top, right and bottom edges.
      motion: [..., 3, 3], whose leading axes broadcast with those arrays.
    """
    left, top, right, bottom = corners
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    lows, highs = [], []
    for axis in (0, 1):
        a, b, shift = (motion[..., axis, column] for column in range(3))
        centre, reach = a * x + b * y + shift, (abs(a) * width + abs(b) * height) / 2
        lows.append(centre - reach)
        highs.append(centre + reach)
    return [*lows, *highs]
