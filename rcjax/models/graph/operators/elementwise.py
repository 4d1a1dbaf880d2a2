"""Operators that treat each value by itself."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.models.layers import clipped_line, gelu

_BOOL, _FLOATS = 9, (1, 10, 11, 16)  # ONNX's numbers for its types.


def _cast(x: Array, *, to: int, **_: Any) -> Array:
    """Every float is float32, and every integer int32."""
    return x.astype(bool if to == _BOOL else jnp.float32 if to in _FLOATS else jnp.int32)


def _divide(a: Array, b: Array) -> Array:
    is_whole = jnp.issubdtype(a.dtype, jnp.integer)
    return jax.lax.div(*jnp.broadcast_arrays(a, b)) if is_whole else a / b


def _power(x: Array, exponent: Array) -> Array:
    is_whole = not isinstance(exponent, jax.Array) and exponent.ndim == 0 and exponent % 1 == 0
    return x ** int(exponent) if is_whole else jnp.power(x, exponent).astype(x.dtype)


def _hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return clipped_line(x, alpha, beta)


def _selu(x: Array, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Array:
    return gamma * jax.nn.elu(x, alpha)


def _gelu(x: Array, *, approximate: str = "none") -> Array:
    return jax.nn.gelu(x) if approximate == "tanh" else gelu(x)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": jnp.abs,
    "Add": jnp.add,
    "And": jnp.logical_and,
    "Atan": jnp.arctan,
    "Cast": _cast,
    "CastLike": lambda x, like, **_: x.astype(like.dtype),
    "Ceil": jnp.ceil,
    "Celu": lambda x, alpha=1.0: jax.nn.celu(x, alpha),
    "Clip": jnp.clip,
    "Cos": jnp.cos,
    "Div": _divide,
    "Elu": lambda x, alpha=1.0: jax.nn.elu(x, alpha),
    "Equal": jnp.equal,
    "Erf": jax.lax.erf,
    "Exp": jnp.exp,
    "Floor": jnp.floor,
    "Gelu": _gelu,
    "Greater": jnp.greater,
    "GreaterOrEqual": jnp.greater_equal,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6),
    "IsNaN": jnp.isnan,
    "LeakyRelu": lambda x, alpha=0.01: jax.nn.leaky_relu(x, alpha),
    "Less": jnp.less,
    "LessOrEqual": jnp.less_equal,
    "Log": jnp.log,
    "Max": lambda *xs: functools.reduce(jnp.maximum, xs),
    "Mean": lambda *xs: functools.reduce(jnp.add, xs) / len(xs),
    "Min": lambda *xs: functools.reduce(jnp.minimum, xs),
    "Mish": jax.nn.mish,
    "Mod": lambda a, b, fmod=0: jnp.fmod(a, b) if fmod else jnp.mod(a, b),
    "Mul": jnp.multiply,
    "Neg": jnp.negative,
    "Not": jnp.logical_not,
    "Or": jnp.logical_or,
    "PRelu": lambda x, slope: jnp.where(x < 0, slope * x, x),
    "Pow": _power,
    "Reciprocal": jnp.reciprocal,
    "Relu": jax.nn.relu,
    "Round": jnp.round,
    "Selu": _selu,
    "Sigmoid": jax.nn.sigmoid,
    "Sign": jnp.sign,
    "Sin": jnp.sin,
    "Softplus": jax.nn.softplus,
    "Softsign": jax.nn.soft_sign,
    "Sqrt": jnp.sqrt,
    "Sub": jnp.subtract,
    "Sum": lambda *xs: functools.reduce(jnp.add, xs),
    "Swish": lambda x, alpha=1.0: x * jax.nn.sigmoid(alpha * x),
    "Tanh": jnp.tanh,
    "ThresholdedRelu": lambda x, alpha=1.0: jnp.where(x > alpha, x, 0),
    "Where": jnp.where,
    "Xor": jnp.logical_xor,
}
