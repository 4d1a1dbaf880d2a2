"""Measures of a picture's detail, in which blur, noise and compression each leave their mark."""

import jax.numpy as jnp
from jaxtyping import Array, Float

_GRID, _SCALES = 7, 4
_ROWS = 56  # More rows of a picture would cost time, and say the same.

Textures = Float[Array, "batch cells measures"]
Plane = Float[Array, "batch height width"]


def textures(pixels: Float[Array, "batch height width channels"]) -> Textures:
    """For each cell of a grid: its colour, and the detail that it has at each of several scales."""
    grid = min(_GRID, max(1, min(pixels.shape[1:3]) // 4))
    channels = [pixels[..., i] for i in range(pixels.shape[-1])]
    planes = [sum(channels[1:], channels[0]) / len(channels)]
    if len(channels) == 3:
        planes.append(channels[0] - channels[2])

    def mean(x: Plane) -> Array:
        height, width = (side // grid for side in x.shape[1:])
        cells = x[:, : grid * height, : grid * width].reshape(len(x), grid, height, grid * width)
        return cells.mean(axis=2).reshape(len(x), grid * grid, width).mean(axis=2)

    measures = [mean(x[:, :: _step(x)]) / 64 for x in channels]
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


def _step(x: Plane) -> int:
    return max(1, x.shape[1] // _ROWS)


def _curvatures(x: Plane) -> tuple[Plane, Plane, Plane]:
    above, level, below = (x[:, i : x.shape[1] - 2 + i : _step(x)] for i in range(3))
    down = above + below - 2 * level
    across, diagonal = (y[..., :-2] + y[..., 2:] - 2 * y[..., 1:-1] for y in (level, down))
    return across, down[..., 1:-1], diagonal


def _halved(x: Plane) -> Plane:
    bottom, right = (side // 2 * 2 for side in x.shape[1:])
    x = x[:, :bottom:2] + x[:, 1:bottom:2]
    return (x[..., :right:2] + x[..., 1:right:2]) / 4
