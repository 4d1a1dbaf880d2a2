"""The directions of a picture's straight edges. Most are upright or level, which fixes an angle
to a degree or two, though only up to a quarter turn.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.sizes import Size
from rcjax.models.interpolation import along
from rcjax.repairing.orienting.pixels import Pictures, central_square, disc, resized

_SIDE = 112  # Smaller than a host's input, which blurs away the marks of resampling and of JPEG.
_REACH = 7  # Of the filters, in pixels. They must not touch an empty corner.
_WIDTHS = (1.5, 4, 12)  # In degrees.


def edge_counts(pixels: Pictures) -> Float[Array, "batch 180 6"]:
    """For each angle, the logarithm of how many edges would be upright, and how many level, if the
    picture had been turned by it. Each is counted with three tolerances.
    """
    side = min(_SIDE, *pixels.shape[1:3])
    grey = resized(central_square(pixels).mean(axis=-1, keepdims=True), Size.of(side))[..., 0]
    blur, slope = _gaussian(side, 1)
    dx, dy = along(along(grey, 1, blur), 2, slope), along(along(grey, 1, slope), 2, blur)

    # The structure tensor, as a vector at twice the gradient's angle, and its trace.
    window = _gaussian(side, 1.5)[0][::2]
    cos, sin, energy = (
        along(along(x, 1, window), 2, window).reshape(len(x), -1)
        for x in (dx * dx - dy * dy, -2 * dx * dy, dx * dx + dy * dy)
    )
    length = jnp.sqrt(cos * cos + sin * sin) + 1e-6
    inside = disc(side, max(0.25, 0.5 - _REACH / side))[::2, ::2].reshape(1, -1)
    straightness = (length / (energy + 1)) ** 6 * inside

    doubled = np.radians(2 * np.arange(180, dtype=np.float32))[None, None]
    nearness = (cos / length)[..., None] * np.cos(doubled)
    nearness += (sin / length)[..., None] * np.sin(doubled)
    votes = jnp.exp(jnp.maximum((nearness - 1) / np.float32(np.radians(2) ** 2), -30))
    counts = jnp.einsum("bp,bpa->ba", straightness, votes, precision="highest")
    counts /= counts.mean(axis=1, keepdims=True) + 1e-3
    spreads = [around(180, width, turn) for width in _WIDTHS for turn in (0, 90)]
    return jnp.log(jnp.stack([along(counts, 1, x) for x in spreads], axis=-1) + 0.3)


def around(size: int, width: float, offset: int = 0) -> Float[np.ndarray, "size size"]:
    """Gaussian smoothing on a circle of bins. Row i is centred on bin i + `offset`."""
    bins = np.arange(size)
    distance = (bins - bins[:, None] - offset + size / 2) % size - size / 2
    weights = np.exp(-0.5 * np.minimum((distance / width) ** 2, 60))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _gaussian(size: int, width: float) -> tuple[np.ndarray, np.ndarray]:
    """The matrices that smooth a line of pixels, and that take the slope of the result."""
    distance = np.arange(size) - np.arange(size)[:, None]
    weights = np.exp(-0.5 * (distance / width) ** 2) * (abs(distance) <= 4 * width)
    weights /= weights.sum(axis=1, keepdims=True)
    centred = distance - (weights * distance).sum(axis=1, keepdims=True)
    return weights.astype(np.float32), (weights * centred / width**2).astype(np.float32)
