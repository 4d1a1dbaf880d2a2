"""Measures of a picture's detail, in which blur, noise and compression each leave their mark."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.backends import by_backend
from rcjax.repairing.restoring.map_layers import Maps

_GRID, _SCALES = 7, 4
_ROWS = 56  # More rows of a picture would cost time, and say the same.

Textures = Float[Array, "batch cells measures"]
Plane = Float[Array, "batch height width"]

_product = functools.partial(jnp.matmul, precision="highest")  # Faint detail is what counts.


def textures(pixels: Maps) -> Textures:
    """For each cell of a grid: its colour, and the detail that it has at each of several scales.

    XLA's CPU fuses slices best. A runtime takes twice as long over their many nodes.
    """
    grid = _grid(pixels)
    plain, sliced = (functools.partial(form, grid=grid) for form in (_by_products, _by_slices))
    return by_backend(pixels, plain=plain, cpu=sliced)


def slants(pixels: Maps) -> Textures:
    """Whether a cell's detail leans left or right, at two scales. No other measure tells that."""
    grid, x, measures = _grid(pixels), pixels.mean(axis=-1), []
    for reach in (1, 2):
        low, high = np.s_[:-reach, reach:]
        falling, rising = x[:, high, high] - x[:, low, low], x[:, low, high] - x[:, high, low]
        measures += [jnp.log(_cell_means(abs(y), grid) + 0.1) for y in (falling, rising)]
    return jnp.stack([measures[0] - measures[1], measures[2] - measures[3]], axis=-1)


def _grid(pixels: Maps) -> int:
    return min(_GRID, max(1, min(pixels.shape[1:3]) // 4))


def _cell_means(x: Plane, grid: int) -> Array:
    height, width = (side // grid for side in x.shape[1:])
    cells = x[:, : grid * height, : grid * width].reshape(len(x), grid, height, grid * width)
    return cells.mean(axis=2).reshape(len(x), grid * grid, width).mean(axis=2)


def _by_products(pixels: Maps, grid: int) -> Textures:
    def mean(x: Array) -> Array:
        return _product(_product(x, _averaging(x.shape[3], grid)).mT, _averaging(x.shape[2], grid))

    x, kernel = jnp.moveaxis(pixels, -1, 1), jnp.asarray(_bands(pixels.shape[-1]))
    measures = [mean(x[:, :, :: _step(x.shape[2])]) / 64]
    for _ in range(_SCALES):
        if min(x.shape[2:]) < grid + 2:
            break
        bands = jax.lax.conv(x, kernel, (_step(x.shape[2]), 1), "VALID", precision="highest")
        magnitudes = abs(bands)
        sizes, squares = mean(magnitudes), mean(magnitudes * magnitudes)
        logs = jnp.log(jnp.stack([sizes[:, :-1], squares[:, :-1]], axis=2) + 0.1)
        lines = mean(bands[:, -1:] * magnitudes[:, -1:]) / (squares[:, -1:] + 1)
        measures += [logs.reshape(len(x), -1, grid, grid), lines]
        x = jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID") / 4
    return jnp.concatenate(measures, axis=1).swapaxes(1, 3).reshape(len(x), grid * grid, -1)


def _averaging(length: int, cells: int) -> Float[np.ndarray, "length cells"]:
    side = length // cells
    return (np.arange(length)[:, None] // side == np.arange(cells)) / np.float32(side)


def _bands(channels: int) -> Float[np.ndarray, "bands channels 3 3"]:
    """The brightness's three curvatures, the Laplacian of any colour, and the brightness's."""
    curve, grey = np.array([1, -2, 1]), np.full(channels, 1 / channels)
    across = np.outer([0, 1, 0], curve)
    bands = [(grey, across), (grey, across.T), (grey, np.outer(curve, curve))]
    bands += [(np.array([1, 0, -1]), across + across.T)] * (channels == 3)
    bands += [(grey, across + across.T)]
    return np.array([np.multiply.outer(*band) for band in bands], np.float32)


def _by_slices(pixels: Maps, grid: int) -> Textures:
    channels = [pixels[..., i] for i in range(pixels.shape[-1])]
    planes = [sum(channels[1:], channels[0]) / len(channels)]
    if len(channels) == 3:
        planes.append(channels[0] - channels[2])

    mean = functools.partial(_cell_means, grid=grid)
    measures = [mean(x[:, :: _step(x.shape[1])]) / 64 for x in channels]
    for _ in range(_SCALES):
        if min(planes[0].shape[1:]) < grid + 2:
            break
        across, down, diagonal = _curvatures(planes[0])
        colours = [x + y for x, y, _ in map(_curvatures, planes[1:])]
        # The two means differ most for edges, and least for noise.
        for band in (across, down, diagonal, *colours):
            measures += [jnp.log(mean(abs(band)) + 0.1), jnp.log(mean(band * band) + 0.1)]
        both = across + down
        measures.append(mean(both * abs(both)) / (mean(both * both) + 1))  # Light lines, or dark.
        planes = [_halved(x) for x in planes]
    return jnp.stack(measures, axis=-1)


def _step(height: int) -> int:
    return max(1, height // _ROWS)


def _curvatures(x: Plane) -> tuple[Plane, Plane, Plane]:
    above, level, below = (x[:, i : x.shape[1] - 2 + i : _step(x.shape[1])] for i in range(3))
    down = above + below - 2 * level
    across, diagonal = (y[..., :-2] + y[..., 2:] - 2 * y[..., 1:-1] for y in (level, down))
    return across, down[..., 1:-1], diagonal


def _halved(x: Plane) -> Plane:
    bottom, right = (side // 2 * 2 for side in x.shape[1:])
    x = x[:, :bottom:2] + x[:, 1:bottom:2]
    return (x[..., :right:2] + x[..., 1:right:2]) / 4
