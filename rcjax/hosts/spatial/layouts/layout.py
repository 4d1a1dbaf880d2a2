"""What rcjax needs to know of a detector's output."""

import abc
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from jaxtyping import Array, Float

from rcjax.core.sizes import Size

Column = Float[Array, "batch candidates"]
Shapes = Sequence[tuple[int, ...]]


class Candidates(NamedTuple):
    """Every box that a head holds, with its left, top, right and bottom in the input's pixels."""

    corners: list[Column]
    scores: Column
    classes: Column


class Layout(abc.ABC):
    """Its tensors are [batch, rows, columns]. Several come in the order that `shape` names.

    Attributes:
      shape: its outputs in words, for a model that doesn't have them.
      overlap: the IoU above which its makers suppress the weaker of two boxes, if they do.
      letterbox: what they pad a picture with, or None if they don't need to.
      pads_evenly: whether the picture lies in the middle of any padding, and not at the top left.
    """

    shape: ClassVar[str]
    overlap: ClassVar[float | None] = None
    letterbox: ClassVar[int | None] = 114
    pads_evenly: ClassVar[bool] = True

    @abc.abstractmethod
    def class_count(self, shapes: Shapes, size: Size) -> int | None:
        """For tensors of these shapes: 0 if they don't tell, and None if they don't fit."""

    @abc.abstractmethod
    def decode(self, tensors: list[Array], size: Size) -> Candidates: ...

    @abc.abstractmethod
    def encode(self, tensors: list[Array], corners: list[Column], size: Size) -> list[Array]:
        """The same tensors, with other corners."""


def from_centres(x: Column, y: Column, width: Column, height: Column) -> list[Column]:
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def to_centres(left: Column, top: Column, right: Column, bottom: Column) -> list[Column]:
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
