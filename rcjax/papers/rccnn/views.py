"""The randomly transformed views of an image that a step trains on."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.changes.change import Change, example_keys
from rcjax.core.geometry import Affine, warp
from rcjax.core.sizes import Size
from rcjax.data.loader import Batch
from rcjax.data.preprocessing import Preprocessing
from rcjax.models.network import Features


class View(NamedTuple):
    """One view of a batch. Users' losses read these fields, so they are public."""

    features: Features
    pixels: Array
    affine: Affine
    label: Array


@dataclasses.dataclass(frozen=True)
class Views:
    """Makes `count` views of each image, each with its own transform and crop.

    A mirroring is shared by an image's views: it is no part of the invariance being taught.
    """

    preprocessing: Preprocessing
    transform: Change
    count: int = 2
    mirror: bool = False

    def __call__(self, batch: Batch, key: Array) -> Array:
        """Pixels [count * batch, height, width, channels]: the first views, then the second."""
        size = self.preprocessing.input_size
        maps, keys = self._draw_all(batch, key)
        views = jax.vmap(lambda affine: warp(batch.image, affine, shape=size))(maps)
        views = jax.vmap(jax.vmap(self.transform.degrade))(views, keys)
        return views.reshape(-1, *views.shape[2:])

    def maps(self, batch: Batch, key: Array) -> Affine:
        """The affine map from each image to each of its views, as [count, batch]."""
        return self._draw_all(batch, key)[0]

    def _draw_all(self, batch: Batch, key: Array) -> tuple[Affine, Array]:
        """Draws each view's map, and the key of its transform."""
        return jax.vmap(self._draw, out_axes=1)(example_keys(key, batch.index))

    def _draw(self, key: Array) -> tuple[Affine, Array]:
        size, crop = self.preprocessing.fitted_size, self.preprocessing.input_size
        mirror_key, views_key = jax.random.split(key)
        mirror = random_mirror(mirror_key) if self.mirror else Affine.identity()

        def view(number: Array) -> tuple[Affine, Array]:
            transform_key, crop_key = jax.random.split(jax.random.fold_in(views_key, number))
            transform = self.transform.affine(transform_key, size)
            return random_crop(crop_key, size, crop) @ transform @ mirror, transform_key

        return jax.vmap(view)(jnp.arange(self.count))


def random_crop(key: Array, size: Size, crop: Size) -> Affine:
    """The whole-pixel shift that moves a random window to where `warp` crops."""
    spare = jnp.array([size.width - crop.width, size.height - crop.height])
    return Affine.translation(*(spare // 2 - jax.random.randint(key, (2,), 0, spare + 1)))


def random_mirror(key: Array) -> Affine:
    """Swaps left and right, half of the time."""
    return Affine.scaling(jax.random.rademacher(key, ()), 1)
