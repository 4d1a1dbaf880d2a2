"""A small network that tells, from what a `Sight` shows it, by how much a picture is turned."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.models.interpolation import along, cubic
from rcjax.repairing.ridge import Linear


class Head(NamedTuple):
    """Every cell of the grid votes on the angle, in bins that share the circle equally.

    Attributes:
      mean, spread: of each input channel.
      position: a bias for each cell: sky at the top says more than sky.
      hidden, vote: the two layers.
    """

    mean: Float[Array, "1 1 1 channels"]
    spread: Float[Array, "1 1 1 channels"]
    position: Float[Array, "1 1 cells width"]
    hidden: Linear
    vote: Linear

    def __call__(
        self,
        cells: Float[Array, "batch views cells channels"],
        keep: tuple[Array | float, Array | float] = (1.0, 1.0),
    ) -> Float[Array, "batch views bins"]:
        """Each view's logits for the angle of the first. `keep` drops channels of each layer."""
        x = keep[0] * (cells.astype(jnp.float32) - self.mean) / self.spread
        x = keep[1] * jax.nn.relu(self.hidden(x) + self.position)
        logits = self.vote(x.mean(axis=2))
        views, quarter = logits.shape[1], logits.shape[2] // 4
        return jnp.stack([jnp.roll(logits[:, i], -i * quarter, axis=1) for i in range(views)], 1)


class Guide(NamedTuple):
    """A head, and for any angle the weight of each of the `edge_counts`."""

    head: Head
    edges: Float[Array, "6"] | None

    def __call__(self, cells: Array, counts: Array | None) -> Float[Array, "batch bins"]:
        """Log-probabilities: of the four quarter turns, or with edges, of the 360 degrees."""
        logits = self.head(cells).mean(axis=1)
        if self.edges is not None and counts is not None:
            logits = by_degree(logits) + jnp.tile(counts @ self.edges, (1, 2))
        return jax.nn.log_softmax(logits)


def by_degree(logits: Float[Array, "batch bins"]) -> Float[Array, "batch 360"]:
    bins = logits.shape[1]
    distance = (np.arange(360)[:, None] * bins / 360 - np.arange(bins) + bins / 2) % bins - bins / 2
    return along(logits, 1, cubic(-0.5)(abs(distance)).astype(np.float32))
