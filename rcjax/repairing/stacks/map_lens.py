"""A lens on a feature map, which has a closed form."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rcjax.core.trees import count
from rcjax.data.batching import minibatches
from rcjax.repairing import ridge
from rcjax.repairing.ridge import Linear, Moments

_MINIBATCH = 16

Maps = Float[Array, "photos height width channels"]


class Examples(NamedTuple):
    """The changed photos' maps, and what the clean photos have at some of their positions."""

    maps: Maps | np.ndarray
    positions: Int[Array, "photos positions"]
    targets: Float[Array, "photos positions channels"]


class Sight(NamedTuple):
    """What a lens looks at besides the map itself.

    Attributes:
      floor: 0 if the host passes the map through a ReLU, and otherwise minus infinity.
      knee: the lens also sees by how much each channel is above this, so it need not be linear.
      basis: the principal components in which it sees the neighbours, unless it sees them whole.
    """

    floor: Float[Array, ""]
    knee: Float[Array, "1 1 1 channels"]
    basis: Float[Array, "channels components"] | None

    def centre(self, x: Array) -> Array:
        return jnp.concatenate([x, jax.nn.relu(x - self.knee)], axis=-1)

    def around(self, x: Array) -> Array:
        x = jnp.maximum(x, self.floor)
        return x if self.basis is None else x @ self.basis


class MapLens(NamedTuple):
    """A 1x1 convolution on the sight's centre, plus a 3x3 one on what is around it."""

    sight: Sight
    centre: Float[Array, "inputs channels"]
    around: Linear

    def __call__(self, x: Maps) -> Maps:
        new = self.sight.centre(x) @ self.centre + self.around.convolve(self.sight.around(x))
        return jnp.maximum(new, self.sight.floor)


def input_count(shape: tuple[int, ...]) -> int:
    """The weights for each output channel, on maps of this shape."""
    return 2 * shape[-1] + 9 * _components(shape)


def _components(shape: tuple[int, ...]) -> int:
    """Without a limit, the lenses on ResNet-50 would cost more than it does."""
    return min(shape[-1], 64 if shape[-2] > 32 else 128)


def solve_map_lens(fit: Examples, held_out: Examples, *, rectified: bool) -> MapLens:
    """Ridge regression to the clean photos' values. `held_out` chooses the penalty."""
    sight = _sight(np.asarray(fit.maps[:_MINIBATCH], np.float32), rectified=rectified)

    def moments(examples: Examples) -> Iterator[Moments]:
        return (_moments(sight, some) for some in minibatches(examples, _MINIBATCH))

    (kernel, bias), _ = ridge.solve(*(ridge.average(moments(x)) for x in (fit, held_out)))
    centre, around = jnp.split(kernel, [2 * len(bias)])
    return MapLens(sight, centre, Linear(around, bias))


def _sight(maps: np.ndarray, *, rectified: bool) -> Sight:
    x, components = maps.reshape(-1, maps.shape[-1]), _components(maps.shape)
    knee = np.where(x.min(axis=0) < 0, 0, x.mean(axis=0)).reshape(1, 1, 1, -1)
    floor, basis = 0 if rectified else -np.inf, None
    if components < x.shape[1]:
        basis = jnp.float32(np.linalg.eigh(np.cov(x.clip(floor).T))[1][:, -components:])
    return Sight(jnp.float32(floor), jnp.float32(knee), basis)


@jax.jit
def _moments(sight: Sight, examples: Examples) -> Moments:
    maps, photo = jnp.float32(examples.maps), jnp.arange(count(examples))[:, None]
    row, column = jnp.divmod(examples.positions, maps.shape[2])
    padded = jnp.pad(sight.around(maps), [(0, 0), (1, 1), (1, 1), (0, 0)])
    around = [padded[photo, row + i, column + j] for i, j in itertools.product(range(3), repeat=2)]
    centre = sight.centre(maps[photo, row, column][None])[0]
    return ridge.moments(jnp.concatenate([centre, *around], -1), jnp.float32(examples.targets))
