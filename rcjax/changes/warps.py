"""Distributions over affine maps, and RC-CNN's named ones."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from rcjax.core.geometry import Affine


def example_keys(key: Array, index: Int[Array, "batch"]) -> Array:
    """One key per example, whichever batch or device the example is in."""
    return jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key, index)


class Normal(NamedTuple):
    """Zero-mean Gaussian changes, by their standard deviations. Shifts are fractions of a side."""

    angle: float = 0.0
    shift: float = 0.0
    scale: float = 0.0

    def sample(self, key: Array, side: int) -> Affine:
        z = jax.random.normal(key, (5,))
        return _compose(self.angle * z[0], self.shift * side * z[1:3], 1 + self.scale * z[3:])


class Uniform(NamedTuple):
    """Uniform changes, by their ranges. A pytree, so one compiled function serves them all."""

    angle: tuple[float, float] = (0.0, 0.0)
    shift: tuple[float, float] = (0.0, 0.0)
    scale: tuple[float, float] = (1.0, 1.0)

    def sample(self, key: Array, side: int) -> Affine:
        low, high = jnp.array([self.angle, self.shift, self.shift, self.scale, self.scale]).T
        u = low + (high - low) * jax.random.uniform(key, (5,))
        return _compose(u[0], side * u[1:3], u[3:])


def _compose(angle: Array, shift: Array, scale: Array) -> Affine:
    """RC-CNN's Eq. 7: rotate, then translate, then scale."""
    return Affine.scaling(*scale) @ Affine.translation(*shift) @ Affine.rotation(angle)


def random_crop(key: Array, side: int, crop: int) -> Affine:
    """The whole-pixel shift that moves a random window to where `warp` crops."""
    corner = jax.random.randint(key, (2,), 0, side - crop + 1)
    return Affine.translation(*((side - crop) // 2 - corner))


def random_mirror(key: Array) -> Affine:
    """Swaps left and right, half of the time."""
    return Affine.scaling(jax.random.rademacher(key, ()), 1)


TRAIN_TRANSFORMS = {
    "none": Normal(),
    "R": Normal(angle=math.pi / 12),
    "T": Normal(shift=0.075),
    "S": Normal(scale=0.1),
    "RTS": Normal(angle=math.pi / 12, shift=0.075, scale=0.1),
}

TEST_DISTORTIONS = {
    "none": Uniform(),
    "R": Uniform(angle=(-math.pi / 2, math.pi / 2)),
    "T": Uniform(shift=(-0.2, 0.2)),
    "S": Uniform(scale=(0.7, 1.2)),
    "RTS": Uniform(angle=(-math.pi / 2, math.pi / 2), shift=(-0.2, 0.2), scale=(0.7, 1.2)),
}
