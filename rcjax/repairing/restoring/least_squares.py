"""Solves for a map lens by ridge regression, from running sums over the examples."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rcjax.core.trees import count
from rcjax.data.batching import in_batches, minibatches
from rcjax.repairing.parts import Bound
from rcjax.repairing.restoring.lenses import MapLens

PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # As fractions of the inputs' mean variance.
WIDENED, _FLOOR = 0.6, 1e-2  # The whole way would add more error than it restores evidence.
_MINIBATCH = 16


class Regression(NamedTuple):
    """The changed photos' maps, and what the clean photos have at some of their positions."""

    maps: Float[np.ndarray, "photos height width channels"]
    positions: Int[np.ndarray, "photos positions"]
    targets: Float[np.ndarray, "photos positions channels"]


class Moments(NamedTuple):
    """The means of x, y, x x^T, x y^T and y y^T."""

    x: Any
    y: Any
    xx: Any
    xy: Any
    yy: Any


def input_count(shape: tuple[int, ...]) -> int:
    """A lens's weights for each output channel, on maps of this shape."""
    return 2 * shape[-1] + 9 * _components(shape)


def _components(shape: tuple[int, ...]) -> int:
    """More would gain a few percent, for several times the cost of a lens."""
    return min(shape[-1], int(np.clip(shape[-1] // 4, 16, 64)))


def solve_map_lens(training: Regression, held_out: Regression, *, rectified: bool) -> Bound:
    """The lens that best gives the targets. `held_out` chooses the ridge penalty."""
    channels = training.maps.shape[-1]
    module = MapLens(channels, _components(training.maps.shape), rectified)
    sample = np.asarray(training.maps[:_MINIBATCH], np.float32).reshape(-1, channels)
    knee = sample.mean(axis=0) * (sample.min() >= 0)
    constants = {"knee": knee.reshape(1, 1, 1, -1)}
    if module.components < channels:
        _, axes = np.linalg.eigh(np.cov((sample.clip(0) if rectified else sample).T))
        constants["basis"] = axes[:, -module.components :].astype(np.float32)
    unsolved = Bound(module, {"constants": constants})

    def moments_of(examples: Regression) -> Moments:
        """Each device takes whole minibatches, so their number changes no sum's rounding."""
        batches = enumerate(minibatches(examples, _MINIBATCH))
        return average(x for _, x in in_batches(_each_ones_moments, [unsolved], batches, 1))

    kernel, bias, _ = solve(moments_of(training), moments_of(held_out))
    centre, around = np.split(kernel, [2 * channels])
    params = {
        "centre": {"kernel": centre},
        "around": {"kernel": around.reshape(3, 3, -1, channels), "bias": bias},
    }
    return Bound(module, {"constants": constants, "params": params})


@jax.jit
def _each_ones_moments(lens: Bound, batches: Regression, _: Array) -> Moments:
    return jax.vmap(_lens_moments, (None, 0))(lens, batches)


def _lens_moments(lens: Bound, examples: Regression) -> Moments:
    maps, photo = jnp.float32(examples.maps), jnp.arange(count(examples))[:, None]
    row, column = jnp.divmod(examples.positions, maps.shape[2])
    centre = lens(maps[photo, row, column][None], method="centre_input")[0]
    padded = jnp.pad(lens(maps, method="around_input"), [(0, 0), (1, 1), (1, 1), (0, 0)])
    around = [padded[photo, row + i, column + j] for i, j in itertools.product(range(3), repeat=2)]
    return moments(jnp.concatenate([centre, *around], -1), jnp.float32(examples.targets))


def moments(x: Float[Array, "... inputs"], y: Float[Array, "... outputs"]) -> Moments:
    x, y = x.reshape(-1, x.shape[-1]), y.reshape(-1, y.shape[-1])
    # The solve would magnify the rounding of an accelerator's default matmul.
    products = (jnp.matmul(a.T, b, precision="highest") for a, b in [(x, x), (x, y), (y, y)])
    return Moments(x.mean(0), y.mean(0), *(product / len(x) for product in products))


def average(parts: Iterable[Moments]) -> Moments:
    """Pools the moments of batches of one size, in double precision."""
    total, size = None, 0
    for part in parts:
        part = jax.tree.map(lambda x: np.asarray(x, np.float64), part)
        total, size = jax.tree.map(np.add, total, part) if total else part, size + 1
    return jax.tree.map(lambda x: x / size, total)


def solve(training: Moments, held_out: Moments) -> tuple[np.ndarray, np.ndarray, float]:
    """The kernel and bias that predict y from x, and the penalty that errs least on `held_out`.

    The penalty pulls towards copying x's first columns, so with little to go on a lens does
    little. The outputs are then moved towards their targets' covariance: regression shrinks
    towards the mean, and the layers that follow would take that for weaker evidence.
    """
    x, y = training.x, training.y
    covariance, cross = training.xx - np.outer(x, x), training.xy - np.outer(x, y)
    ridge = (np.diag(covariance).mean() + 1e-12) * np.eye(len(covariance))
    kernels = {
        penalty: np.linalg.solve(covariance + penalty * ridge, cross + penalty * ridge[:, : len(y)])
        for penalty in PENALTIES
    }
    penalty = min(kernels, key=lambda p: _error(kernels[p], y - x @ kernels[p], held_out))
    kernel = kernels[penalty]
    widening = transport(kernel.T @ covariance @ kernel, training.yy - np.outer(y, y), _FLOOR)
    kernel = kernel + WIDENED * (kernel @ widening - kernel)
    return kernel.astype(np.float32), (y - x @ kernel).astype(np.float32), penalty


def transport(source: np.ndarray, target: np.ndarray, floor: float) -> np.ndarray:
    """The matrix that turns one covariance into another, and moves points the least in doing so.

    A direction with less than `floor` times the target's mean variance is hardly scaled.

    >>> transport(np.diag([1.0, 4.0]), np.diag([9.0, 1.0]), 0).round(3).diagonal().tolist()
    [3.0, 0.5]
    """

    def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
        values, axes = np.linalg.eigh(matrix)
        return axes * values.clip(1e-30) ** exponent @ axes.T

    ridge = (floor * np.diag(target).mean() + 1e-12) * np.eye(len(target))
    root, inverse_root = power(source + ridge, 0.5), power(source + ridge, -0.5)
    return inverse_root @ power(root @ (target + ridge) @ root, 0.5) @ inverse_root


def _error(kernel: np.ndarray, bias: np.ndarray, m: Moments) -> float:
    """The mean of |x @ kernel + bias - y|^2."""
    linear = (kernel * (m.xx @ kernel - 2 * m.xy)).sum() + np.trace(m.yy)
    return float(linear + bias @ (bias + 2 * (m.x @ kernel - m.y)))
