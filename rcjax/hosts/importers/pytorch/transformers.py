"""Builds a Transformers image model from its config and tensors. Its own code is never run."""

import contextlib
import inspect
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size
from rcjax.data.probes import probe_pictures
from rcjax.hosts.importers.checking import first_line
from rcjax.hosts.importers.processors import check_is_followed, find_processor, literal_settings
from rcjax.hosts.importers.pytorch.loading import MisfitError, TorchModel, as_tensors
from rcjax.hosts.importers.saved import FineTuned, SavedModel
from rcjax.hosts.importers.settings import REQUIRED, Settings, SettingSources
from rcjax.hosts.importers.state_dicts import State, check_none_left, find_part, unwrapped


class _OnPixels(torch.nn.Module):
    """Gives the logits or, without a head, the model's own summary of a picture."""

    def __init__(self, model: Any, *, flips: bool) -> None:
        super().__init__()
        self.model, self.flips = model, flips

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        call = getattr(self.model, "get_image_features", self.model.forward)
        size = getattr(self.model.config, "image_size", 0)
        options = {}
        if "interpolate_pos_encoding" in inspect.signature(call).parameters:
            options["interpolate_pos_encoding"] = bool(size) and pixels.shape[-2:] != Size.of(size)
        output = call(pixel_values=pixels.flip(1) if self.flips else pixels, **options)
        if isinstance(output, torch.Tensor):
            return output
        for name in ("logits", "image_embeds", "pooler_output"):
            if (found := getattr(output, name, None)) is not None:
                return found.flatten(1)
        last = output.last_hidden_state
        has_token = hasattr(getattr(self.model, "embeddings", None), "cls_token")
        return last.mean((2, 3)) if last.ndim == 4 else last[:, 0] if has_token else last.mean(1)


def build_transformers(model: SavedModel) -> TorchModel:
    with building():
        network, state = _network(model)
        processor = processor_of(model)
    channels = getattr(getattr(network.config, "vision_config", network.config), "num_channels", 3)
    steps = _followed(processor, channels) if processor else Settings()
    check_is_followed(model, steps)
    # An older repair's lenses were fitted to a network that reversed the channels itself.
    flips = model.options.legacy and steps.pop("bgr", False)
    stated, usual = (Settings(), steps) if isinstance(model, FineTuned) else (steps, Settings())
    has_head = "ForImageClassification" in type(network).__name__
    module = _OnPixels(network, flips=flips).eval()
    return TorchModel(module, "Transformers", state, channels, has_head, stated, usual)


def _architecture(model: SavedModel) -> tuple[Any, Any]:
    """Returns the model's class, with a head if its weights have one, and its config."""
    kind = model.config["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        raise RcjaxError(
            f"Transformers {transformers.__version__} has no architecture {kind!r}, and rcjax "
            "never runs a model's own code. Upgrade Transformers, or export the model to ONNX"
        )
    config = transformers.CONFIG_MAPPING[kind].from_dict(dict(model.config))
    classifiers = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING.get(type(config), ())
    classifiers = classifiers if isinstance(classifiers, tuple) else (classifiers,)
    named = (config.architectures or [""])[0]
    if classifiers and any("classifier" in name for name in model.state):
        build = next((each for each in classifiers if each.__name__ == named), classifiers[0])
    elif named.endswith("VisionModelWithProjection"):
        build = getattr(transformers, named)
    else:
        build = transformers.MODEL_MAPPING[type(config)]
    if "pixel_values" not in inspect.signature(build.forward).parameters:
        raise RcjaxError(f"its architecture, {named or kind}, doesn't classify or embed pictures")
    return build, config


def _network(model: SavedModel) -> tuple[Any, State]:
    """Builds the network, and returns it with the tensors that were loaded into it."""
    build, config = _architecture(model)
    with torch.device("meta"):
        names = {unwrapped(name): name for name in build(config).state_dict()}
    part = find_part(model.state, names, model.options)
    heads = [x for name, x in part.tensors.items() if "classifier" in name and x.ndim == 2]
    if heads and len(heads[-1]) != config.num_labels:
        config.num_labels = len(heads[-1])
    # A ViT's embedding is its class token. Its pooler is often missing, and otherwise untrained.
    options = {"add_pooling_layer": False} if build.__name__ in ("ViTModel", "DeiTModel") else {}
    renamed = {names.get(name, name): x for name, x in part.tensors.items()}
    network, extra = loaded(build, config, renamed, **options)
    # Older files have buffers that are now computed, and pretraining has layers of its own.
    unused = [x for x in extra if x.endswith("weight") and "pooler" not in x]
    is_pretraining = re.search("PreTraining|MaskedImage", str(config.architectures))
    if (is_pretraining and not isinstance(model, FineTuned)) or model.options.key == part.key:
        unused, part = [], part._replace(beside={})
    check_none_left([*part.beside, *sorted(unused)], part, model.options)
    return network, part.tensors


def loaded(build: Any, config: Any, state: State, **options: Any) -> tuple[Any, list[str]]:
    """The network, and the names of the tensors that it has no place for."""
    network, report = build.from_pretrained(
        None,
        config=config,
        state_dict=as_tensors(state),
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **options,
    )
    faults = [f"it has no tensor {name}" for name in sorted(report["missing_keys"])]
    faults += [f"its {name} has another shape" for name, *_ in sorted(report["mismatched_keys"])]
    if faults:
        raise MisfitError(f"Transformers' {build.__name__}", faults)
    return network, [*report["unexpected_keys"]]


def processor_of(model: SavedModel) -> Any:
    if not (path := find_processor(model)[0]):
        return None
    return transformers.AutoImageProcessor.from_pretrained(
        path.parent, backend="pil", trust_remote_code=False
    )


def _followed(processor: Any, channels: int) -> Settings:
    """Finds settings that give the processor's pixels, by trying them. Empty if none do."""

    def process(picture: np.ndarray) -> np.ndarray:
        image = Image.fromarray(picture if channels == 3 else picture[..., 0])
        pixels = np.asarray(processor(image, return_tensors="np")["pixel_values"])[0]
        return np.moveaxis(pixels, 0, -1)

    def is_followed(found: Settings) -> bool:
        if not {"size", "mean"} <= found.keys():
            return False
        fit = (
            SettingSources(Settings(), found, Settings(), REQUIRED).resolve(channels).preprocessing
        )
        theirs, ours = process(picture) * fit.std + fit.mean, fit.fit(picture)
        ours = ours[..., ::-1] if fit.bgr else ours
        return theirs.shape == ours.shape and np.abs(theirs - ours).mean() < 1

    picture = probe_pictures(1, 400, channels)[0, :300]
    settings = json.loads(processor.to_json_string())
    candidates = [literal_settings(settings), literal_settings(settings | {"do_normalize": False})]
    return next(filter(is_followed, candidates), Settings())


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Keeps Transformers quiet, and makes its errors ours."""
    logs = transformers.utils.logging
    level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    except (RcjaxError, MemoryError):
        raise
    except Exception as error:  # The config comes from a file, and can be anything.
        raise RcjaxError(f"Transformers can't build it ({first_line(error)})") from error
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()
