"""Random affine warps, which act only on a model's input.

Angles are in radians, and shifts are fractions of the width and of the height.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.changes.change import Change
from rcjax.changes.span import Span
from rcjax.core.geometry import Affine
from rcjax.core.sizes import Size

Range = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Warp(Change):
    """A change that moves the pixels of a model's input, and that no repair undoes."""

    description: str = dataclasses.field(default="", compare=False, kw_only=True)

    can_be_slight = True

    def describe(self) -> str:
        return self.description or self.name


@dataclasses.dataclass(frozen=True)
class NormalWarp(Warp):
    """Gaussian departures from the identity, by their standard deviations."""

    angle: float = 0
    shift: float = 0
    scale: float = 0

    def affine(self, key: Array, size: Size) -> Affine:
        z = jax.random.normal(key, (5,))
        shift = self.shift * size.width * z[1], self.shift * size.height * z[2]
        return _compose(self.angle * z[0], shift, 1 + self.scale * z[3:])


@dataclasses.dataclass(frozen=True)
class UniformWarp(Warp):
    """Uniform draws from ranges. Those may be traced, so that one compiled function serves all."""

    angle: Range = (0.0, 0.0)
    shift: Range = (0.0, 0.0)
    scale: Range = (1.0, 1.0)

    @property
    def strength(self) -> tuple[Range, Range, Range]:
        return self.angle, self.shift, self.scale

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return any(low != high for low, high in self.strength)

    def affine(self, key: Array, size: Size) -> Affine:
        low, high = jnp.array([self.angle, self.shift, self.shift, self.scale, self.scale]).T
        u = low + (high - low) * jax.random.uniform(key, (5,))
        return _compose(u[0], (size.width * u[1], size.height * u[2]), u[3:])


@dataclasses.dataclass(frozen=True)
class Zoom(Warp):
    """Unlike the paper's scaling, a zoom keeps a picture's proportions."""

    factors: Span

    @property
    def can_be_slight(self) -> bool:  # type: ignore[override]
        return self.factors.low <= 1 <= self.factors.high

    def affine(self, key: Array, size: Size) -> Affine:
        return Affine.scaling(self.factors.at(jax.random.uniform(key)))


def _compose(angle: Array, shift: tuple[Array, Array], scale: Array) -> Affine:
    """RC-CNN's Eq. 7: rotate, then translate, then scale."""
    return Affine.scaling(*scale) @ Affine.translation(*shift) @ Affine.rotation(angle)


_ANGLE, _SHIFT, _SCALE = (-math.pi / 2, math.pi / 2), (-0.2, 0.2), (0.7, 1.2)

# RC-CNN's warps. It trains on gentler ones than it tests on.
TEST_DISTORTIONS = {
    warp.name: warp
    for warp in (
        UniformWarp("none", description="no change"),
        UniformWarp("R", angle=_ANGLE, description="rotation by up to 90°"),
        UniformWarp("T", shift=_SHIFT, description="a shift of up to a fifth of the side"),
        UniformWarp("S", scale=_SCALE, description="scaling by 0.7 to 1.2"),
        UniformWarp(
            "RTS", _ANGLE, _SHIFT, _SCALE, description="a mix of rotation, shift and scaling"
        ),
    )
}
TRAIN_TRANSFORMS = {
    "none": NormalWarp("none"),
    "R": NormalWarp("R", angle=math.pi / 12),
    "T": NormalWarp("T", shift=0.075),
    "S": NormalWarp("S", scale=0.1),
    "RTS": NormalWarp("RTS", angle=math.pi / 12, shift=0.075, scale=0.1),
}
