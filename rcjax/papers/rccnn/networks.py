"""The network and the preprocessing that a config describes, for training from scratch."""

import statistics
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.data.dataset import Source
from rcjax.data.preprocessing import Preprocessing, check_scale
from rcjax.hosts.network_host import NetworkHost
from rcjax.models import MODELS
from rcjax.models.network import Network
from rcjax.papers.rccnn import baselines


def untrained(config: ConfigDict, source: Source) -> NetworkHost:
    """Returns the model that a run would train, with shapes in place of its variables."""
    network, preprocessing = for_source(config, source)
    return NetworkHost(network, shapes(network, preprocessing), preprocessing, source.classes)


def shapes(network: Network, preprocessing: Preprocessing) -> Any:
    return jax.eval_shape(lambda: network.init(jax.random.key(0), preprocessing.blank_input()))


def for_source(config: ConfigDict, source: Source) -> tuple[Network, Preprocessing]:
    check_classes(config, source)
    preprocessing = make_preprocessing(config.data, source.channels)
    return make_network(config.model, len(source.classes), preprocessing), preprocessing


def check_classes(config: ConfigDict, source: Source) -> None:
    if len(source.classes) < 2:
        found = f"only the class {source.classes[0]!r}" if source.classes else "no labels"
        raise RcjaxError(
            f"{config.data.source} has {found}. Training needs two classes or more: a subfolder "
            "for each, a CSV file of labels beside the images, or an array of labels."
        )


def make_preprocessing(data: ConfigDict, channels: int) -> Preprocessing:
    crop = data.crop or data.size
    if crop > data.size:
        raise RcjaxError(f"data.crop ({crop}) can't be larger than data.size ({data.size}).")

    check_scale(data.mean, data.std, "data.mean and data.std")

    def per_channel(key: str) -> tuple[float, ...]:
        values = data[key]
        return values if len(values) == channels else (statistics.fmean(values),) * channels

    return Preprocessing(data.size, crop, per_channel("mean"), per_channel("std"), data.exif)


def make_network(model: ConfigDict, num_classes: int, preprocessing: Preprocessing) -> Network:
    dtype, build = getattr(jnp, model.dtype), MODELS[model.name]
    rewrite = None if model.baseline == "none" else baselines.from_scratch(model)
    network = build(num_classes=num_classes, dtype=dtype, axis_name=parallel.AXIS, rewrite=rewrite)
    if rewrite and model.name not in ("small", "alexnet"):
        raise RcjaxError(f"The baseline {model.baseline} needs model.name small or alexnet.")
    if model.name.startswith("resnet"):
        network = network.clone(stem_pool=model.stem_pool)
    if min(preprocessing.input_size) < network.min_input_size:
        raise RcjaxError(
            f"{model.name} needs images of {network.min_input_size} px or more, not "
            f"{preprocessing.input_size}. Raise data.size and data.crop."
        )
    return network.clone(width=model.width or network.width)
