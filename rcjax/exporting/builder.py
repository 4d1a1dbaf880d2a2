"""Collects the nodes and constants of an ONNX graph, whose batch can have any size.

The function is traced at a batch of `BATCH`. That is a large prime, so a length is a multiple of
it only if it grows with the batch.
"""

import collections
import contextlib
import copy
import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rcjax.core.errors import RcjaxError
from rcjax.hosts.importers.onnx.protos import reads

BATCH = 100_003
END = 2**62  # Stops a slice at the end of an axis of any length.
OPSET, OLDEST_OPSET = 17, 12
# The opset from which an operator takes its axes as an input, and not as an attribute.
_AXES_AS_INPUT = dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), 13)
_AXES_AS_INPUT |= dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd"), 18)
Axes = tuple[int | None, ...]


class Value(NamedTuple):
    """A JAX value, as a way of looking at an ONNX tensor.

    Transposing and broadcasting only change the view. So channels stay first from one convolution
    to the next, as ONNX has them, and a bias is never enlarged.

    Attributes:
      tensor: its name, or its values if it is constant.
      lengths: the tensor's shape.
      axes: for each of the value's axes, the tensor's. None repeats the tensor along that axis.
        Those of the tensor that aren't named here have a length of 1.
      shape, dtype: the value's.
    """

    tensor: str | np.ndarray
    lengths: tuple[int, ...]
    axes: Axes
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(
        cls, tensor: Any, shape: Sequence[int], dtype: Any, order: Axes | None = None
    ) -> "Value":
        """Views a tensor with the value's axes in `order`, where None is an axis of length 1."""
        order = tuple(range(len(shape))) if order is None else order
        lengths = tuple(1 if axis is None else shape[axis] for axis in order)
        axes = tuple(order.index(i) if i in order and n != 1 else None for i, n in enumerate(shape))
        return cls(tensor, lengths, axes, tuple(shape), stored_type(dtype))

    @classmethod
    def constant(cls, values: Any) -> "Value":
        array = np.asarray(values)
        return cls.of(array.astype(stored_type(array.dtype), copy=False), array.shape, array.dtype)

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: Any) -> "Value":
        """Makes a value with no elements, such as the logits of a model without a head."""
        return cls.constant(np.zeros((), dtype))._replace(axes=(None,) * len(shape), shape=shape)

    @property
    def is_constant(self) -> bool:
        return not isinstance(self.tensor, str)

    @property
    def order(self) -> Axes:
        """The value's axis for each of the tensor's."""
        return tuple(
            self.axes.index(i) if i in self.axes else None for i in range(len(self.lengths))
        )

    def order_with(self, needed: Iterable[int]) -> Axes:
        """Returns the tensor's order of axes if that has the `needed` ones, or else the value's."""
        return self.order if set(needed) <= set(self.order) else tuple(range(len(self.shape)))

    def scalar(self) -> float | None:
        """Returns the number, if the value is constant and the same everywhere."""
        is_uniform = self.is_constant and math.prod(self.lengths) == 1
        return np.asarray(self.tensor).item() if is_uniform else None


def long_axes(shape: Sequence[int]) -> tuple[int, ...]:
    """Returns the axes whose length isn't 1."""
    return tuple(axis for axis, length in enumerate(shape) if length != 1)


def stored_type(dtype: Any) -> np.dtype:
    """Widens a type to one of the three for which ONNX Runtime has every operator."""
    kind = np.dtype(dtype).kind
    return np.dtype(bool if kind == "b" else np.int64 if kind in "iu" else np.float32)


