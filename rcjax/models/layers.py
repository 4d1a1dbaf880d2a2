"""Layers that runtimes fuse. An export knows the jitted ones by their names."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

TINY = 1e-30  # Stands in for a probability of 0, which has no logit.


@jax.jit
def normalise_rows(
    x: Float[Array, "*rows width"],
    scale: Float[Array, "width"],
    bias: Float[Array, "width"],
    epsilon: float,
) -> Float[Array, "*rows width"]:
    """Layer normalisation."""
    x = x - x.mean(axis=-1, keepdims=True)
    x = x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)
    return x * jnp.broadcast_to(scale, x.shape) + jnp.broadcast_to(bias, x.shape)


@jax.jit
def softmax_of_rows(x: Array) -> Array:
    return jax.nn.softmax(x)


@jax.jit
def clipped_line(x: Array, slope: float, offset: float) -> Array:
    """A hard sigmoid."""
    return jnp.clip(slope * x + offset, 0, 1)


def gelu(x: Array) -> Array:
    """The exact one. JAX's goes by `erfc`, which is slower and which ONNX lacks."""
    return x * (jax.lax.erf(x / 2**0.5) + 1) * 0.5
