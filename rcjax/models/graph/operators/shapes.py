"""Operators that move values about."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def integers(values: Any) -> tuple[int, ...]:
    """Reads an attribute or a constant input as a tuple, which is empty if that is absent."""
    return () if values is None else tuple(np.ravel(np.asarray(values)).tolist())


def _reshape(x: Array, shape: Any, *, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(integers(shape))])


def _split(
    x: Array, split: Any = None, *, axis: int = 0, num_outputs: int = 1
) -> tuple[Array, ...]:
    sizes = integers(split) or (-(-x.shape[axis] // num_outputs),) * num_outputs
    return tuple(jnp.split(x, np.cumsum(sizes)[:-1], axis))


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    starts = integers(starts)
    axes, steps = integers(axes) or range(len(starts)), integers(steps) or (1,) * len(starts)
    for axis, start, end, step in zip(axes, starts, integers(ends), steps, strict=True):
        # Going backwards, ONNX Runtime takes the largest integer for the far end too, and starts
        # from the first value where Python would start from before it.
        bounds = slice(max(start, -x.shape[axis]), None if end >= 2**31 - 1 else end, step)
        x = _take(x, range(x.shape[axis])[bounds], axis % x.ndim)
    return x


def _take(x: Array, places: range, axis: int) -> Array:
    if places.step < 0:
        return jnp.flip(_take(x, places[::-1], axis), axis)
    start, stop = (places[0], places[-1] + 1) if places else (0, 0)
    return jax.lax.slice_in_dim(x, start, stop, places.step if len(places) > 1 else 1, axis)


def _gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    if not isinstance(indices, jax.Array) and indices.ndim == 0:
        return jax.lax.index_in_dim(x, int(indices), axis % x.ndim, keepdims=False)
    return jnp.take(x, indices % x.shape[axis], axis, mode="clip")


def _gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    within = tuple(slice(None if i == axis % x.ndim else n) for i, n in enumerate(indices.shape))
    return jnp.take_along_axis(jnp.asarray(x)[within], indices % x.shape[axis], axis, mode="clip")


def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    if batch_dims:
        return jax.vmap(lambda x, at: _gather_nd(x, at, batch_dims=batch_dims - 1))(x, indices)
    return jnp.asarray(x)[tuple(indices[..., i] for i in range(indices.shape[-1]))]


def _scatter_nd(x: Array, indices: Any, updates: Array, *, reduction: str = "none") -> Array:
    """Scatters by a gather, since the places are constant. PyTorch exports `x[a:b] = y` so."""
    if reduction != "none":
        raise NotImplementedError(f"the reduction {reduction}")
    indices = np.asarray(indices)
    leading, trailing = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    sources = np.arange(count := math.prod(leading)).reshape(leading)
    written = tuple(indices.reshape(-1, len(leading)).T)
    sources[written] = count + np.arange(len(written[0]))
    both = jnp.concatenate([x.reshape(-1, *trailing), updates.reshape(-1, *trailing)])
    return jnp.take(both, sources, axis=0, mode="clip")


def _pad(
    x: Array, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Array:
    """A negative margin crops."""
    margins = np.zeros((x.ndim, 2), int)
    margins[list(integers(axes) or range(x.ndim))] = np.reshape(integers(pads), (2, -1)).T
    if mode == "constant":
        fill = jnp.asarray(0 if value is None else value, x.dtype).reshape(())
        return jax.lax.pad(x, fill, [(low, high, 0) for low, high in margins.tolist()])
    cuts = zip(x.shape, np.maximum(-margins, 0).tolist(), strict=True)
    x = x[tuple(slice(low, side - high) for side, (low, high) in cuts)]
    return jnp.pad(x, np.maximum(margins, 0), mode)


def _depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, _, height, width), block = x.shape, (blocksize, blocksize)
    if mode == "DCR":
        x = x.reshape(batch, *block, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, -1, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, -1, height * blocksize, width * blocksize)


def _space_to_depth(x: Array, *, blocksize: int) -> Array:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    x = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    return x.transpose(0, 3, 5, 1, 2, 4).reshape(batch, -1, rows, columns)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Concat": lambda *xs, axis: jnp.concatenate(xs, axis),
    "DepthToSpace": _depth_to_space,
    "Expand": lambda x, shape: jnp.broadcast_to(x, np.broadcast_shapes(x.shape, integers(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Pad": _pad,
    "Reshape": _reshape,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": lambda x, axes=None: jnp.squeeze(x, integers(axes) or None),
    "Tile": lambda x, repeats: jnp.tile(x, integers(repeats)),
    "Transpose": lambda x, perm=None: jnp.transpose(x, perm),
    "Trilu": lambda x, k=0, upper=1: (jnp.triu if upper else jnp.tril)(x, int(k)),
    "Unsqueeze": lambda x, axes: jnp.expand_dims(x, integers(axes)),
}
