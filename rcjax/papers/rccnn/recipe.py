"""RC-CNN's recipe: train a network from scratch, and score it under distortions."""

import logging
import statistics
import textwrap
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rcjax.changes.warps import TEST_DISTORTIONS, TRAIN_TRANSFORMS
from rcjax.core import parallel
from rcjax.core.errors import RcjaxError, choose
from rcjax.core.model_files import CHECKPOINTS
from rcjax.core.progress import progress_bar
from rcjax.data.dataset import Source
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing, check_scale
from rcjax.data.streaming import SkippedImages
from rcjax.evaluation.accuracy import accuracy
from rcjax.hosts.network_host import NetworkHost
from rcjax.hosts.predictor import Predictor
from rcjax.models import MODELS
from rcjax.models.network import Network
from rcjax.papers.rccnn import baselines
from rcjax.papers.rccnn.method import feature_sizes, rccnn
from rcjax.papers.rccnn.pair_losses import PAIR_LOSSES
from rcjax.papers.rccnn.views import Views
from rcjax.training.checkpoints import load_variables
from rcjax.training.config import sections as parts
from rcjax.training.config.user_code import choose_function
from rcjax.training.loop import train
from rcjax.training.step import Method, Variables
from rcjax.training.workdir import claiming as workdir
from rcjax.training.workdir.records import read_model_facts

logger = logging.getLogger(__name__)


def run(config: ConfigDict, folder: Path, profile: bool = False) -> dict[str, Any]:
    """Trains or resumes, and returns the content of results.json."""
    optimizer = parts.make_optimizer(config.optimizer, config.train.steps)
    monitored = TEST_DISTORTIONS[config.eval.monitor]
    source, train_set, test_set = parts.open_data(config)
    network, preprocessing = _for_source(config, source)
    method = _method(config, network, preprocessing)

    workdir.claim(folder, config, parts.data_facts(source, train_set, test_set))
    logger.info("Classes: %s", textwrap.shorten(", ".join(source.classes), 100))
    logger.info(
        "Training %s at %d px on %d images of %d classes, on %s, in %s",
        *(config.model.name, preprocessing.crop, train_set.size, len(source.classes)),
        *(parallel.describe(), folder),
    )
    skipped = SkippedImages()
    train_loader, test_loader, monitor_loader = (
        Loader(dataset, preprocessing, config.train.batch_size, skipped, shared=True)
        for dataset in (train_set, test_set, test_set.at_most(config.eval.monitor_examples))
    )

    def predictor(variables: Variables) -> Predictor:
        return Predictor(source.classes, preprocessing, method.predict, variables)

    def monitor(variables: Variables) -> dict[str, float]:
        scores = accuracy(predictor(variables), monitor_loader.in_order(), {"": monitored})[""]
        return {"test_loss": scores.loss, "test_top1": scores.top1}

    variables = train(
        method,
        optimizer,
        lambda start, stop: train_loader.shuffled(config.seed, start, stop),
        workdir=folder,
        cadence=parts.make_cadence(config.train),
        seed=config.seed,
        frozen={},
        monitor=monitor,
        skipped=skipped,
        profile=profile,
    )
    batches = progress_bar(test_loader.in_order(), "Evaluating", len(test_loader), unit="batch")
    scores = accuracy(predictor(variables), batches, TEST_DISTORTIONS, config.eval.repeats)
    return {
        "top1": {name: score.top1 for name, score in scores.items()},
        "top5": {name: score.top5 for name, score in scores.items()},
        "split": config.eval.split,
        "examples": scores["none"].examples,
        "skipped_images": skipped.names_in_all_processes(),
    }


def check(config: ConfigDict) -> None:
    """Refuses keys that don't go together, whatever the data."""
    preprocessing = make_preprocessing(config.data, channels=3)
    _method(config, make_network(config.model, 2, preprocessing), preprocessing)


def load(config: ConfigDict, folder: Path) -> NetworkHost:
    """The model of a workdir's newest checkpoint."""
    facts = read_model_facts(folder)
    preprocessing = make_preprocessing(config.data, facts["channels"])
    network = make_network(config.model, len(facts["classes"]), preprocessing)
    variables = load_variables(folder / CHECKPOINTS, like=_shapes(network, preprocessing))
    return NetworkHost(network, variables, preprocessing, tuple(facts["classes"]))


def untrained(config: ConfigDict, source: Source) -> NetworkHost:
    """The model that `run` would train, with shapes in place of its variables."""
    network, preprocessing = _for_source(config, source)
    return NetworkHost(network, _shapes(network, preprocessing), preprocessing, source.classes)


def _shapes(network: Network, preprocessing: Preprocessing) -> Any:
    return jax.eval_shape(lambda: network.init(jax.random.key(0), preprocessing.blank_input()))


def _method(config: ConfigDict, network: Network, preprocessing: Preprocessing) -> Method:
    transform = TRAIN_TRANSFORMS[config.method.transform]
    views = Views(preprocessing, transform, config.method.views, config.data.mirror)
    weights = consistency_weights(config.method, network, preprocessing)
    pair_loss = choose_function(PAIR_LOSSES, config.method.loss, "method.loss")
    return rccnn(network, views, weights, pair_loss)


def _for_source(config: ConfigDict, source: Source) -> tuple[Network, Preprocessing]:
    if len(source.classes) < 2:
        found = f"only the class {source.classes[0]!r}" if source.classes else "no labels"
        raise RcjaxError(
            f"{config.data.source} has {found}. Training needs two classes or more: a subfolder "
            "for each, a CSV file of labels beside the images, or an array of labels."
        )
    preprocessing = make_preprocessing(config.data, source.channels)
    return make_network(config.model, len(source.classes), preprocessing), preprocessing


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
    rewrites = {
        "none": None,
        "si": baselines.scale_invariant,
        "st": baselines.SpatialTransformer(model.localiser_gain),
        "ti": baselines.transform_invariant,
    }
    rewrite = rewrites[model.baseline]
    network = build(num_classes=num_classes, dtype=dtype, axis_name=parallel.AXIS, rewrite=rewrite)
    if rewrite and model.name not in ("small", "alexnet"):
        raise RcjaxError(f"The baseline {model.baseline} needs model.name small or alexnet.")
    if hasattr(network, "stem_pool"):
        network = network.clone(stem_pool=model.stem_pool)
    if preprocessing.crop < network.min_input_size:
        raise RcjaxError(
            f"{model.name} needs images of {network.min_input_size} px or more, not "
            f"{preprocessing.crop}. Raise data.size and data.crop."
        )
    return network.clone(width=model.width or network.width)


def consistency_weights(
    method: ConfigDict, network: Network, preprocessing: Preprocessing
) -> dict[str, float]:
    """Eq. 10's weights: `strength` over each chosen layer's size, unless given one by one."""
    conv, fc = network.conv_layers, network.fc_layers
    groups = {"conv+fc": conv + fc, "conv": conv, "fc": fc, "none": ()}
    chosen = groups[method.consistency]
    sizes = feature_sizes(network, preprocessing)
    weights = {
        layer: method.strength / sizes[layer] if layer in chosen else 0 for layer in conv + fc
    }
    for layer, weight in method.weights.items():
        choose(sizes, layer, "layer in method.weights")
        if weight is not None:
            weights[layer] = weight
    if method.views == 2:
        return weights
    if any(weights.values()) or method.loss != "consistency":
        raise RcjaxError(
            "A consistency loss needs two views. Set method.views=2, or method.consistency=none "
            "with no method.weights or method.loss."
        )
    return {}
