"""ResNets from timm, Hugging Face Transformers and torchvision, without PyTorch."""

import functools
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.flax
from huggingface_hub import errors
from PIL import Image

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import plainly_named
from rcjax.core.schemas import mismatch
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.classes import default_names, imagenet_names
from rcjax.hosts.host import Host
from rcjax.hosts.hub_configs import ProcessorConfig, TimmConfig, TransformersConfig
from rcjax.hosts.importers.resnet_weights import import_resnet

Fetch = Callable[[str], Path]  # From the name of one of a model's files to where it is.
Description = tuple[Preprocessing, Sequence[str] | None]

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PLAIN_RESNETS = "rcjax imports plain ResNets, such as timm/resnet18.a1_in1k"


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not name.endswith(".safetensors")


def load_pretrained(name: str) -> Host:
    """Opens a hub name, a folder in the hub's layout, or a torchvision state dict's file."""
    path = Path(name)
    try:
        if path.is_file():
            return _host(path, _torchvision(path))
        fetch = functools.partial(_from_folder if path.is_dir() else _from_hub, name)
        config = _read_config(fetch("config.json"))
        _check(
            config, TimmConfig if "architecture" in config else TransformersConfig, "config.json"
        )
        # The config is judged first, so that a refusal costs no download of weights.
        description = _timm(config) if "architecture" in config else _transformers(config, fetch)
        return _host(fetch("model.safetensors"), description)
    except RcjaxError as error:
        raise RcjaxError(f"Can't load {name}: {str(error).rstrip('.')}.") from error


def _host(weights: Path, description: Description) -> Host:
    preprocessing, classes = description
    try:
        with plainly_named(weights) as plain:
            state = safetensors.flax.load_file(plain)
        network, variables = import_resnet(state, preprocessing.channels)
    except safetensors.SafetensorError as error:
        raise RcjaxError(f"{weights.name} is damaged ({error}); fetch it again") from error
    except RcjaxError as error:
        raise RcjaxError(f"{error}. {_PLAIN_RESNETS}") from error
    classes = tuple(classes or default_names(network.num_classes))
    if len(classes) != network.num_classes:
        raise RcjaxError(f"it names {len(classes)} classes, but has {network.num_classes} logits")
    return Host(network, variables, preprocessing, classes)


def _from_folder(folder: str, file: str) -> Path:
    if not Path(folder, file).is_file():
        raise _lacks(file)
    return Path(folder, file)


def _from_hub(repository: str, file: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except errors.RemoteEntryNotFoundError as error:
        raise _lacks(file) from error
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.HFValidationError) as error:
        raise RcjaxError(
            f"it is not a folder here, and huggingface.co gave no {file} for it. Check the name, "
            "the connection, and for a private model `hf auth login`"
        ) from error
    except Exception as error:  # The hub's HTTP client, which varies by release, has its own.
        raise RcjaxError(
            f"the download of {file} failed ({type(error).__name__}: {error}). Check the "
            "connection and the free space, and run it again"
        ) from error


def _lacks(file: str) -> RcjaxError:
    advice = {
        "config.json": "Give the workdir of a run, or a model's folder in the hub's layout",
        "model.safetensors": "Save the weights in that format; pickled ones are never opened",
        "preprocessor_config.json": "Save the image processor beside the model",
    }
    return RcjaxError(f"it has no {file}. {advice[file]}")


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise RcjaxError(f"its {path.name} is not a JSON object") from error


def _check(config: dict[str, Any], schema: Any, name: str) -> None:
    if fault := mismatch(config, schema):
        raise RcjaxError(f"its {name} is not as its library writes it: {fault}")


def _require(settings: dict[str, Any], **expected: Any) -> None:
    """Refuses a setting that would change the result and leave no trace in the weights."""
    for key, value in expected.items():
        if (found := settings.get(key)) is not None and found != value:
            raise RcjaxError(f"its {key} is {found!r}, not {value!r}. {_PLAIN_RESNETS}")


def _levels(fractions: Sequence[float]) -> tuple[float, ...]:
    return tuple(255.0 * fraction for fraction in fractions)


def _torchvision(path: Path) -> Description:
    if path.suffix.lower() != ".safetensors":
        raise RcjaxError(
            "a model in one file must be a ResNet's state dict in .safetensors format. Save it "
            "with safetensors.torch.save_file(model.state_dict(), 'model.safetensors')"
        )
    mean, std = _levels(_MEAN), _levels(_STD)
    return Preprocessing(224, 224, mean, std, short_side=256, round_margin=True), None


def _timm(config: dict[str, Any]) -> Description:
    if not re.fullmatch(r"resnet(18|26|34|50|101|152|200)", str(config["architecture"])):
        raise RcjaxError(f"its architecture is {config['architecture']}. {_PLAIN_RESNETS}")
    settings = config.get("pretrained_cfg", config)
    _require({**settings, **config}, global_pool="avg", crop_mode="center", model_args={})
    _, side, width = settings.get("input_size", (3, 224, 224))
    _require({"input width": width}, **{"input width": side})
    preprocessing = Preprocessing(
        size=side,
        crop=side,
        mean=_levels(settings.get("mean", _MEAN)),
        std=_levels(settings.get("std", _STD)),
        short_side=int(side / settings.get("crop_pct", 0.875)),
        interpolation=settings.get("interpolation", "bilinear"),
        round_margin=True,
    )
    words = {**imagenet_names(), **config.get("label_descriptions", {})}
    return preprocessing, [words.get(name, name) for name in config.get("label_names", ())]


def _transformers(config: dict[str, Any], fetch: Fetch) -> Description:
    if config.get("model_type") != "resnet":
        architecture = (config.get("architectures") or [config.get("model_type", "not stated")])[0]
        raise RcjaxError(f"its architecture is {architecture}. {_PLAIN_RESNETS}")
    _require(
        config, hidden_act="relu", downsample_in_first_stage=False, downsample_in_bottleneck=False
    )
    settings = _read_config(fetch("preprocessor_config.json"))
    _check(settings, ProcessorConfig, "preprocessor_config.json")
    _require(settings, do_resize=True, do_rescale=True, do_normalize=True, rescale_factor=1 / 255)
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
        mean=_levels(settings.get("image_mean", (0.5,) * 3)),
        std=_levels(settings.get("image_std", (0.5,) * 3)),
        short_side=int(side / (settings.get("crop_pct") or 0.875)),
        interpolation=Image.Resampling(settings.get("resample", 3)).name.lower(),
    )
    names = config.get("id2label", {})
    return preprocessing, [names[key] for key in sorted(names, key=int)]
