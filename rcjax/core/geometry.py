"""Affine maps, and the functions that resample images.

Coordinates are in pixels from the image's centre, with x to the right and y down. An `Affine`
maps a point of the input to its place in the output. Positive angles turn counter-clockwise as
displayed.
"""

from __future__ import annotations

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Shaped

from rcjax.core.sizes import Size


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Affine:
    """One affine map, or a batch of them, acting on column vectors (x, y, 1).

    `a @ b` applies `b` first. It is a pytree, so it passes through `jit` and `vmap`.

    Attributes:
      matrix: [3, 3], or [*batch, 3, 3]. It takes a point of the input to its place in the output,
        in pixels from the image's centre, with x to the right and y down.

    >>> turn_then_shift = Affine.translation(3, 0) @ Affine.rotation(jnp.pi / 2)
    >>> turn_then_shift.matrix.astype(int).tolist()
    [[0, 1, 3], [-1, 0, 0], [0, 0, 1]]
    """

    matrix: Float[Array, "*batch 3 3"]

    @classmethod
    def identity(cls) -> Affine:
        """Returns the one map that leaves an image as it is. Its matrix is [3, 3]."""
        return cls.scaling(1.0)

    @classmethod
    def rotation(cls, radians: ArrayLike) -> Affine:
        """Turns counter-clockwise about the centre. Multiples of a quarter turn are exact.

        Args:
          radians: one angle, or an array of them, [*batch].

        Returns:
          A map for each angle, with a matrix of [*batch, 3, 3].
        """
        return turning(_snap_to_zero(jnp.cos(radians)), _snap_to_zero(jnp.sin(radians)))

    @classmethod
    def translation(cls, x: ArrayLike, y: ArrayLike) -> Affine:
        """Shifts the picture.

        Args:
          x, y: the pixels to move right, and down. Each is a number or an array, [*batch].

        Returns:
          A map for each shift, with a matrix of [*batch, 3, 3].
        """
        return _from_rows(1, 0, x, 0, 1, y)

    @classmethod
    def scaling(cls, x: ArrayLike, y: ArrayLike | None = None) -> Affine:
        """Enlarges about the centre. A factor below 1 shrinks, and a negative one mirrors.

        Args:
          x: the factor across: a number or an array, [*batch].
          y: the factor down. By default it is `x`.

        Returns:
          A map for each factor, with a matrix of [*batch, 3, 3].
        """
        return _from_rows(x, 0, 0, 0, x if y is None else y, 0)

    def __matmul__(self, first: Affine) -> Affine:
        # The default precision on a TPU or GPU would put coordinates off by up to half a pixel.
        with jax.numpy_rank_promotion("allow"):
            return Affine(jnp.matmul(self.matrix, first.matrix, precision="highest"))

    def inverse(self) -> Affine:
        """Returns the map that undoes this one, or a batch of them of the same shape."""
        a, b, x, c, d, y = (self.matrix[..., i, j] for i in range(2) for j in range(3))
        adjugate = (d, -b, b * y - d * x, -c, a, c * x - a * y)
        return _from_rows(*(entry / (a * d - b * c) for entry in adjugate))


def turning(cos: ArrayLike, sin: Array) -> Affine:
    return _from_rows(cos, sin, 0, -sin, cos, 0)


def _from_rows(*top_rows: ArrayLike) -> Affine:
    entries = jnp.broadcast_arrays(*(jnp.asarray(e, jnp.float32) for e in (*top_rows, 0, 0, 1)))
    return Affine(jnp.stack(entries, axis=-1).reshape(*entries[0].shape, 3, 3))


def _snap_to_zero(value: Array) -> Array:
    """Removes the rounding error of cos(pi / 2), and keeps the gradient."""
    return value - jax.lax.stop_gradient(jnp.where(jnp.abs(value) < 1e-6, value, 0))


