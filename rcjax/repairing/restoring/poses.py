"""Poses: the turns and mirrorings that a user's own change may include, and no lens can undo."""

from typing import TypeVar

import numpy as np
from jaxtyping import Array

Pictures = TypeVar("Pictures", Array, np.ndarray)

_CELLS = 32  # At most, along a side of the pictures that are compared.
_CLEAR_LEAD = 1.1


def posed(pictures: Pictures, pose: int) -> Pictures:
    """Turns NHWC pictures counter-clockwise by `pose` quarters, and from 4 on mirrors them too."""
    for _ in range(pose % 4):
        pictures = pictures.swapaxes(1, 2)[:, ::-1]
    return pictures[:, :, ::-1] if pose >= 4 else pictures


def best_pose(changed: np.ndarray, clean: np.ndarray) -> int:
    """The pose that lines up the pictures' edges, which a change of colours leaves in place."""
    wanted = _edges(clean)
    candidates = {pose: posed(changed, pose) for pose in range(8)}
    match = {n: np.vdot(wanted, _edges(x)) for n, x in candidates.items() if x.shape == clean.shape}
    best = max(match, key=match.__getitem__)
    return best if match[best] > _CLEAR_LEAD * abs(match[0]) else 0


def _edges(pictures: np.ndarray) -> np.ndarray:
    grey = pictures.mean(axis=-1, dtype=np.float32)
    for axis in (1, 2):
        starts = np.unique(np.arange(_CELLS) * grey.shape[axis] // _CELLS)
        grey = np.stack([x.mean(axis) for x in np.split(grey, starts[1:], axis)], axis)
    edges = np.hypot(*np.gradient(np.pad(grey, [(0, 0), (1, 1), (1, 1)], "edge"), axis=(1, 2)))
    edges -= edges.mean(axis=(1, 2), keepdims=True)
    return edges / (edges.std(axis=(1, 2), keepdims=True) + 1e-6)
