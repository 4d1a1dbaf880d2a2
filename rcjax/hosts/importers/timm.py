"""A ResNet as timm saves it. Its config is judged before any weights are downloaded."""

import re
from typing import Literal, TypedDict

from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import CONFIG
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.classes import imagenet_names
from rcjax.hosts.host import Host
from rcjax.hosts.importers import saved
from rcjax.hosts.importers.resnet_weights import resnet_host


class _Input(TypedDict, total=False):
    input_size: tuple[int, saved.Side, saved.Side]
    mean: saved.PerChannel
    std: saved.PerChannel
    crop_pct: saved.Share
    interpolation: Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]


class _Config(_Input, total=False):
    """Older files have the input's keys at the top."""

    pretrained_cfg: _Input
    label_names: list[str] | dict[str, str]
    label_descriptions: dict[str, str]


def open_timm(model: saved.SavedModel) -> Host | None:
    if "architecture" not in (config := model.config):
        return None
    saved.check_schema(config, _Config, CONFIG)
    if not re.fullmatch(r"resnet(18|26|34|50|101|152|200)", str(config["architecture"])):
        raise RcjaxError(f"its architecture is {config['architecture']}. {saved.PLAIN_RESNETS}")
    settings = config.get("pretrained_cfg", config)
    saved.require({**settings, **config}, global_pool="avg", crop_mode="center", model_args={})
    _, side, width = settings.get("input_size", (3, 224, 224))
    saved.require({"input width": width}, **{"input width": side})
    preprocessing = Preprocessing(
        size=side,
        crop=side,
        mean=saved.levels(settings.get("mean", saved.IMAGENET_MEAN)),
        std=saved.levels(settings.get("std", saved.IMAGENET_STD)),
        short_side=int(side / settings.get("crop_pct", 0.875)),
        interpolation=settings.get("interpolation", "bilinear"),
        round_margin=True,
    )
    words = {**imagenet_names(), **config.get("label_descriptions", {})}
    classes = [words.get(name, name) for name in config.get("label_names", ())]
    return resnet_host(model.fetch("model.safetensors"), preprocessing, classes)