@functools.partial(jax.jit, static_argnames="shape")
def warp(
    images: Shaped[Array, "*batch height width channels"],
    affine: Affine,
    *,
    shape: tuple[int, int] | None = None,
) -> Float[Array, "*batch out_height out_width channels"]:
    """Resamples images bilinearly, so that the input's point p lands on `affine` p.

    The input is surrounded by zeros, as in SciPy's "grid-constant" mode.

    Args:
      images: [*batch, height, width, channels], with any number of batch axes, or none.
      affine: one map for all images, or one per image, [*batch].
      shape: computes only the central window of this height and width. The window starts on a
        whole pixel, so cropping blurs nothing.

    Returns:
      The moved images, of the same shape, or [*batch, *shape, channels]. Integers come back as
      float32, on the same scale.

    >>> image = jnp.array([[1, 2], [3, 4]]).reshape(1, 2, 2, 1)
    >>> warp(image, Affine.rotation(jnp.pi / 2))[0, :, :, 0].tolist()
    [[2.0, 4.0], [1.0, 3.0]]
    """
    batch, maps = images.shape[:-3], affine.matrix.shape[:-2]
    if images.ndim < 3 or maps not in ((), (1,) * len(batch), batch):
        raise ValueError(
            "warp takes images [..., height, width, channels] and one Affine, or one per image. "
            f"Got images {images.shape} and a batch of maps {maps}."
        )
    warp_all = functools.partial(_warp_one, shape=shape or images.shape[-3:-1])
    for _ in batch:
        warp_all = jax.vmap(warp_all)  # type: ignore[assignment]
    warped = warp_all(images, jnp.broadcast_to(affine.inverse().matrix, (*batch, 3, 3)))
    return warped.astype(images.dtype) if jnp.issubdtype(images.dtype, jnp.floating) else warped


def _warp_one(image: Array, to_input: Array, shape: tuple[int, ...]) -> Array:
    height, width, _ = image.shape
    centre_y, centre_x = (height - 1) / 2, (width - 1) / 2
    y = jnp.arange(shape[0])[:, None] + ((height - shape[0]) // 2 - centre_y)
    x = jnp.arange(shape[1])[None, :] + ((width - shape[1]) // 2 - centre_x)
    # Written out, because a matmul would lose precision on an accelerator.
    source_x = to_input[0, 0] * x + to_input[0, 1] * y + to_input[0, 2] + centre_x
    source_y = to_input[1, 0] * x + to_input[1, 1] * y + to_input[1, 2] + centre_y
    return sample(image, source_x, source_y)


def sample(image: Array, source_x: Array, source_y: Array) -> Float[Array, "*places channels"]:
    """Reads one image bilinearly, at places that are counted from its top left pixel."""
    height, width, channels = image.shape
    # Whole pixels are gathered: an index per channel would take several times the memory.
    pixels = jnp.reshape(image, (-1, channels))
    warped = jnp.zeros((*source_x.shape, channels), jnp.float32)
    for row, row_weight in _neighbours(source_y, height):
        for column, column_weight in _neighbours(source_x, width):
            at = pixels.at[row * width + column]
            found = at.get(mode="promise_in_bounds", wrap_negative_indices=False)
            warped += row_weight * (column_weight * found.astype(jnp.float32))
    return warped


def _neighbours(position: Array, length: int) -> list[tuple[Array, Array]]:
    """The two nearest pixels inside an axis, and their weights. That saves padding the image."""
    first = jnp.clip(position.astype(int), 0, max(0, length - 2))

    def weight(past: Array) -> Array:
        """Not with `abs` and `maximum`, whose gradients at whole pixels would be wrong."""
        return jnp.where((past >= -1) & (past < 1), jnp.where(past < 0, 1 + past, 1 - past), 0)

    past = position - first
    return [(first + i, weight(past - i)[..., None]) for i in range(min(2, length))]


def resize(
    images: Float[Array, "batch height width channels"],
    size: Size | int,
    *,
    align_corners: bool = False,
) -> Float[Array, "batch new_height new_width channels"]:
    """Resizes bilinearly, without antialiasing, as PyTorch's `interpolate` does."""
    for axis, side in enumerate(Size.of(size), 1):
        length = images.shape[axis]
        if align_corners:
            source = np.linspace(0, length - 1, side)
        else:
            source = np.clip((np.arange(side) + 0.5) * length / side - 0.5, 0, length - 1)
        weights = np.maximum(0, 1 - np.abs(source[:, None] - np.arange(length)))
        resized = jnp.tensordot(
            images, weights.astype(images.dtype), (axis, 1), precision="highest"
        )
        images = jnp.moveaxis(resized, -1, axis)
    return images


def turn(images: Array, quarters: int) -> Array:
    """Turns NHWC images or feature maps counter-clockwise by whole quarters."""
    return jnp.rot90(images, quarters, axes=(1, 2))
