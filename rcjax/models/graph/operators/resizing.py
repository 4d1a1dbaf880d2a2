"""Resizing, as a product with a constant matrix along each axis."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array

from rcjax.models.graph.operators.shapes import integers
from rcjax.models.interpolation import along, cubic, interpolation, linear

_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _sources(old: int, new: int, scale: float, mode: str) -> np.ndarray:
    """Where each new value lies among the old ones."""
    places = np.arange(new)
    match mode:
        case "half_pixel" | "pytorch_half_pixel" if new > 1 or mode == "half_pixel":
            return (places + 0.5) / scale - 0.5
        case "align_corners" | "pytorch_half_pixel":
            return np.linspace(0, old - 1, new)
        case "asymmetric":
            return places / scale
        case "tf_half_pixel_for_nn":
            return (places + 0.5) / scale
    raise NotImplementedError(f"the mode {mode}")


def _resize(
    x: Array,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    axes: Any = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    **_: Any,
) -> Array:
    if keep_aspect_ratio_policy != "stretch":
        raise NotImplementedError(f"the policy {keep_aspect_ratio_policy}")
    sizes = integers(sizes)
    for i, axis in enumerate(integers(axes) or range(x.ndim)):
        old = x.shape[axis]
        scale = sizes[i] / old if sizes else float(np.asarray(scales)[i])
        new = sizes[i] if sizes else math.floor(np.float32(old * scale))
        sources = _sources(old, new, scale, coordinate_transformation_mode)
        if scale == 1:
            continue
        if mode == "nearest":
            simple = np.ceil if scale < 1 else np.floor  # The only rounding before opset 11.
            rounded = simple if nearest_mode == "simple" else _ROUNDINGS[nearest_mode]
            sources = rounded(sources.round(6)).clip(0, old - 1)
        kernel = cubic(cubic_coeff_a) if mode == "cubic" else linear
        width = max(1, 1 / scale) if antialias and mode != "nearest" else 1
        x = along(x, axis, interpolation(sources, old, kernel, width, inside=bool(exclude_outside)))
    return x


OPERATORS: dict[str, Callable[..., Any]] = {"Resize": _resize}
