"""PyTorch's networks in NumPy, with weights under each library's names, as it would save them."""

import json

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file
from scipy.special import erf, softmax

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
TIMM = {
    "architecture": "resnet18",
    "label_names": ["n01440764", "cat", "dog"],
    "pretrained_cfg": {"input_size": [3, 40, 40], "crop_pct": 1.0, "mean": MEAN, "std": STD},
}
TRANSFORMERS = {"model_type": "resnet", "id2label": {"2": "dog", "1": "cat", "0": "tench"}}
PROCESSOR = {
    "image_processor_type": "ConvNextImageProcessor",
    "size": {"shortest_edge": 40},
    "crop_pct": 1.0,
    "image_mean": MEAN,
    "image_std": STD,
}


class TorchResNet:
    """torchvision's ResNet in NumPy, which makes up each weight as it first needs it."""

    def __init__(self, bottleneck, depths=(2, 1, 1, 2), channels=3):
        self.bottleneck, self.depths = bottleneck, depths
        self.rng, self.state, self.transformers_state = np.random.default_rng(0), {}, {}
        self(np.zeros((32, 32, channels)))

    def tensor(self, name, transformers_name, shape, low=-0.5, high=0.5):
        if name not in self.state:
            value = self.rng.uniform(low, high, shape).astype(np.float32)
            self.state[name] = self.transformers_state[transformers_name] = value
        return self.state[name]

    def unit(self, x, conv, norm, other, channels, size, stride=1):
        shape = (channels, x.shape[-1], size, size)
        kernel = self.tensor(f"{conv}.weight", f"{other}.convolution.weight", shape)
        x = np.einsum("hwcij,ocij->hwo", windows(x, size, stride), kernel)
        weight, var, bias, mean = (
            self.tensor(f"{norm}.{name}", f"{other}.normalization.{name}", channels, *span)
            for name, span in [
                ("weight", (0.2, 1)),
                ("running_var", (0.5, 2)),
                ("bias", ()),
                ("running_mean", ()),
            ]
        )
        self.state[f"{norm}.num_batches_tracked"] = np.array(7)
        return (x - mean) / np.sqrt(var + 1e-5) * weight + bias

    def __call__(self, x):
        x = self.unit(x, "conv1", "bn1", "resnet.embedder.embedder", 2, 7, 2).clip(0)
        x = windows(x, 3, 2).max((-1, -2))
        for stage, depth in enumerate(self.depths):
            for i in range(depth):
                name, other = f"layer{stage + 1}.{i}", f"resnet.encoder.stages.{stage}.layers.{i}"
                width, stride = 2 * 2**stage, 2 if stage and not i else 1
                plan = [(width, 3, stride), (width, 3, 1)]
                if self.bottleneck:
                    plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                y = x
                for n, conv in enumerate(plan, 1):
                    names = f"{name}.conv{n}", f"{name}.bn{n}", f"{other}.layer.{n - 1}"
                    y = self.unit(y.clip(0), *names, *conv)
                if y.shape[-1] != x.shape[-1]:
                    names = f"{name}.downsample.0", f"{name}.downsample.1", f"{other}.shortcut"
                    x = self.unit(x, *names, y.shape[-1], 1, stride)
                x = (x + y).clip(0)
        weight = self.tensor("fc.weight", "classifier.1.weight", (3, x.shape[-1]))
        return weight @ x.mean((0, 1)) + self.tensor("fc.bias", "classifier.1.bias", 3)


def windows(x, size, stride):
    padded = np.pad(x, [(size // 2,) * 2] * 2 + [(0, 0)])
    return sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride]


def save(folder, state, config, processor=PROCESSOR):
    save_file(state, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


class TorchViT:
    """Patches of 4 px in a picture of 16, and two blocks of two heads. `dino` adds layer scales."""

    def __init__(self, dino):
        self.dino = dino
        self.rng, self.state, self.transformers_state = np.random.default_rng(0), {}, {}
        self(np.zeros((16, 16, 3)))
        for name in [name for name in self.state if ".query." in name]:
            parts = (
                self.state.pop(name.replace("query", each)) for each in ("query", "key", "value")
            )
            self.state[name.replace("query", "qkv")] = np.concatenate(list(parts))

    def tensor(self, name, other, *shape):
        if other not in self.transformers_state:
            value = self.rng.uniform(-0.5, 0.5, shape).astype(np.float32)
            self.state[name] = self.transformers_state[other] = value
        return self.transformers_state[other]

    def linear(self, x, name, other, width):
        weight = self.tensor(f"{name}.weight", f"{other}.weight", width, x.shape[-1])
        return x @ weight.T + self.tensor(f"{name}.bias", f"{other}.bias", width)

    def norm(self, x, name, other):
        weight, bias = (self.tensor(f"{name}.{n}", f"{other}.{n}", 8) for n in ("weight", "bias"))
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(
            x.var(-1, keepdims=True) + 1e-6
        ) * weight + bias

    def __call__(self, x, resize=lambda grid: grid):
        """The normalised last tokens. `resize` fits the position embeddings to the picture."""
        stem, rows, columns = "embeddings.patch_embeddings.projection", len(x) // 4, x.shape[1] // 4
        kernel = self.tensor("patch_embed.proj.weight", f"{stem}.weight", 8, 3, 4, 4)
        x = np.einsum(
            "hiwjc,ocij->hwo", x[: 4 * rows, : 4 * columns].reshape(rows, 4, columns, 4, 3), kernel
        )
        x += self.tensor("patch_embed.proj.bias", f"{stem}.bias", 8)
        (positions,) = self.tensor("pos_embed", "embeddings.position_embeddings", 1, 17, 8)
        (token,) = self.tensor("cls_token", "embeddings.cls_token", 1, 1, 8)
        x = np.concatenate(
            [token + positions[0], (x + resize(positions[1:].reshape(4, 4, 8))).reshape(-1, 8)]
        )
        norms = ("norm1", "norm2") if self.dino else ("layernorm_before", "layernorm_after")
        mlp = ("mlp.fc1", "mlp.fc2") if self.dino else ("intermediate.dense", "output.dense")
        for name, other in ((f"blocks.{i}", f"encoder.layer.{i}") for i in range(2)):
            scales = [
                self.tensor(f"{name}.ls{i}.gamma", f"{other}.layer_scale{i}.lambda1", 8)
                if self.dino
                else 1
                for i in (1, 2)
            ]
            y = self.norm(x, f"{name}.norm1", f"{other}.{norms[0]}")
            query, key, value = (
                self.linear(y, f"{name}.attn.{n}", f"{other}.attention.attention.{n}", 8).reshape(
                    -1, 2, 4
                )
                for n in ("query", "key", "value")
            )
            y = np.einsum(
                "hqk,khd->qhd", softmax(np.einsum("qhd,khd->hqk", query, key) / 2, -1), value
            )
            x = x + scales[0] * self.linear(
                y.reshape(-1, 8), f"{name}.attn.proj", f"{other}.attention.output.dense", 8
            )
            y = self.norm(x, f"{name}.norm2", f"{other}.{norms[1]}")
            y = self.linear(y, f"{name}.mlp.fc1", f"{other}.{mlp[0]}", 12)
            x = x + scales[1] * self.linear(
                y * (1 + erf(y / 2**0.5)) / 2, f"{name}.mlp.fc2", f"{other}.{mlp[1]}", 8
            )
        return self.norm(x, "norm", "layernorm")
