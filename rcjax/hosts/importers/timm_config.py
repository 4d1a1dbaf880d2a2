"""What timm's config.json says of a model's input and its classes."""

import re
from typing import Any, TypedDict

from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import CONFIG
from rcjax.core.sizes import Size
from rcjax.hosts.classes import imagenet_classes, imagenet_names
from rcjax.hosts.importers import saved
from rcjax.hosts.importers.settings import IMAGENET_SETTINGS, Filter, Settings, SettingSources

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
    img_size: saved.Side | saved.Pair | None
    num_heads: saved.Side | list[int]


class _Config(_Input, total=False):
    """The schema of config.json. Older files have the input's keys at the top."""

    architecture: str
    pretrained_cfg: _Input
    model_args: _Arguments | None
    label_names: list[str] | dict[str, str] | None
    label_descriptions: dict[str, str] | None


def timm_sources(model: saved.SavedModel) -> SettingSources:
    saved.check_schema(config := model.config, _Config, CONFIG)
    stated = timm_settings(cfg := config.get("pretrained_cfg", config))
    is_framed = model.options.legacy or {"resize", "squash"} & model.options.given.keys()
    if cfg.get("crop_mode") == "border" and not is_framed:
        raise RcjaxError(
            "its pictures get a border to make them square, which rcjax can't add. To crop or "
            "squash them instead, give `rcjax import` --resize or --squash"
        )
    size = Size.of(stated.get("size", 224))
    usual = IMAGENET_SETTINGS | {"size": size, "resize": int(min(size) / _CROP_SHARE)}
    if (own := Size.of((config.get("model_args") or {}).get("img_size") or size)) != size:
        resize = stated.pop("resize", usual["resize"]) * min(own) // min(size)
        usual, stated["size"] = usual | {"size": own, "resize": resize}, own
    words = {**imagenet_names(), **(config.get("label_descriptions") or {})}
    names = [words.get(name, name) for name in _in_order(config.get("label_names") or [])]
    stated |= model.head_settings(names or (imagenet_classes() if _is_imagenet(model) else ()))
    return model.sources(stated, usual)


def timm_settings(cfg: dict[str, Any]) -> Settings:
    """Reads as much as a `pretrained_cfg` says."""
    found: Any = {key: cfg[key] for key in ("mean", "std", "interpolation") if key in cfg}
    if "input_size" in cfg:
        found["size"] = Size(*cfg["input_size"][1:])
    mode = cfg.get("crop_mode") or "center"
    if "crop_pct" in cfg and mode in ("center", "squash"):  # We can't add a border.
        found["resize"] = int(min(found.setdefault("size", Size(224, 224))) / cfg["crop_pct"])
    return found | {"squash": mode == "squash"}


def _is_imagenet(model: saved.SavedModel) -> bool:
    """Tells from the tag in the config or the hub name whether the weights are ImageNet's."""
    settings, name = model.config.get("pretrained_cfg", {}), model.hub.id if model.hub else ""
    tag = name.partition(".")[2] if name.startswith("timm/") else str(settings.get("tag"))
    counts = {model.config.get("num_classes"), settings.get("num_classes", 1000)}
    return counts == {1000} and bool(re.fullmatch(_IMAGENET_TAG, tag))


def _in_order(names: list[str] | dict[str, str]) -> list[str]:
    is_indexed = isinstance(names, dict) and all(map(str.isdecimal, names))
    return [names[key] for key in sorted(names, key=int)] if is_indexed else list(names)  # type: ignore[call-overload]
