"""PyTorch ResNet weights, as our ResNet and its variables."""

import itertools
import re
from typing import Any

from rcjax.core.errors import RcjaxError
from rcjax.hosts.importers.native import Native, filled, renamed, tensor
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.importers.state_dicts import Part, State, find_part, with_head
from rcjax.models.resnet import ResNet

_LANDMARKS = ("layer1.0.conv1.weight", "encoder.stages.0.layers.0.layer.0.convolution.weight")
# From the names of Hugging Face's ResNet to those of torchvision and timm.
_RENAMINGS: list[tuple[str, Any]] = [
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (r"^encoder\.stages\.(\d)\.layers", lambda m: f"layer{int(m[1]) + 1}"),
    (r"\.layer\.(\d)\.convolution", lambda m: f".conv{int(m[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda m: f".bn{int(m[1]) + 1}"),
    (r"\.shortcut\.convolution", ".downsample.0"),
    (r"\.shortcut\.normalization", ".downsample.1"),
]
_OWN = r"(conv1|bn1|layer\d|fc)\."
_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def import_resnet(state: State, options: ImportOptions) -> Native:
    """Finds the plain ResNet that a checkpoint holds, at any width and depth."""
    state = {name: x for name, x in state.items() if not name.endswith("num_batches_tracked")}
    part = renamed(find_part(state, _LANDMARKS, options), _RENAMINGS)
    width, channels, side, _ = tensor(part, "conv1.weight", 4).shape
    if side == 3 and _LANDMARKS[0] in part.tensors and "conv2.weight" not in part.tensors:
        raise RcjaxError(
            "its first convolution is 3 x 3, as in ResNets for CIFAR, and its weights don't show "
            "its stride or whether a max pool follows. Export the model with torch.onnx.export, "
            "and import that"
        )
    bottleneck = "layer1.0.conv3.weight" in part.tensors
    part = with_head(_with_others_beside(part), "fc", width * (32 if bottleneck else 8), options)

    def depth(stage: int) -> int:
        return next(
            i for i in itertools.count(1) if f"layer{stage}.{i}.conv1.weight" not in part.tensors
        )

    network = ResNet(
        num_classes=len(part.tensors.get("fc.bias", ())),
        width=width,
        depths=tuple(depth(stage) for stage in range(1, 5)),
        bottleneck=bottleneck,
    )
    return filled(network, part, (32, 32, channels), _torch_name)


def _with_others_beside(part: Part) -> Part:
    """Sets apart a single extra layer, since a head may have any name, such as last_linear."""
    own = {name: x for name, x in part.tensors.items() if re.match(_OWN, name)}
    others = {name: x for name, x in part.tensors.items() if name not in own}
    is_one_layer = sorted(x.ndim for x in others.values()) in ([2], [1, 2])
    if is_one_layer and not any(name.startswith("fc.") for name in own):
        return part._replace(tensors=own, beside=part.beside | others)
    return part


def resnet_name(network: Any) -> str:
    """Names a ResNet as torchvision and timm would."""
    return f"resnet{2 + sum(network.depths) * (3 if network.bottleneck else 2)}"


def _torch_name(path: tuple[str, ...]) -> str:
    """Turns (batch_stats, stage2_block1, conv1, norm, var) into layer2.0.bn1.running_var."""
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