def tensor_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Builder:
    """A graph under construction. `image` names a tensor whose first axis is the batch.

    Attributes:
      rules: for primitives that only this graph can write.
      has_free_size: whether pictures may have another size than the one that is traced.
    """

    def __init__(self, image: str, opset: int = OPSET, prefix: str = "") -> None:
        """Every name that it makes up starts with `prefix`."""
        self.opset, self.has_free_size, self._prefix = opset, False, prefix
        self.rules: dict[str, Any] = {}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self._made: collections.ChainMap[str, str] = collections.ChainMap()
        self._batch, self._numbers, self._is_inner = (image, BATCH), itertools.count(), False

    def inner(self) -> "Builder":
        """Starts the body of a loop, which may use this graph's tensors."""
        inner = copy.copy(self)
        inner.nodes, inner._made, inner._is_inner = [], self._made.new_child(), True
        return inner

    @contextlib.contextmanager
    def batch_of(self, tensor: str, traced: int) -> Iterator[None]:
        """Within the block, the length `traced` stands for that of this tensor."""
        earlier, self._batch = self._batch, (tensor, traced)
        yield
        self._batch = earlier

    def name(self, kind: str) -> str:
        return f"{self._prefix}{kind.lower()}_{next(self._numbers)}"

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node unless it is there, and names its output. Inputs are names or constants."""
        if "axes" in attributes and self.opset >= _AXES_AS_INPUT[operator]:
            inputs = *inputs, np.array(attributes.pop("axes"))
        names = self._names(inputs)
        if (key := repr((operator, names, attributes))) not in self._made:
            (self._made[key],) = self.add_several(operator, 1, *names, **attributes)
        return self._made[key]

    def add_several(self, operator: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs."""
        names = [self.name(operator) for _ in range(count)]
        node = helper.make_node(operator, self._names(inputs), names, names[0], **attributes)
        self.nodes.append(node)
        return names

    def cast(self, tensor: Any, dtype: Any) -> Any:
        if isinstance(tensor, str):
            return self.add("Cast", tensor, to=tensor_type(dtype))
        return np.asarray(tensor, dtype)

    def _names(self, tensors: Iterable[Any]) -> list[str]:
        return [x if isinstance(x, str) else self._constant(np.asarray(x)) for x in tensors]

    def _constant(self, array: np.ndarray) -> str:
        array = np.asarray(array, order="C")
        hashed = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
        hashed.update(array.data)
        self.constants[name := f"{self._prefix}constant_{hashed.hexdigest()[:16]}"] = array
        return name

    def lengths(self, shape: Sequence[int]) -> Any:
        """Makes a tensor of a shape, with the batch's real size in place of `BATCH`."""
        grows = np.array([n > 0 and n % BATCH == 0 for n in shape], np.int64)
        fixed = np.array(shape, np.int64) * (1 - grows)
        if not grows.any():
            return fixed
        tensor, traced = self._batch
        batch = self.add("Slice", self.add("Shape", tensor), np.array([0]), np.array([1]))
        return self.add("Add", self.add("Mul", batch, np.array(shape) // traced * grows), fixed)

    def reshaped(self, tensor: Any, old: Sequence[int], new: Sequence[int]) -> Any:
        if tuple(old) == tuple(new):
            return tensor
        if not isinstance(tensor, str):
            return tensor.reshape(new)
        if self.has_free_size and [n for n in old if n != 1] == [n for n in new if n != 1]:
            for operator, shape in ("Squeeze", old), ("Unsqueeze", new):  # They name no lengths.
                if axes := [axis for axis, n in enumerate(shape) if n == 1]:
                    tensor = self.add(operator, tensor, axes=axes)
            return tensor
        lengths = [-1 if n and n % BATCH == 0 else n for n in new]
        if lengths.count(-1) > 1:
            raise RcjaxError("it mixes the pictures of a batch")
        return self.add("Reshape", tensor, np.array(lengths, np.int64))

    def emit(self, view: Value, order: Axes | None = None, *, whole: bool = True) -> Any:
        """Makes a tensor of a value, with its axes in `order`. Only if `whole` is it broadcast."""
        order = tuple(range(len(view.shape))) if order is None else order
        sources = [None if axis is None else view.axes[axis] for axis in order]
        tensor, lengths = view.tensor, view.lengths
        if (real := [axis for axis in sources if axis is not None]) != sorted(real):
            spare = iter(axis for axis in range(len(lengths)) if axis not in real)
            filled = [next(spare, None) if axis is None else axis for axis in sources]
            perm = [*(axis for axis in filled if axis is not None), *spare]
            if isinstance(tensor, str):
                tensor = self.add("Transpose", tensor, perm=perm)
            else:
                tensor = tensor.transpose(perm)
            lengths = tuple(lengths[axis] for axis in perm)
        compact = tuple(1 if axis is None else view.lengths[axis] for axis in sources)
        tensor = self.reshaped(tensor, lengths, compact)
        full = tuple(1 if axis is None else view.shape[axis] for axis in order)
        if not whole or full == compact:
            return tensor
        wanted = self.lengths(
            [n if n != have else 1 for n, have in zip(full, compact, strict=True)]
        )
        if isinstance(tensor, str) or isinstance(wanted, str):
            return self.add("Expand", tensor, wanted)
        return np.broadcast_to(tensor, full)

    def needs(self, tensors: Iterable[Any]) -> set[str]:
        """Names these tensors, and all that they are computed from."""
        used = set(self._names(tensors))
        for node in reversed(self.nodes):
            if not used.isdisjoint(node.output):
                used.update(reads(node))
        return used

    def graph(self, inputs: Sequence[Any], outputs: Sequence[tuple[Any, Any]]) -> onnx.GraphProto:
        """Builds the graph, without unused nodes. An output is a description and a tensor."""
        sources = self._names(x for _, x in outputs)
        used = self.needs(sources)
        nodes = [node for node in self.nodes if not used.isdisjoint(node.output)]
        for (end, _), x in zip(outputs, sources, strict=True):
            if x != end.name:
                nodes.append(helper.make_node("Identity", [x], [end.name]))
        graph = helper.make_graph(nodes, "rcjax", inputs, [end for end, _ in outputs])
        for name in (name for name in self.constants if name in used and not self._is_inner):
            graph.initializer.append(numpy_helper.from_array(self.constants[name], name))
        return graph
