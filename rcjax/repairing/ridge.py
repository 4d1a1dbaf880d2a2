"""Ridge regression from running sums, so that the examples are never held together."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.models.cpu_kernels.convolution import convolve

PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # As fractions of the inputs' mean variance.
_MAX_GAIN = 2.0


class Linear(NamedTuple):
    kernel: Float[Array, "inputs outputs"]
    bias: Float[Array, "outputs"]

    def __call__(self, x: Array) -> Array:
        return x @ self.kernel + jnp.expand_dims(self.bias, range(x.ndim - 1))

    def convolve(self, maps: Array) -> Array:
        """As a 3x3 convolution, whose inputs are a position's nine neighbours, row by row."""
        kernel = self.kernel.reshape(3, 3, -1, len(self.bias))
        return convolve(maps, kernel, 1, 1) + self.bias[None, None, None]


def random_linear(rng: np.random.Generator, inputs: int, outputs: int) -> Linear:
    """A start for training."""
    kernel = rng.normal(0, (3 * inputs) ** -0.5, (inputs, outputs))
    return Linear(jnp.float32(kernel), jnp.zeros(outputs))


class Moments(NamedTuple):
    """The means of x, y, x x^T, x y^T and y^2."""

    x: np.ndarray
    y: np.ndarray
    xx: np.ndarray
    xy: np.ndarray
    yy: np.ndarray


def moments(x: Float[Array, "... inputs"], y: Float[Array, "... outputs"]) -> Moments:
    x, y = x.reshape(-1, x.shape[-1]), y.reshape(-1, y.shape[-1])
    # The solve would magnify the rounding of an accelerator's default matmul.
    xx, xy = (jnp.matmul(x.T, z, precision="highest") / len(x) for z in (x, y))
    return Moments(x.mean(0), y.mean(0), xx, xy, jnp.square(y).mean(0))  # type: ignore[arg-type]


def average(parts: Iterable[Moments]) -> Moments:
    """Pools the moments of batches of one size."""
    total, size = None, 0
    for part in parts:
        part = jax.tree.map(lambda x: np.asarray(x, np.float64), part)
        total, size = jax.tree.map(np.add, total, part) if total else part, size + 1
    return jax.tree.map(lambda x: x / size, total)


def solve(fit: Moments, held_out: Moments) -> tuple[Linear, float]:
    """Predicts y from x, with the penalty that errs least on `held_out`, which is returned too.

    The penalty pulls towards copying x's first columns, so with little to go on a lens does
    little. Each output is then scaled up to its target's variance: regression shrinks towards the
    mean, and the layers that follow would take that for weaker evidence.
    """
    covariance, cross = fit.xx - np.outer(fit.x, fit.x), fit.xy - np.outer(fit.x, fit.y)
    ridge = (np.diag(covariance).mean() + 1e-12) * np.eye(len(covariance))
    kernels = {
        penalty: np.linalg.solve(
            covariance + penalty * ridge, cross + penalty * ridge[:, : len(fit.y)]
        )
        for penalty in PENALTIES
    }
    penalty = min(kernels, key=lambda p: _error(kernels[p], fit.y - fit.x @ kernels[p], held_out))
    kernel = kernels[penalty]
    wanted, reached = fit.yy - fit.y**2, (kernel * (covariance @ kernel)).sum(axis=0)
    kernel = kernel * np.sqrt(np.clip(wanted / (reached.clip(0) + 1e-12), 1, _MAX_GAIN**2))
    return Linear(jnp.float32(kernel), jnp.float32(fit.y - fit.x @ kernel)), penalty


def _error(kernel: np.ndarray, bias: np.ndarray, m: Moments) -> float:
    """The mean of |x @ kernel + bias - y|^2."""
    linear = (kernel * (m.xx @ kernel - 2 * m.xy)).sum() + m.yy.sum()
    return float(linear + bias @ (bias + 2 * (m.x @ kernel - m.y)))
