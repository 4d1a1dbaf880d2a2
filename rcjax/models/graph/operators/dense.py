"""Products, reductions and normalisations."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.models.graph.operators.shapes import integers
from rcjax.models.layers import normalise_rows, softmax_of_rows


def _gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    product = jnp.matmul(a.mT if transA else a, b.mT if transB else b)
    product = product if alpha == 1 else alpha * product
    return product if c is None else product + beta * c


def _reduce(
    function: Callable[..., Array],
    x: Array,
    axes: Any = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    every = () if noop_with_empty_axes else None
    return function(x, axis=integers(axes) or every, keepdims=bool(keepdims))


_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "L1": lambda x, **over: jnp.sum(abs(x), **over),
    "L2": lambda x, **over: jnp.sqrt(jnp.sum(x * x, **over)),
    "LogSum": lambda x, **over: jnp.log(jnp.sum(x, **over)),
    "LogSumExp": jax.nn.logsumexp,
    "Max": jnp.max,
    "Mean": jnp.mean,
    "Min": jnp.min,
    "Prod": jnp.prod,
    "Sum": jnp.sum,
    "SumSquare": lambda x, **over: jnp.sum(x * x, **over),
}


def _over_rows(function: Callable[..., Array], x: Array, *, axis: int = -1, flat: int = 0) -> Array:
    """Before opset 13, a softmax was `flat`: over its axis and all the later ones."""
    rows = x.reshape(*x.shape[:axis], -1) if flat else jnp.moveaxis(x, axis, -1)
    return function(rows).reshape(x.shape) if flat else jnp.moveaxis(function(rows), -1, axis)


def _batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    **_: Any,
) -> Array:
    if mean.ndim > 1:
        raise NotImplementedError("statistics for each place")
    gain = scale * jax.lax.rsqrt(variance + epsilon)
    return jnp.moveaxis(jnp.moveaxis(x, 1, -1) * gain + (bias - mean * gain), -1, 1)


def _group_norm(
    x: Array, scale: Array, bias: Array, *, num_groups: int = 0, epsilon: float = 1e-5, **_: Any
) -> Array:
    """By default each channel is a group. Opset 18 has a scale and a bias for each group."""
    groups = x.reshape(len(x), num_groups or x.shape[1], -1)
    centred = groups - groups.mean(axis=-1, keepdims=True)
    variance = jnp.mean(centred * centred, axis=-1, keepdims=True)
    x = (centred * jax.lax.rsqrt(variance + epsilon)).reshape(x.shape)
    scale, bias = (jnp.repeat(v, x.shape[1] // len(v)) for v in (scale, bias))
    return jnp.moveaxis(jnp.moveaxis(x, 1, -1) * scale + bias, -1, 1)


def _layer_norm(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    **_: Any,
) -> Array:
    def flat(values: Array | None) -> Array:
        return jnp.broadcast_to(0.0 if values is None else values, x.shape[axis:]).ravel()

    rows = x.reshape(*x.shape[:axis], -1)
    return normalise_rows(rows, flat(scale), flat(bias), epsilon).reshape(x.shape)


def _rms_norm(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, **_: Any) -> Array:
    squares = jnp.mean(x * x, range(axis % x.ndim, x.ndim), keepdims=True)
    return x * jax.lax.rsqrt(squares + epsilon) * scale


def _unit_length(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    length = _REDUCTIONS[f"L{p}"](x, axis=axis, keepdims=True)
    return x / jnp.where(length == 0, 1, length)


def _response_norm(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    squares = jnp.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = functools.reduce(jnp.add, (squares[:, i : i + x.shape[1]] for i in range(size)))
    return x * (bias + alpha / size * total) ** -beta


def _attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *,
    scale: float | None = None,
    **others: Any,
) -> Array:
    has_options = any(x >= 0 if "window" in name else x > 0 for name, x in others.items())
    if q.ndim != 4 or q.shape[1] != k.shape[1] or has_options:
        raise NotImplementedError("a form other than the plain one")
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if mask is None:
        return softmax_of_rows(scores) @ v
    bias = jnp.where(mask, 0.0, -jnp.inf) if mask.dtype == bool else mask
    sees_any = (bias > -jnp.inf).any(axis=-1, keepdims=True)  # A row that doesn't gives zeros.
    return softmax_of_rows(scores + jnp.where(sees_any, bias, 0)) @ v * sees_any


OPERATORS: dict[str, Callable[..., Any]] = {
    "Attention": _attention,
    "BatchNormalization": _batch_norm,
    "Einsum": lambda *xs, equation: jnp.einsum(equation, *xs),
    "Gemm": _gemm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LRN": _response_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": functools.partial(_over_rows, jax.nn.log_softmax),
    "LpNormalization": _unit_length,
    "MatMul": jnp.matmul,
    "RMSNormalization": _rms_norm,
    "Softmax": functools.partial(_over_rows, softmax_of_rows),
    **{f"Reduce{name}": functools.partial(_reduce, f) for name, f in _REDUCTIONS.items()},
}
