"""A model as timm saves it. Its config is judged before any weights are downloaded."""

import re
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import CONFIG
from rcjax.hosts.classes import imagenet_classes, imagenet_names
from rcjax.hosts.importers import saved
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.native import Native, NotNativeError, require
from rcjax.hosts.importers.resnet_weights import import_resnet
from rcjax.hosts.importers.settings import IMAGENET_SETTINGS, Filter, Settings, SettingSources
from rcjax.hosts.importers.transformers import head_settings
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
_CROP_SHARE = 0.875
_IMAGENET_TAG = r"(.*_)?in1k(_\d+)?"  # A tag ends in the last data set, and perhaps a size.


class _Input(TypedDict, total=False):
    input_size: tuple[int, saved.Side, saved.Side]
    mean: saved.PerChannel
    std: saved.PerChannel
    crop_pct: saved.Share
    interpolation: Filter
    num_classes: int | None


class _Arguments(TypedDict, total=False):
    # Not a tuple: msgspec 0.23 crashes on one in a union with a bounded number.
    img_size: saved.Side | Annotated[list[saved.Side], Meta(min_length=2, max_length=2)] | None
    num_heads: saved.Side | list[int]


class _Config(_Input, total=False):
    """Older files have the input's keys at the top."""

    architecture: str
    pretrained_cfg: _Input
    model_args: _Arguments | None
    label_names: list[str] | dict[str, str] | None
    label_descriptions: dict[str, str] | None


def open_timm(model: saved.SavedModel) -> Imported | None:
    if "architecture" not in (config := model.config):
        return None
    saved.check_schema(config, _Config, CONFIG)
    architecture, arguments = config["architecture"], dict(config.get("model_args") or {})
    if config.get("global_pool"):
        arguments.setdefault("global_pool", config["global_pool"])
    stated = timm_settings(settings := config.get("pretrained_cfg", config))
    is_framed = model.options.legacy or {"resize", "squash"} & model.options.given.keys()
    if settings.get("crop_mode") == "border" and not is_framed:
        raise RcjaxError(
            "its pictures get a border to make them square, which rcjax can't add. To crop or "
            "squash them instead, give `rcjax import` --resize or --squash"
        )
    size = stated.get("size", 224)
    usual = IMAGENET_SETTINGS | {"size": size, "resize": int(size / _CROP_SHARE)}
    if (own := arguments.get("img_size")) and (own := _square(own)) != size:
        usual |= {"size": own, "resize": stated.pop("resize", usual["resize"]) * own // size}
        stated["size"] = own
    words = {**imagenet_names(), **(config.get("label_descriptions") or {})}
    names = [words.get(name, name) for name in _in_order(config.get("label_names") or [])]
    stated |= head_settings(model, names or (imagenet_classes() if _is_imagenet(model) else ()))

    def build(sources: SettingSources, native: Native | None) -> Any:
        from rcjax.hosts.importers.pytorch.architectures import build_timm

        return build_timm(architecture, arguments, model, sources.size.height, native)

    sources = model.sources(stated, usual)
    return from_weights(
        model.options, sources, lambda: natively(architecture, arguments, model), build
    )


def _is_imagenet(model: saved.SavedModel) -> bool:
    """The tag of timm's own weights says what they were trained on. So does their name."""
    settings, name = model.config.get("pretrained_cfg", {}), model.hub.id if model.hub else ""
    tag = name.partition(".")[2] if name.startswith("timm/") else str(settings.get("tag"))
    counts = {model.config.get("num_classes"), settings.get("num_classes", 1000)}
    return counts == {1000} and bool(re.fullmatch(_IMAGENET_TAG, tag))


def natively(architecture: str, arguments: dict[str, Any], model: saved.SavedModel) -> Native:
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


def timm_settings(settings: dict[str, Any]) -> Settings:
    """From a `pretrained_cfg`, as much as it says."""
    setup: Any = {key: settings[key] for key in ("mean", "std", "interpolation") if key in settings}
    if "input_size" in settings:
        setup["size"] = _square(settings["input_size"][1:])
    mode = settings.get("crop_mode") or "center"
    if "crop_pct" in settings and mode in ("center", "squash"):  # We can't add a border.
        setup["resize"] = int(setup.setdefault("size", 224) / settings["crop_pct"])
    return setup | {"squash": mode == "squash"}


def _square(size: Any) -> int:
    height, width = (size, size) if isinstance(size, int) else size
    if height != width:
        raise RcjaxError(
            f"it takes pictures of {width} by {height} px, and rcjax makes square ones"
        )
    return height


def _in_order(names: list[str] | dict[str, str]) -> list[str]:
    is_indexed = isinstance(names, dict) and all(map(str.isdecimal, names))
    return [names[key] for key in sorted(names, key=int)] if is_indexed else list(names)  # type: ignore[call-overload]
