"""A dense layer's product, for a batch of tokens."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.backends import by_backend


def token_product(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    """On a CPU the tokens become rows of one matrix, or the gradient would transpose a copy."""

    def of_rows(x: Array, kernel: Array) -> Array:
        return (x.reshape(-1, x.shape[-1]) @ kernel).reshape(*x.shape[:-1], -1)

    return by_backend(x, kernel, plain=jnp.matmul, cpu=of_rows)
