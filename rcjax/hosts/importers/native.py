"""What the networks that rcjax has in Flax share in taking PyTorch's weights."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from rcjax.core.errors import RcjaxError
from rcjax.hosts.importers.state_dicts import Part
from rcjax.models.network import Network


class NotNativeError(RcjaxError):
    """The model isn't one of rcjax's own networks. PyTorch may still know it."""


class Native(NamedTuple):
    """One of rcjax's own Flax networks, with imported weights."""

    network: Network
    variables: Any
    channels: int


def require(settings: Mapping[str, Any], **allowed: Any) -> None:
    """Refuses a setting that would change the result, and leaves no trace in the weights."""
    for key, values in allowed.items():
        if (found := settings.get(key)) is not None and found not in values:
            raise NotNativeError(f"its {key} is {found!r}")


def renamed(part: Part, renamings: Sequence[tuple[str, Any]]) -> Part:
    def rename(name: str) -> str:
        for pattern, replacement in renamings:
            name = re.sub(pattern, replacement, name)
        return name

    return part._replace(tensors={rename(name): x for name, x in part.tensors.items()})


def tensor(part: Part, name: str, rank: int) -> np.ndarray:
    if name not in part.tensors:
        raise NotNativeError(f"it has no tensor {name}")
    if (found := part.tensors[name]).ndim != rank or not found.size:
        raise NotNativeError(f"its {name} has the shape {found.shape}")
    return found


def filled(
    network: Network, part: Part, image: tuple[int, ...], name_of: Callable[[tuple[str, ...]], str]
) -> Native:
    """Loads all the tensors into a network. `name_of` gives PyTorch's name for our path."""
    blank = jax.ShapeDtypeStruct((1, *image), np.float32)
    wanted = flatten_dict(jax.eval_shape(network.init, jax.random.key(0), blank))
    variables, left = {}, set(part.tensors)
    for path, like in wanted.items():
        array = np.asarray(tensor(part, name := name_of(path), like.ndim), np.float32)
        is_kernel = path[-1] == "kernel"
        variables[path] = np.moveaxis(array, (0, 1), (-1, -2)) if is_kernel else array
        if variables[path].shape != like.shape:
            raise NotNativeError(f"its {name} has the shape {array.shape}")
        left.discard(name)
    if left:
        kind = type(network).__name__
        raise NotNativeError(f"it has tensors that a plain {kind} lacks, such as {min(left)}")
    return Native(network, unflatten_dict(variables), image[-1])
