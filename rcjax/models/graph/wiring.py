"""Which of a graph's values are a host's picture, taps, embedding and logits."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

from rcjax.core.sizes import Size


class Place(NamedTuple):
    """A value that holds a map of the size `grid`, or tokens that end with such a map.

    `before_relu` names the value that it is the ReLU of, if there is one.
    """

    value: str
    grid: Size
    channel_axis: int
    before_relu: str | None = None


class Vector(NamedTuple):
    """A value that is flattened, once it has been averaged along some axes."""

    value: str
    averaged: tuple[int, ...] = ()


class Wiring(NamedTuple):
    """It is stored with an import, so that no later release moves the taps of a repair.

    Attributes:
      head: the parts of the logits, side by side. A model that only embeds has none.
      inverse: the activation to undo, if the head gives probabilities that have no logits in it.
    """

    image: Place
    taps: tuple[Place, ...]
    pooled: Vector
    head: tuple[Vector, ...] = ()
    inverse: Literal["softmax", "sigmoid"] | None = None

    @property
    def stages(self) -> dict[str, Place]:
        return {f"stage{number}": place for number, place in enumerate(self.taps, 1)}

    @property
    def values(self) -> list[str]:
        """Every value that it names, starting with the picture."""
        parts: list[Place | Vector] = [self.image, *self.taps, self.pooled, *self.head]
        befores = [place.before_relu for place in self.taps if place.before_relu]
        return list(dict.fromkeys([*(part.value for part in parts), *befores]))

    def renamed(self, names: Mapping[str, str]) -> Self:
        def moved(part: Any) -> Any:
            return type(part)(*(names[x] if isinstance(x, str) else x for x in part))

        taps, head = tuple(map(moved, self.taps)), tuple(map(moved, self.head))
        return self._replace(taps=taps, pooled=moved(self.pooled), head=head)
