"""The weights of a ViT or a DINOv2, from timm or Transformers, as our ViT and its variables."""

import itertools
import math
from typing import Any

import numpy as np

from rcjax.hosts.importers.native import Native, NotNativeError, filled, renamed, tensor
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.importers.state_dicts import Part, State, find_part, with_head
from rcjax.models.vit import ViT

_LANDMARKS = ("patch_embed.proj.weight", "embeddings.patch_embeddings.projection.weight")
_UNUSED = ("mask_token", "embeddings.mask_token", "pooler.")  # Only pretraining reads these.
# From both libraries' names to those of our modules.
_RENAMINGS = [
    (r"^(patch_embed\.proj|embeddings\.patch_embeddings\.projection)", "patches"),
    (r"^embeddings\.", ""),
    (r"^position_embeddings", "pos_embed"),
    (r"^register_tokens", "reg_token"),
    (r"^(layernorm|fc_norm)", "norm"),
    (r"^(blocks|encoder\.layer)\.(\d+)", lambda m: f"block{int(m[2]) + 1}"),
    (r"\.layernorm_before", ".norm1"),
    (r"\.layernorm_after", ".norm2"),
    (r"\.(attn\.proj|attention\.output\.dense)", ".out"),
    (r"\.(attn|attention\.attention|mlp)\.", "."),
    (r"\.intermediate\.dense", ".fc1"),
    (r"\.output\.dense", ".fc2"),
    (r"\.(ls|layer_scale)(\d)\.(gamma|lambda1)", r".scale\2"),
]


def import_vit(state: State, options: ImportOptions, **settings: Any) -> Native:
    """Finds the ViT that a checkpoint holds. `settings` are what its weights don't show."""
    found = find_part(state, _LANDMARKS, options)
    used = {name: x for name, x in found.tensors.items() if not name.startswith(_UNUSED)}
    if "fc_norm.weight" in used:
        settings["pooling"] = "mean"
    elif settings.get("pooling") == "mean":
        raise NotNativeError("it normalises its tokens before it averages them")
    part = renamed(found._replace(tensors=used), _RENAMINGS)
    width, channels, patch, _ = tensor(part, "patches.weight", 4).shape
    part = with_head(part, "head", width * (1 + (settings.get("pooling") == "both")), options)
    if "head.bias" not in part.tensors and settings.get("pooling") == "both":
        settings["pooling"] = "token"
    if width % settings["heads"]:
        raise NotNativeError(f"its width of {width} can't be split into {settings['heads']} heads")
    depth = next(i for i in itertools.count(1) if f"block{i + 1}.fc1.weight" not in part.tensors)
    part = _in_our_layout(part, depth, width)
    network = ViT(
        num_classes=len(part.tensors.get("head.bias", ())),
        width=width,
        depth=depth,
        hidden=len(tensor(part, "block1.fc1.weight", 2)),
        patch=patch,
        positions=part.tensors["positions"].shape[1],
        leading=part.tensors["leading"].shape[1],
        layer_scale="block1.scale1" in part.tensors,
        **settings,
    )
    return filled(network, part, (patch, patch, channels), _name)


def _in_our_layout(part: Part, depth: int, width: int) -> Part:
    tensors = dict(part.tensors)
    token, positions = (
        tensor(part, name, 3).astype(np.float32) for name in ("cls_token", "pos_embed")
    )
    side = math.isqrt(positions.shape[1])
    own, grid = np.split(positions, [positions.shape[1] - side**2], axis=1)
    registers = tensor(part, "reg_token", 3) if "reg_token" in tensors else token[:, :0]
    if own.shape[1] > 1 or {x.shape[::2] for x in (token, grid, registers)} != {(1, width)}:
        raise NotNativeError(f"its pos_embed has the shape {positions.shape}")
    for name in ("cls_token", "pos_embed", "reg_token"):
        tensors.pop(name, None)
    tensors["leading"] = np.concatenate([token + own.sum(axis=1), registers], axis=1)
    tensors["positions"] = grid.reshape(1, side, side, width)
    for block in (f"block{number}" for number in range(1, depth + 1)):
        for leaf in ("weight", "bias"):
            joined = tensors.pop(f"{block}.qkv.{leaf}", None)
            for i, name in enumerate(("query", "key", "value")):
                if joined is not None:
                    tensors[f"{block}.{name}.{leaf}"] = np.array_split(joined, 3)[i]
                elif leaf == "bias":
                    tensors.setdefault(f"{block}.{name}.bias", np.zeros(width, np.float32))
        for name in {f"{block}.scale1", f"{block}.scale2"} & set(tensors):
            tensors[name] = tensors[name].reshape(1, 1, -1)
    return part._replace(tensors=tensors)


def _name(path: tuple[str, ...]) -> str:
    """Turns (params, block1, norm1, scale) into block1.norm1.weight."""
    words = {"kernel": "weight", "scale": "weight", "logits": "head"}
    return ".".join(words.get(word, word) for word in path[1:])
