"""What stands in for the logits of a model that has no head."""

import jax.numpy as jnp
from jaxtyping import Array, Float

_SHARPNESS = 20.0  # About as sure as a classifier is, where one photo is much the nearest.


def likeness(
    embeddings: Float[Array, "batch dimensions"], gallery: Float[Array, "photos dimensions"]
) -> Float[Array, "batch photos"]:
    """Logits in which each clean photo is a class, so the answer is the one that a search finds."""

    def unit(x: Array) -> Array:
        return x / (jnp.linalg.norm(x, axis=1, keepdims=True) + 1e-12)

    return _SHARPNESS * jnp.matmul(unit(embeddings), unit(gallery).T, precision="highest")
