"""The steps that a Transformers image processor takes, from its settings."""

import re
from typing import Annotated, Any, Literal, TypedDict

import numpy as np
from msgspec import Meta
from PIL import Image

from rcjax.core.errors import RcjaxError
from rcjax.hosts.importers import saved
from rcjax.hosts.importers.settling import IMAGENET, Setup

PROCESSOR = "preprocessor_config.json"

# The defaults of the processors that rcjax's own networks come with, as those need no Transformers.
_HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {**_HALVES, "size": 224, "resample": 2},
    "DeiT": {**_HALVES, "size": 256, "crop_size": 224, "do_center_crop": True, "resample": 3},
    "ConvNext": {**_HALVES, "size": 224, "resample": 3},
    "Bit": {"size": 224, "crop_size": 224, "do_center_crop": True, "resample": 3},
}


class _Size(TypedDict, total=False):
    shortest_edge: saved.Side | None
    height: saved.Side | None
    width: saved.Side | None


class _Processor(TypedDict, total=False):
    size: saved.Side | _Size | None
    crop_size: saved.Side | _Size | None
    image_mean: saved.PerChannel | float | None
    image_std: saved.PerChannel | float | None
    rescale_factor: Annotated[float, Meta(gt=0)] | None
    crop_pct: saved.Share | None
    resample: Literal[0, 1, 2, 3, 4, 5] | None


def processor_setup(settings: dict[str, Any], usual: str = "") -> Setup:
    """As much as the settings say. `usual` is the kind of processor, if they don't name one."""
    if not settings:
        return Setup()
    saved.check_schema(settings, _Processor, PROCESSOR)
    named = settings.get("image_processor_type") or settings.get("feature_extractor_type") or usual
    kind = re.sub("(ImageProcessor|FeatureExtractor).*", "", str(named))
    settings = _DEFAULTS.get(kind, {}) | {k: v for k, v in settings.items() if v is not None}
    setup: Any = _scale(settings) | _geometry(settings, kind) | Setup(round_margin=False)
    if "resample" in settings:
        setup["interpolation"] = Image.Resampling(settings["resample"]).name.lower()
    return setup


def _scale(settings: dict[str, Any]) -> Setup:
    """The processor computes (pixel * factor - offset - mean) / std."""
    mean, std = 0.0, 1.0
    if settings.get("do_normalize", "image_mean" in settings):
        if "image_mean" not in settings or "image_std" not in settings:
            return Setup()
        mean, std = settings["image_mean"], settings["image_std"]
    gain = 255 * (
        settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    )
    if settings.get("include_top"):  # EfficientNet's divides a second time.
        std = np.multiply(std, settings.get("image_std", IMAGENET["std"]))
    mean = np.add(mean, bool(settings.get("rescale_offset")))
    return Setup(mean=np.ravel(mean / gain).tolist(), std=np.ravel(np.divide(std, gain)).tolist())


def _geometry(settings: dict[str, Any], kind: str) -> Setup:
    if "size" not in settings or not settings.get("do_resize", True):
        return Setup()
    side, squash = _side(settings["size"], is_square=kind in ("ViT", "DeiT"))
    size = (
        _side(settings["crop_size"])[0]
        if settings.get("do_center_crop") and "crop_size" in settings
        else side
    )
    if kind == "ConvNext" and not squash:
        squash = side >= 384
        side = side if squash else int(side / settings.get("crop_pct", 0.875))
    elif kind == "PoolFormer":
        side = int(side / settings.get("crop_pct", 0.9))
    elif kind == "Levit" and not squash:
        side = int(256 / 224 * side)
    return Setup(size=size, resize=side, squash=squash)


def _side(size: int | dict[str, Any], *, is_square: bool = False) -> tuple[int, bool]:
    """A side, and whether both sides are scaled to it."""
    if isinstance(size, int):
        return size, is_square
    if size.get("shortest_edge"):
        return size["shortest_edge"], False
    if not size.get("height") or size["height"] != size.get("width"):
        raise RcjaxError(f"its processor has the size {size}, and rcjax makes square pictures")
    return size["height"], True
