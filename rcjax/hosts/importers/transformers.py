"""A ResNet as Hugging Face Transformers saves it."""

from typing import Annotated, Literal, TypedDict

from msgspec import Meta
from PIL import Image

from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import CONFIG
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Host
from rcjax.hosts.importers import saved
from rcjax.hosts.importers.resnet_weights import resnet_host


class _Config(TypedDict, total=False):
    id2label: dict[Annotated[str, Meta(pattern=r"^\d+$")], str]


class _Size(TypedDict, total=False):
    shortest_edge: saved.Side | None


class _Processor(TypedDict, total=False):
    size: saved.Side | _Size
    image_mean: saved.PerChannel
    image_std: saved.PerChannel
    crop_pct: saved.Share | None
    resample: Literal[0, 1, 2, 3, 4, 5]


def open_transformers(model: saved.SavedModel) -> Host | None:
    if (config := model.config).get("model_type") != "resnet":
        return None
    saved.check_schema(config, _Config, CONFIG)
    saved.require(
        config, hidden_act="relu", downsample_in_first_stage=False, downsample_in_bottleneck=False
    )
    settings = model.read_json("preprocessor_config.json")
    saved.check_schema(settings, _Processor, "preprocessor_config.json")
    saved.require(
        settings, do_resize=True, do_rescale=True, do_normalize=True, rescale_factor=1 / 255
    )
    size = settings.get("size", 224)
    side = size.get("shortest_edge") if isinstance(size, dict) else size
    processor = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    # From 384 px on, this processor squashes the picture instead of cropping it.
    if not str(processor).startswith("ConvNext") or side is None or side >= 384:
        raise RcjaxError(
            f"its image processor is {processor} with the size {size}. rcjax follows the one of "
            "microsoft/resnet-50, ConvNextImageProcessor, below 384 px"
        )
    preprocessing = Preprocessing(
        size=side,
        crop=side,
        mean=saved.levels(settings.get("image_mean", (0.5,) * 3)),
        std=saved.levels(settings.get("image_std", (0.5,) * 3)),
        short_side=int(side / (settings.get("crop_pct") or 0.875)),
        interpolation=Image.Resampling(settings.get("resample", 3)).name.lower(),
    )
    names = config.get("id2label", {})
    classes = [names[key] for key in sorted(names, key=int)]
    return resnet_host(model.fetch("model.safetensors"), preprocessing, classes)
