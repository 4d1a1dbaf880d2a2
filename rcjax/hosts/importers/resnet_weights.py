"""PyTorch ResNet weights, as our ResNet and its variables."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.flax
from flax.traverse_util import flatten_dict, unflatten_dict

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import plainly_named
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.classes import default_names
from rcjax.hosts.host import Host
from rcjax.hosts.importers.saved import PLAIN_RESNETS
from rcjax.hosts.network_host import NetworkHost
from rcjax.models.resnet import ResNet

# From the names of Hugging Face's ResNet to those of torchvision and timm.
_RENAMINGS: list[tuple[str, Any]] = [
    (r"^(module\.|_orig_mod\.)+", ""),  # Left by DataParallel and torch.compile.
    (r"^resnet\.embedder\.embedder\.convolution", "conv1"),
    (r"^resnet\.embedder\.embedder\.normalization", "bn1"),
    (r"^resnet\.encoder\.stages\.(\d)\.layers", lambda m: f"layer{int(m[1]) + 1}"),
    (r"\.layer\.(\d)\.convolution", lambda m: f".conv{int(m[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda m: f".bn{int(m[1]) + 1}"),
    (r"\.shortcut\.convolution", ".downsample.0"),
    (r"\.shortcut\.normalization", ".downsample.1"),
    (r"^classifier\.1", "fc"),
]
_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def resnet_host(weights: Path, preprocessing: Preprocessing, classes: Sequence[str]) -> Host:
    try:
        with plainly_named(weights) as plain:
            state = safetensors.flax.load_file(plain)
        network, variables = import_resnet(state, preprocessing.channels)
    except safetensors.SafetensorError as error:
        raise RcjaxError(f"{weights.name} is damaged ({error}); fetch it again") from error
    except RcjaxError as error:
        raise RcjaxError(f"{error}. {PLAIN_RESNETS}") from error
    classes = tuple(classes or default_names(network.num_classes))
    if len(classes) != network.num_classes:
        raise RcjaxError(f"it names {len(classes)} classes, but has {network.num_classes} logits")
    return NetworkHost(network, variables, preprocessing, classes)


def import_resnet(state: Mapping[str, Any], channels: int) -> tuple[ResNet, dict[str, Any]]:
    """Finds the ResNet that a state dict describes. Every tensor must have its place in it."""
    tensors = {_rename(k): v for k, v in state.items() if not k.endswith("num_batches_tracked")}
    network = _architecture(tensors)
    image = jax.ShapeDtypeStruct((1, 32, 32, channels), np.float32)
    wanted = flatten_dict(jax.eval_shape(network.init, jax.random.key(0), image))
    variables = {}
    for path, like in wanted.items():
        name = _torch_name(path)
        if name not in tensors:
            raise RcjaxError(f"it has no tensor {name}")
        array = np.asarray(tensors.pop(name), np.float32)
        variables[path] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
        if variables[path].shape != like.shape:
            raise RcjaxError(f"its {name} has the shape {array.shape}, unlike a plain ResNet's")
    if tensors:
        raise RcjaxError(f"it has tensors that a plain ResNet lacks, such as {min(tensors)}")
    return network, unflatten_dict(variables)


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMINGS:
        name = re.sub(pattern, replacement, name)
    return name


def _architecture(tensors: Mapping[str, Any]) -> ResNet:
    for name in ("conv1.weight", *(f"layer{n}.0.conv1.weight" for n in range(1, 5)), "fc.weight"):
        if name not in tensors:
            raise RcjaxError(f"it has no tensor {name}")

    def depth(stage: int) -> int:
        return next(i for i in itertools.count() if f"layer{stage}.{i}.conv1.weight" not in tensors)

    return ResNet(
        num_classes=len(tensors["fc.weight"]),
        width=len(tensors["conv1.weight"]),
        depths=tuple(depth(stage) for stage in range(1, 5)),
        bottleneck="layer1.0.conv3.weight" in tensors,
    )


def _torch_name(path: tuple[str, ...]) -> str:
    """Such as layer2.0.bn1.running_var, for (batch_stats, stage2_block1, conv1, norm, var)."""
    match path[1:-1]:
        case ("logits",):
            module = "fc"
        case ("stem", kind):
            module = "conv1" if kind == "conv" else "bn1"
        case (block, part, kind):
            stage, number = map(int, re.findall(r"\d+", block))
            if part == "shortcut":
                part = "downsample.0" if kind == "conv" else "downsample.1"
            elif kind == "norm":
                part = part.replace("conv", "bn")
            module = f"layer{stage}.{number - 1}.{part}"
    return f"{module}.{_LEAVES[path[-1]]}"
