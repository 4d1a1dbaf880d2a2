"""What an ONNX graph takes."""

from typing import NamedTuple

import numpy as np
import onnx

from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size


class Layout(NamedTuple):
    channels_first: bool
    channels: int

    def shape(self, size: Size) -> tuple[int, ...]:
        return (1, self.channels, *size) if self.channels_first else (1, *size, self.channels)


class Input(NamedTuple):
    """`layouts` are those that its declared shape allows, with the size that each implies."""

    name: str
    dtype: np.dtype
    batch: int
    layouts: dict[Layout, int | None]


def input_of(graph: onnx.GraphProto) -> Input:
    weights = {tensor.name for tensor in graph.initializer}  # Old files list these as inputs too.
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs[:5]) or "none"
        raise RcjaxError(f"it must take just a batch of pictures, and its inputs are: {names}")
    kinds = onnx.TensorProto
    kind, shape = inputs[0].type.tensor_type.elem_type, _shape(inputs[0]) or [None] * 4
    layouts: dict[Layout, int | None] = {}
    if len(shape) == 4 and kind in (kinds.FLOAT, kinds.FLOAT16, kinds.DOUBLE, kinds.UINT8):
        _, first, middle, last = shape
        for channels in (3, 1):
            for is_first, (found, side) in {True: (first, last), False: (last, first)}.items():
                if found in (None, channels) and len(sides := {middle, side} - {None}) < 2:
                    layouts[Layout(is_first, channels)] = min(sides, default=None)  # type: ignore[type-var]
    if not layouts:
        described = f"{kinds.DataType.Name(kind).lower()} {[n or '?' for n in shape]}".replace(
            "'", ""
        )
        raise RcjaxError(
            f"its input is {described}, and rcjax gives a batch of square pictures with 1 or 3 "
            "channels, as floats or bytes"
        )
    # A side of 3 px is the less likely reading of [batch, 3, ?, ?].
    likely = {layout: size for layout, size in layouts.items() if size not in (1, 3)} or layouts
    return Input(inputs[0].name, onnx.helper.tensor_dtype_to_np_dtype(kind), shape[0] or 1, likely)


def _shape(value: onnx.ValueInfoProto) -> list[int | None]:
    return [max(side.dim_value, 0) or None for side in value.type.tensor_type.shape.dim]
