"""YOLOX: as YOLOv5, but each box is relative to its cell of a grid."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.sizes import Size
from rcjax.hosts.spatial.layouts import layout
from rcjax.hosts.spatial.layouts.yolov5 import YoloV5

_STRIDES = 8, 16, 32, 64  # Only the largest models have the last.
_MOST_LOG = 20  # Keeps a size finite.


class YoloX(YoloV5):
    shape = "[cells, 5 + classes], relative to grids with strides of 8, 16 and 32"
    pads_evenly = False

    def class_count(self, shapes: layout.Shapes, size: Size) -> int | None:
        counts = np.cumsum([(size.height // x) * (size.width // x) for x in _STRIDES])
        return super().class_count(shapes, size) if shapes[0][0] in counts[2:] else None

    def decode(self, tensors: list[Array], size: Size) -> layout.Candidates:
        (rows,) = tensors
        cells, strides = _cells(size, rows.shape[1])
        centres = (rows[..., :2] + cells) * strides
        sizes = jnp.exp(jnp.minimum(rows[..., 2:4], _MOST_LOG)) * strides
        return super().decode([jnp.concatenate([centres, sizes, rows[..., 4:]], axis=-1)], size)

    def encode(self, tensors: list[Array], corners: list[Array], size: Size) -> list[Array]:
        (rows,) = super().encode(tensors, corners, size)
        cells, strides = _cells(size, rows.shape[1])
        offsets, logs = rows[..., :2] / strides - cells, jnp.log(rows[..., 2:4] / strides + 1e-9)
        return [jnp.concatenate([offsets, logs, rows[..., 4:]], axis=-1)]


def _cells(size: Size, count: int) -> list[Float[np.ndarray, "1 cells _"]]:
    """The column and the row of each cell, and its stride."""
    cells = [
        (column, row, stride)
        for stride in _STRIDES
        for row, column in np.ndindex(size.height // stride, size.width // stride)
    ]
    return np.split(np.array([cells[:count]], np.float32), [2], axis=-1)
