"""Small operations on grids of features."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def coarse(x: Array, side: int) -> Array:
    """Averages maps down to `side`, if they are larger."""
    if x.shape[1] <= side:
        return x.astype(jnp.float32)
    cell = np.arange(x.shape[1]) * side // x.shape[1] == np.arange(side)[:, None]
    weights = np.float32(cell / cell.sum(axis=1, keepdims=True))
    return jnp.einsum("ih,jw,bhwc->bijc", weights, weights, x.astype(jnp.float32))


def with_neighbours(centre: Array, around: Array) -> Array:
    """Joins each position of `centre` to the eight positions round it in `around`.

    A matmul with the result is a 3x3 convolution whose kernel may differ from image to image.
    """
    height, width = centre.shape[-3:-1]
    padded = jnp.pad(around, [(0, 0)] * (around.ndim - 3) + [(1, 1), (1, 1), (0, 0)])
    offsets = [(i, j) for i in range(3) for j in range(3) if (i, j) != (1, 1)]
    shifted = [padded[..., i : i + height, j : j + width, :] for i, j in offsets]
    return jnp.concatenate([centre, *shifted], axis=-1)
