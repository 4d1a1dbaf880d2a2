"""What an ONNX graph takes."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size

_TYPES = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.UINT8


class Input(NamedTuple):
    """A graph's input. `sides` are those of its height and width that it declares."""

    name: str
    dtype: int
    batch: int
    channels_first: bool
    channels: int
    sides: tuple[int | None, int | None]

    def shape(self, size: Size) -> tuple[int, ...]:
        """Returns the shape of one picture, in the graph's order of axes."""
        return (self.channels, *size) if self.channels_first else (*size, self.channels)

    def feed(self, picture: np.ndarray) -> dict[str, np.ndarray]:
        """Fills the graph's batch with one HWC picture."""
        x = picture.transpose(2, 0, 1) if self.channels_first else picture
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.dtype)
        return {self.name: x[None].repeat(self.batch, axis=0).astype(dtype)}


def possible_inputs(graph: onnx.GraphProto) -> list[Input]:
    """Lists each reading of the graph's input, which need not declare its channels."""
    weights = {tensor.name for tensor in graph.initializer}  # Old files list these as inputs too.
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs[:5]) or "none"
        raise RcjaxError(f"it must take just a batch of pictures, and its inputs are: {names}")
    name, tensor, readings = inputs[0].name, inputs[0].type.tensor_type, []
    shape = [max(side.dim_value, 0) or None for side in tensor.shape.dim] or [None] * 4
    if len(shape) == 4 and tensor.elem_type in _TYPES:
        batch, first, middle, last = shape
        layouts = (True, first, (middle, last)), (False, last, (first, middle))
        readings = [
            Input(name, tensor.elem_type, batch or 1, channels_first, channels, sides)
            for channels in (3, 1)
            for channels_first, declared, sides in layouts
            if declared in (None, channels)
        ]
    if not readings:
        kind = TensorProto.DataType.Name(tensor.elem_type).lower()
        raise RcjaxError(
            f"its input is {kind} [{', '.join(str(n or '?') for n in shape)}], and rcjax gives a "
            "batch of pictures with 1 or 3 channels, as floats or bytes"
        )
    # A side of 3 px is the less likely reading of [batch, 3, ?, ?].
    return [each for each in readings if {1, 3}.isdisjoint(each.sides)] or readings
