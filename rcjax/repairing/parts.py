"""What a repair is built from: pytrees of Flax modules, which can be stored as JSON and arrays."""

import dataclasses
import json
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import flax.linen as nn
import jax
import numpy as np
import safetensors.numpy
from flax import struct
from flax.traverse_util import flatten_dict, unflatten_dict

from rcjax.core.backends import RUN_ONCE
from rcjax.core.storage import replacing

T = TypeVar("T", bound=type)
Arrays = dict[str, Any]

_KINDS: dict[str, type] = {}


def storable(kind: str) -> Callable[[T], T]:
    """Lets `split` take a dataclass or a named tuple.

    The kind, and the names and defaults of the fields, become part of a repair's format.
    """

    def register(cls: T) -> T:
        _KINDS[kind] = cls
        return cls

    return register


@storable("bound")
class Bound(struct.PyTreeNode):
    """A Flax module with its variables. Unlike `Module.bind`, it can be passed through `jit`."""

    module: nn.Module = struct.field(pytree_node=False)
    variables: Any

    @classmethod
    def init(cls, module: nn.Module, seed: int, sample: Any) -> "Bound":
        return cls(module, jax.jit(module.init, **RUN_ONCE)(jax.random.key(seed), sample))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.module.apply(self.variables, *arguments, **options)


def split(part: Any) -> tuple[Any, Arrays]:
    """A part's layout, which is JSON, and its arrays by name. `join` undoes it.

    >>> split((0.5, {"kernel": np.eye(1)}))
    ([0.5, {'arrays': '/1'}], {'/1/kernel': array([[1.]])})
    """
    arrays: Arrays = {}

    def layout(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray | jax.Array):
            arrays[path] = np.asarray(value, order="C")
            return {"array": path}
        if kind := next((kind for kind, cls in _KINDS.items() if type(value) is cls), None):
            fields = {name: layout(x, f"{path}/{name}") for name, x in _fields(value).items()}
            return {"kind": kind, **fields}
        if isinstance(value, dict):  # A module's variables.
            for name, array in flatten_dict(value, sep="/").items():
                layout(array, f"{path}/{name}")
            return {"arrays": path}
        if isinstance(value, tuple):
            return [layout(x, f"{path}/{place}") for place, x in enumerate(value)]
        return value

    return layout(part, ""), arrays


def join(layout: Any, arrays: Mapping[str, Any]) -> Any:
    match layout:
        case {"array": path}:
            return arrays[path]
        case {"arrays": path}:
            return nested(arrays, f"{path}/")
        case {"kind": kind, **fields}:
            return _KINDS[kind](**{str(name): join(x, arrays) for name, x in fields.items()})
        case list():
            return tuple(join(x, arrays) for x in layout)
    return layout


def write(file: Path, layout: Any, arrays: Arrays) -> None:
    with replacing(file) as scratch:
        safetensors.numpy.save_file(arrays, scratch, {"layout": json.dumps(layout)})


def read(file: Path) -> tuple[Any, Arrays]:
    with safetensors.safe_open(file, "numpy") as saved:
        return json.loads(saved.metadata()["layout"]), saved.get_tensors()


def nested(arrays: Mapping[str, Any], prefix: str) -> Arrays:
    """The arrays whose names start with `prefix`, as nested dicts."""
    flat = {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
    return unflatten_dict(flat, sep="/")


def _fields(value: Any) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    return {
        field.name: x
        for field in dataclasses.fields(value)
        if field.name != "parent"  # Flax's own.
        and not (isinstance(x := getattr(value, field.name), Hashable) and x == field.default)
    }
