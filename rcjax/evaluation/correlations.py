"""How alike two images' feature maps are."""

import jax.numpy as jnp
import optax
from jaxtyping import Array


def correlation(a: Array, b: Array) -> Array:
    """Pearson's r between all of two images' features, per image. Zero if either is constant."""
    a, b = (x.reshape(len(x), -1).astype(jnp.float32) for x in (a, b))
    a, b = a - a.mean(axis=1, keepdims=True), b - b.mean(axis=1, keepdims=True)
    return optax.cosine_similarity(a, b, epsilon=1e-12)


def channel_correlation(a: Array, b: Array) -> Array:
    """Pearson's r between two images' pooled features, per image."""
    return correlation(a.mean(axis=(1, 2)), b.mean(axis=(1, 2)))
