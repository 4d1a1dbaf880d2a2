"""A model as timm saves it. Its config is judged before any weights are downloaded."""

import re
from typing import Any

from rcjax.hosts.importers import saved
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.native import Native, NotNativeError, require
from rcjax.hosts.importers.resnet_weights import import_resnet
from rcjax.hosts.importers.timm_config import timm_sources
from rcjax.hosts.importers.vit_weights import import_vit
from rcjax.hosts.importers.weights import from_weights

_RESNET = r"resnet(18|26|34|50|101|152|200)"
_HEADS = {"tiny": 3, "small": 6, "medium": 8, "base": 12, "large": 16, "huge": 16}
_WIDTHS = {"tiny": 192, "small": 384, "medium": 512, "base": 768, "large": 1024, "huge": 1280}
_VIT = rf"(?:vit|deit3?)_({'|'.join(_HEADS)})_patch\d+_(?:\d+|(?:reg4_)?dinov2)"
# Arguments that the weights show, or that matter only in training.
_HARMLESS = re.compile(
    r"num_classes|in_chans|global_pool|layers|zero_init_last|\w*drop\w*_rate|pretrained"
    r"|(dynamic_)?img_size|patch_size|embed_dim|depth|num_heads|mlp_ratio|qkv_bias|init_values"
)


def open_timm(model: saved.SavedModel) -> Imported | None:
    if "architecture" not in (config := model.config):
        return None
    sources = timm_sources(model)
    architecture, arguments = config["architecture"], dict(config.get("model_args") or {})
    if config.get("global_pool"):
        arguments.setdefault("global_pool", config["global_pool"])

    def build(native: Native | None) -> Any:
        from rcjax.hosts.importers.pytorch.architectures import build_timm

        return build_timm(architecture, arguments, model, sources.size, native)

    return from_weights(model, sources, lambda: natively(architecture, arguments, model), build)


def natively(architecture: str, arguments: dict[str, Any], model: saved.SavedModel) -> Native:
    """Loads the weights into our ResNet or ViT, or raises a `NotNativeError`."""
    vit = re.fullmatch(_VIT, architecture)
    if not vit and not re.fullmatch(_RESNET, architecture):
        raise NotNativeError(f"its architecture is {architecture}")
    for name in (name for name in arguments if not _HARMLESS.fullmatch(name)):
        raise NotNativeError(f"its {name} is {arguments[name]!r}")
    if not vit:
        require(arguments, global_pool=["avg"])
        return import_resnet(model.state, model.options)
    require(arguments, global_pool=["token", "avg"])
    pooling = "mean" if arguments.get("global_pool") == "avg" else "token"
    heads = arguments.get("num_heads", _HEADS[vit[1]])
    native = import_vit(model.state, model.options, heads=heads, pooling=pooling)
    # The weights don't show the number of heads, so a wrong name would go unnoticed.
    width = native.network.width
    if "num_heads" not in arguments and width != arguments.get("embed_dim", _WIDTHS[vit[1]]):
        raise NotNativeError(f"its width of {width} is not a {architecture}'s")
    return native
