"""The steps that a Transformers image processor takes, from its settings."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import numpy as np
from msgspec import Meta
from PIL import Image

from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size
from rcjax.hosts.importers import saved
from rcjax.hosts.importers.conventions import IMAGENET
from rcjax.hosts.importers.settings import Settings

_OWN_FILE, _JOINT_FILE = "preprocessor_config.json", "processor_config.json"

_HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_IMAGENET = {"image_mean": IMAGENET.mean, "image_std": IMAGENET.std}
_CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_SQUARE = {"size": 224, "crop_size": 224, "default_to_square": True, "resample": 3}
_CROPPED = {"size": 224, "crop_size": 224, "do_center_crop": True, "resample": 3}
# The processors that rcjax follows without Transformers, and what each does unless told otherwise.
DEFAULTS: dict[str, dict[str, Any]] = {
    "Beit": _HALVES | _SQUARE,
    "Bit": _CLIP | _CROPPED,
    "CLIP": _CLIP | _CROPPED,
    "ConvNext": _HALVES | {"size": 384, "resample": 3},
    "DeiT": _HALVES | _SQUARE | {"size": 256, "do_center_crop": True},
    "EfficientNet": _HALVES
    | _SQUARE
    | {"size": 346, "crop_size": 289, "include_top": True, "rescale_offset": False},
    "Levit": _IMAGENET | _CROPPED,
    "MobileNetV1": _HALVES | _CROPPED | {"size": 256, "resample": 2},
    "MobileNetV2": _HALVES | _CROPPED | {"size": 256, "resample": 2},
    "MobileViT": _CROPPED | {"crop_size": 256, "do_flip_channel_order": True},
    "PoolFormer": _IMAGENET | _CROPPED,
    "Pvt": _IMAGENET | _SQUARE,
    "Segformer": _IMAGENET | _SQUARE | {"size": 512, "resample": 2},
    "Siglip": _HALVES | {"size": {"height": 224, "width": 224}, "resample": 3},
    "ViT": _HALVES | _SQUARE | {"resample": 2},
}
_RARE_STEPS = ("do_flip_channel_order", "include_top", "rescale_offset")
_MISSING_STEPS = {"MobileViT": ["do_normalize"], "Segformer": ["do_center_crop"]}
# Older repairs were fitted to hosts that were fed by these.
_OLD_DEFAULTS: dict[str, dict[str, Any]] = {
    "Bit": _CROPPED,
    "ConvNext": DEFAULTS["ConvNext"] | {"size": 224},
    "DeiT": DEFAULTS["DeiT"],
    "ViT": DEFAULTS["ViT"],
}
# For settings that don't name their processor: the types of model that use another type's.
_BORROWED = {
    "Beit": ("data2vec-vision",),
    "Bit": ("dinov2", "dinov2_with_registers", "focalnet", "hiera"),
    "ConvNext": ("convnextv2", "cvt", "regnet", "resnet"),
    "ViT": ("swin", "swinv2", "vit_mae", "vit_msn"),
}


class _Size(TypedDict, total=False):
    shortest_edge: saved.Side | None
    height: saved.Side | None
    width: saved.Side | None


class _Processor(TypedDict, total=False):
    size: saved.Side | _Size | saved.Pair | None
    crop_size: saved.Side | _Size | saved.Pair | None
    image_mean: saved.PerChannel | float | None
    image_std: saved.PerChannel | float | None
    rescale_factor: Annotated[float, Meta(gt=0)] | None
    crop_pct: saved.Share | None
    resample: Literal[0, 1, 2, 3, 4, 5] | None


def find_processor(model: saved.SavedModel) -> tuple[Path | None, dict[str, Any]]:
    """Returns the processor's file and config. Like Transformers, it prefers the joint file."""
    path = None if model.options.legacy else model.find(_JOINT_FILE, _OWN_FILE)
    is_joint = path and path.name == _JOINT_FILE
    if not (settings := is_joint and model.read_json(_JOINT_FILE).get("image_processor")):
        path, settings = model.find(_OWN_FILE), model.read_json(_OWN_FILE)
    if path:
        saved.check_schema(settings, _Processor, path.name)
    return path, settings


def processor_settings(model: saved.SavedModel) -> Settings:
    """Reads the processor's steps. They are empty if it has none, or rcjax can't follow it."""
    if not (settings := find_processor(model)[1]):
        return Settings()
    kind = _kind(settings, model.config.get("model_type", ""))
    if model.options.legacy:
        return _read(_OLD_DEFAULTS.get(kind, {}) | _without_nulls(settings), kind) | {"bgr": False}
    if kind not in DEFAULTS:
        return Settings()
    # A setting that a processor has no step for is ignored.
    skipped = [step for step in _RARE_STEPS if step not in DEFAULTS[kind]]
    settings = DEFAULTS[kind] | _without_nulls(settings)
    settings |= dict.fromkeys([*skipped, *_MISSING_STEPS.get(kind, ())], False)
    steps = _read(settings, kind)
    return steps if _is_exact(steps, settings, kind) else Settings()


