"""rcjax's networks in PyTorch, as functions of weights that keep their Flax names."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Weights = dict[str, Tensor]
Features = dict[str, Tensor]


def from_flax(arrays: dict[str, Any]) -> Weights:
    """Convolutions are channels-last, which is the quicker layout on both CPU and GPU."""

    def convert(x: Tensor) -> Tensor:
        if x.ndim == 4:
            return x.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        return x.T.contiguous()

    tensors = {name: torch.tensor(arrays.pop(name)) for name in list(arrays)}
    return {name: convert(x) if name.endswith("kernel") else x for name, x in tensors.items()}


def dense(w: Weights, name: str, x: Tensor) -> Tensor:
    return functional.linear(x, w[f"{name}/kernel"], w[f"{name}/bias"])


def conv(w: Weights, name: str, x: Tensor, stride: int = 1, pad: bool = True) -> Tensor:
    kernel = w[f"{name}/kernel"]
    padding, groups = kernel.shape[-1] // 2 if pad else 0, x.shape[1] // kernel.shape[1]
    return functional.conv2d(x, kernel, w.get(f"{name}/bias"), stride, padding, groups=groups)


def flatten(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(1)


def small(w: Weights, x: Tensor, keep: Sequence[Tensor]) -> Features:
    for name in ("conv1", "conv2", "conv3"):
        x = functional.max_pool2d(conv(w, name, x), 2).relu()
    fc = dense(w, "fc", flatten(x)).relu_()
    return {"conv3": x, "fc": fc, "logits": dense(w, "logits", fc)}


def alexnet(w: Weights, x: Tensor, keep: Sequence[Tensor]) -> Features:
    pool = functools.partial(functional.max_pool2d, kernel_size=3, stride=2)
    x = pool(local_response_norm(conv(w, "conv1", x, 4, pad=False).relu_()))
    x = pool(local_response_norm(conv(w, "conv2", x).relu_()))
    conv3 = conv(w, "conv3", x).relu_()
    conv4 = conv(w, "conv4", conv3).relu_()
    conv5 = pool(conv(w, "conv5", conv4).relu_())
    fc6 = dense(w, "fc6", flatten(conv5)).relu_()
    fc7 = dense(w, "fc7", fc6 * (2 * keep[0].repeat(2, 1))).relu_()
    logits = dense(w, "logits", fc7 * (2 * keep[1].repeat(2, 1)))
    return dict(conv3=conv3, conv4=conv4, conv5=conv5, fc6=fc6, fc7=fc7, logits=logits)  # noqa: C408


def local_response_norm(x: Tensor) -> Tensor:
    """As a product with a band matrix, which is quicker than `functional.local_response_norm`."""
    channels = x.shape[1]
    band = torch.full((channels, channels), 1e-4 / 5).triu(-2).tril(2)
    x = x.permute(0, 2, 3, 1)
    inverse_root = functional.linear(x * x, band, torch.ones(channels)).rsqrt()
    return (x * inverse_root * inverse_root.sqrt()).permute(0, 3, 1, 2)


def vit(w: Weights, x: Tensor, keep: Sequence[Tensor]) -> Features:
    """ViT-S/16, with fused attention as timm has it."""

    def norm(name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], w[f"{name}/scale"], w[f"{name}/bias"], 1e-6)

    patches = conv(w, "patches", x, 16, pad=False).permute(0, 2, 3, 1) + w["positions"]
    x = torch.cat([w["leading"].expand(len(x), -1, -1), patches.flatten(1, 2)], 1)
    for block in (f"block{number}" for number in range(1, 13)):
        y = norm(f"{block}/norm1", x)
        query, key, value = (
            dense(w, f"{block}/{name}", y).unflatten(-1, (6, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        y = functional.scaled_dot_product_attention(query, key, value)
        x = x + dense(w, f"{block}/out", y.transpose(1, 2).flatten(2))
        y = functional.gelu(dense(w, f"{block}/fc1", norm(f"{block}/norm2", x)))
        x = x + dense(w, f"{block}/fc2", y)
    pooled = norm("norm", x[:, 0])
    return {"pooled": pooled, "logits": dense(w, "logits", pooled)}


def resnet18(w: Weights, x: Tensor, keep: Sequence[Tensor]) -> Features:
    def conv_norm(name: str, x: Tensor, stride: int) -> Tensor:
        norm = (w[f"{name}/norm/{part}"] for part in ("mean", "var", "scale", "bias"))
        return functional.batch_norm(conv(w, f"{name}/conv", x, stride), *norm, training=True)

    features = resnet18_trunk(conv_norm, x)
    stage4 = features["before_relu"].relu_()
    pooled = stage4.mean((2, 3))
    return features | {"stage4": stage4, "pooled": pooled, "logits": dense(w, "logits", pooled)}


def frozen_resnet18(w: Weights) -> Callable[[Tensor], Features]:
    """BatchNorm is folded into the convolutions."""
    folded = {}
    for name in (key.removesuffix("/conv/kernel") for key in w if key.endswith("/conv/kernel")):
        mean, var, scale, bias = (w[f"{name}/norm/{x}"] for x in ("mean", "var", "scale", "bias"))
        gain = scale * (var + 1e-5).rsqrt()
        folded[f"{name}/kernel"] = w[f"{name}/conv/kernel"] * gain[:, None, None, None]
        folded[f"{name}/bias"] = bias - mean * gain
    return functools.partial(resnet18_trunk, functools.partial(conv, folded))


def resnet18_trunk(conv_norm: Callable[[str, Tensor, int], Tensor], x: Tensor) -> Features:
    """Up to the last block's ReLU."""
    total, features = functional.max_pool2d(conv_norm("stem", x, 2), 3, 2, 1), {}
    for stage in (1, 2, 3, 4):
        for block in (1, 2):
            name, stride = f"stage{stage}_block{block}", 2 if stage > 1 and block == 1 else 1
            x = total.relu_()
            if name == "stage4_block1":
                features["stage3"] = x
            inner = conv_norm(f"{name}/conv1", x, stride).relu_()
            shortcut = conv_norm(f"{name}/shortcut", x, stride) if stride > 1 else x
            total = conv_norm(f"{name}/conv2", inner, 1).add_(shortcut)
    return features | {"inner": inner, "shortcut": shortcut, "before_relu": total}
