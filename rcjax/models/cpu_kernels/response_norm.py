"""AlexNet's local response normalisation."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.backends import by_backend

_ALPHA = 1e-4 / 5


def local_response_norm(x: Array, *, train: bool = False) -> Array:
    """x / (1 + 1e-4 * m) ** 0.75, where m is the mean square of five neighbouring channels."""
    # Only in training, because a custom gradient rules out forward-mode differentiation.
    on_cpu = _norm_for_training if train else _norm
    return by_backend(x.astype(jnp.float32), plain=_plain, cpu=on_cpu).astype(x.dtype)


def _plain(x: Array) -> Array:
    margins = (0, 0), (0, 0), (0, 0), (2, 2)
    squares = jax.lax.reduce_window(x * x, 0.0, jax.lax.add, (1, 1, 1, 5), (1, 1, 1, 1), margins)
    return x * (1 + _ALPHA * squares) ** -0.75


def _sum_of_five(x: Array) -> Array:
    # Without the barrier, XLA would compute `x` again for each of the five.
    padded = jax.lax.optimization_barrier(jnp.pad(x, ((0, 0), (0, 0), (0, 0), (2, 2))))
    return jnp.asarray(sum(padded[..., i : i + x.shape[-1]] for i in range(5)))


def _norm(x: Array) -> Array:
    return _forward(x)[0]


def _forward(x: Array) -> tuple[Array, tuple[Array, Array]]:
    inverse_root = jax.lax.rsqrt(1 + _ALPHA * _sum_of_five(x * x))
    return x * inverse_root * jnp.sqrt(inverse_root), (x, inverse_root)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    """By hand, it keeps two maps and not six, and takes less than half the time on a CPU."""
    x, inverse_root = saved
    direct = gradient * inverse_root * jnp.sqrt(inverse_root)
    return (direct - 1.5 * _ALPHA * x * _sum_of_five(direct * x * inverse_root**2),)


_norm_for_training = jax.custom_vjp(_norm)
_norm_for_training.defvjp(_forward, _backward)