def literal_settings(settings: dict[str, Any]) -> Settings:
    """Reads a complete config of any processor at face value, for the caller to verify."""
    saved.check_schema(settings, _Processor, _OWN_FILE)
    return _read(_without_nulls(settings), _kind(settings, ""))


def check_is_followed(model: saved.SavedModel, steps: Settings) -> None:
    """Refuses a model with a processor, unless `steps` or the user says what that does."""
    given, settings = model.options.given, find_processor(model)[1]
    is_given = {"size", "mean", "std"} <= {*given, *model.options.may_guess} and (
        "resize" in given or "squash" in given
    )
    if settings and not (steps or is_given or model.options.legacy):
        kind = _kind(settings, model.config.get("model_type", ""))
        raise RcjaxError(
            f"rcjax can't follow its {kind or 'image'} processor. Give `rcjax import` the steps, "
            "with --size, --resize or --squash, --interpolation, --mean and --std"
        )


def _kind(settings: dict[str, Any], model_type: str) -> str:
    if named := settings.get("image_processor_type") or settings.get("feature_extractor_type"):
        return re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(named))
    kinds = {kind.lower(): kind for kind in DEFAULTS}
    kinds |= {each: kind for kind, types in _BORROWED.items() for each in types}
    return kinds.get(model_type) or kinds.get(model_type.replace("_", ""), "")


def _without_nulls(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _read(settings: dict[str, Any], kind: str) -> Settings:
    steps: Any = _scale(settings) | _geometry(settings, kind) | Settings(round_margin=False)
    if "resample" in settings:
        steps["interpolation"] = Image.Resampling(settings["resample"]).name.lower()
    return steps | {"bgr": bool(settings.get("do_flip_channel_order"))}


def _is_exact(steps: Settings, settings: dict[str, Any], kind: str) -> bool:
    """False for a processor that pads, crops twice, or keeps a picture's size or proportions."""
    if (
        "size" not in steps
        or settings.get("do_pad")
        or steps["resize"] < min(Size.of(steps["size"]))
    ):
        return False
    if kind == "ConvNext":
        return steps["size"] == _size(settings["size"])[0]
    return bool(steps["squash"] or settings.get("do_center_crop"))


def _scale(settings: dict[str, Any]) -> Settings:
    """The processor computes (pixel * factor - offset - mean) / std."""
    mean, std = 0.0, 1.0
    if settings.get("do_normalize", "image_mean" in settings):
        if "image_mean" not in settings or "image_std" not in settings:
            return Settings()
        mean, std = settings["image_mean"], settings["image_std"]
    rescales = settings.get("do_rescale", True)
    gain = 255 * (settings.get("rescale_factor", 1 / 255) if rescales else 1)
    if settings.get("include_top"):  # EfficientNet's divides a second time.
        std = np.multiply(std, settings.get("image_std", IMAGENET.std))
    mean = np.add(mean, bool(rescales and settings.get("rescale_offset")))
    return Settings(
        mean=np.ravel(mean / gain).tolist(), std=np.ravel(np.divide(std, gain)).tolist()
    )


def _geometry(settings: dict[str, Any], kind: str) -> Settings:
    scaled, squash = _size(settings.get("size"), squash=bool(settings.get("default_to_square")))
    crops = settings.get("do_center_crop") and "crop_size" in settings
    size = _size(settings["crop_size"])[0] if crops else scaled
    if not (scaled and size and settings.get("do_resize", True)):
        return Settings()
    if not (size.is_square and scaled.is_square) and (size != scaled or kind == "PoolFormer"):
        return Settings()
    side = min(scaled)
    if kind == "ConvNext" and not squash:
        squash = side >= 384
        side = side if squash else int(side / settings.get("crop_pct", 0.875))
    elif kind == "PoolFormer":
        side, squash = int(side / settings.get("crop_pct", 0.9)), False
    elif kind == "Levit" and not squash:
        side = int(256 / 224 * side)
    return Settings(size=size, resize=side, squash=squash)


def _size(size: Any, *, squash: bool = False) -> tuple[Size | None, bool]:
    """Parses a size, if it is fixed. Also says whether both sides are scaled to it."""
    if not isinstance(size, dict):
        return Size.of(size) if size else None, squash or isinstance(size, list)
    if size.get("shortest_edge"):
        return None if size.get("longest_edge") else Size.of(size["shortest_edge"]), False
    height, width = size.get("height"), size.get("width")
    return Size(height, width) if height and width else None, True
