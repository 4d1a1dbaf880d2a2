"""A segmenter's task."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.geometry import Affine, resize, warp
from rcjax.core.sizes import Size
from rcjax.data.regions import Mask
from rcjax.hosts.spatial.task import Head, SpatialTask, as_head
from rcjax.hosts.task import Logits

_ROUGH_SIDE = 128  # Of the grid on which a repair compares two answers.

Maps = Float[Array, "batch height width channels"]


@dataclasses.dataclass(frozen=True, repr=False)
class Segmentation(SpatialTask):
    """Its logits have, on a coarse grid, the best class and then the probability of that.

    Attributes:
      channels_first: whether the head's one tensor has its maps along its first axis.
      are_probabilities: whether the maps hold those, and not logits.
      has_background: whether the maps compete. If not, each must pass a half, and the class 0 is
        for where none does.
    """

    channels_first: bool = True
    are_probabilities: bool = False
    has_background: bool = True

    name, output, metric = "masks", "masks", "miou"
    agreement = (
        "Without labels, a segmenter's score is its mean IoU with its mask for the clean image."
    )

    @property
    def description(self) -> str:  # type: ignore[override]
        kind = "probabilities" if self.are_probabilities else "logits"
        return f"masks, from {kind} on a grid of {self._grid}"

    def logits(self, head: Head) -> Logits:
        maps = self._with_background(self._maps(head)[:, :: self._step, :: self._step])
        chances = maps if self.are_probabilities else jax.nn.softmax(maps)
        return as_head([maps.argmax(axis=-1).astype(jnp.float32), chances.max(axis=-1)])

    def predictions(self, logits: Logits, head: Array | None) -> Array:
        """The class of each pixel of the input."""
        assert head is not None

        def labels(maps: Array) -> Array:
            maps = maps[None] if self._grid == self.size else resize(maps[None], self.size)
            return self._with_background(maps)[0].argmax(axis=-1).astype(jnp.int16)

        return jax.lax.map(labels, self._maps(head))  # The enlarged maps may be huge.

    def regions(self, prediction: np.ndarray) -> Mask:
        return Mask.of(prediction)

    def rough_regions(self, logits: np.ndarray) -> Mask:
        return Mask.of(logits.reshape(2, math.ceil(self._grid.height / self._step), -1)[0])

    def confidence(self, logits: Logits) -> Array:
        return logits.reshape(len(logits), 2, -1)[:, 1].mean(axis=1)

    def margin(self, logits: Logits) -> Array:
        """It leaves out the class 0, as an empty mask is a very sure one."""
        classes, chances = jnp.unstack(logits.reshape(len(logits), 2, -1), axis=1)
        return jnp.log(0.001 + jnp.mean((classes > 0) * chances**2, axis=1))

    def moved(self, head: Head, affine: Affine) -> Head:
        shrink = np.array([*np.divide(self._grid, self.size)[::-1], 1], np.float32)
        maps = warp(self._maps(head), Affine(affine.matrix * np.outer(shrink, 1 / shrink)[None]))
        return as_head([jnp.moveaxis(maps, -1, 1) if self.channels_first else maps])

    @property
    def _grid(self) -> Size:
        return Size(*self.shapes[0][1:] if self.channels_first else self.shapes[0][:2])

    @property
    def _step(self) -> int:
        return math.ceil(max(self._grid) / _ROUGH_SIDE)

    def _maps(self, head: Head) -> Maps:
        (maps,) = self.tensors(head)
        return jnp.moveaxis(maps, 1, -1) if self.channels_first else maps

    def _with_background(self, maps: Maps) -> Maps:
        if self.has_background:
            return maps
        best = maps.max(axis=-1, keepdims=True)
        return jnp.concatenate([1 - best if self.are_probabilities else 0 * best, maps], axis=-1)
