"""The one description of something that happens to a picture.

A change can act in two places, and whoever uses it chooses:

- On the photo as it was saved, before a model's preprocessing. A repair always does this, and an
  audit does wherever the change allows it.
- On the model's input, inside the compiled step. Training views, a run's test distortions and the
  paper's lenses do this.

So "scale-1/2" in an audit is a smaller photo, which the preprocessing enlarges again, and for the
paper's lenses it is a smaller input.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int


@dataclasses.dataclass(frozen=True)
class Change:
    """Two changes that do the same are equal, whatever their names.

    Attributes:
      name: what results call it.
      strength: how much it does, or the parameters from which `draw` draws that.
      of_photo: (uint8 RGB photo, strength, NumPy generator) -> photo, if it can act there.
      of_input: (NHWC pixels, strengths) -> pixels, in JAX, if it can act there.
      draw: (strength, key, side) -> the strength for one input of that side, if it is random.
      any_size: whether it does the same to a reduced copy of a photo, which is much quicker.
    """

    name: str = dataclasses.field(compare=False)
    strength: Any
    of_photo: Callable[[np.ndarray, Any, np.random.Generator], np.ndarray] | None = None
    of_input: Callable[[Array, Any], Array] | None = None
    draw: Callable[[Any, Array, int], Any] | None = None
    any_size: bool = False

    def on_photo(self, photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        assert self.of_photo, f"{self.name} acts only on a model's input."
        return self.of_photo(photo, self.strength, rng)

    def on_input(self, pixels: Array, strengths: Any) -> Array:
        assert self.of_input, f"{self.name} acts only on a photo."
        return self.of_input(pixels, strengths)

    def sample(self, key: Array, side: int) -> Any:
        """The strength for one input."""
        return self.draw(self.strength, key, side) if self.draw else self.strength


class Family(NamedTuple):
    """The changes that one word names, each by a strength between 0 and `limit`.

    Attributes:
      usual: the change that the word names by itself.
      meaning: what the strength is, for the message that refuses a wrong one.
    """

    usual: Change
    limit: float
    meaning: str


def example_keys(key: Array, index: Int[Array, "batch"]) -> Array:
    """One key per example, whichever batch or device the example is in."""
    return jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key, index)
