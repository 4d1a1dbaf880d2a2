"""Random affine warps of a model's input. What is drawn for a picture is an `Affine`.

Angles are in radians, and shifts are fractions of the side.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.changes.change import Change, Span
from rcjax.core.geometry import Affine, warp

Range = tuple[float, float]


def normal_warp(name: str, angle: float = 0, shift: float = 0, scale: float = 0) -> Change:
    """Gaussian departures from the identity, by their standard deviations."""
    return Change(name, (angle, shift, scale), of_input=warp, draw=_draw_normal)


def uniform_warp(
    name: str, angle: Range = (0.0, 0.0), shift: Range = (0.0, 0.0), scale: Range = (1.0, 1.0)
) -> Change:
    """The ranges may be traced, so that one compiled function serves them all."""
    return Change(name, (angle, shift, scale), of_input=warp, draw=_draw_uniform)


def zoom(name: str, factors: Span) -> Change:
    """Unlike the paper's scaling, it keeps a picture's proportions."""
    return Change(name, factors, of_input=warp, draw=_draw_zoom)


def is_uniform_warp(change: Change) -> bool:
    return change.draw is _draw_uniform


def _draw_zoom(factors: Span, key: Array, _: int) -> Affine:
    return Affine.scaling(factors.sample(key))


def _draw_normal(spreads: tuple[float, float, float], key: Array, side: int) -> Affine:
    (angle, shift, scale), z = spreads, jax.random.normal(key, (5,))
    return _compose(angle * z[0], shift * side * z[1:3], 1 + scale * z[3:])


def _draw_uniform(ranges: tuple[Range, Range, Range], key: Array, side: int) -> Affine:
    angle, shift, scale = ranges
    low, high = jnp.array([angle, shift, shift, scale, scale]).T
    u = low + (high - low) * jax.random.uniform(key, (5,))
    return _compose(u[0], side * u[1:3], u[3:])


def _compose(angle: Array, shift: Array, scale: Array) -> Affine:
    """RC-CNN's Eq. 7: rotate, then translate, then scale."""
    return Affine.scaling(*scale) @ Affine.translation(*shift) @ Affine.rotation(angle)


def _named_by_letters(build: Callable[..., Change], **parts: Any) -> dict[str, Change]:
    angle, shift, scale = ({part: value} for part, value in parts.items())
    named = {"none": {}, "R": angle, "T": shift, "S": scale, "RTS": parts}
    return {name: build(name, **settings) for name, settings in named.items()}


# RC-CNN's, for training and for testing.
TRAIN_TRANSFORMS = _named_by_letters(normal_warp, angle=math.pi / 12, shift=0.075, scale=0.1)
TEST_DISTORTIONS = _named_by_letters(
    uniform_warp, angle=(-math.pi / 2, math.pi / 2), shift=(-0.2, 0.2), scale=(0.7, 1.2)
)
