"""Turns a config into what the trainer takes, from scratch or from a host."""

from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

import optax
from ml_collections import ConfigDict

from rcjax.changes.change import Change, one_of
from rcjax.changes.names import parse_changes
from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core.errors import RcjaxError, choose
from rcjax.data.dataset import Dataset, Source
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Host
from rcjax.models.network import Network
from rcjax.papers.rccnn import networks
from rcjax.papers.rccnn.finetuning import method as finetuning
from rcjax.papers.rccnn.finetuning import scales
from rcjax.papers.rccnn.finetuning.adapting import adapt
from rcjax.papers.rccnn.finetuning.teacher import with_teacher
from rcjax.papers.rccnn.method import feature_sizes, rccnn
from rcjax.papers.rccnn.pair_losses import PAIR_LOSSES
from rcjax.papers.rccnn.views import Views
from rcjax.training.config.user_code import choose_function
from rcjax.training.step import Method, Variables

_CALIBRATION_PHOTOS = 16


class TrainingSetup(NamedTuple):
    """What a run gives the trainer, and what it needs to score the result.

    Attributes:
      description: names the model in the log.
      teacher: the host, if its answers stand in for labels. Pictures are then read at its size.
      frozen: the variables that the method reads and never changes.
      initial: values to start from, in place of random ones.
      rescaling: transformations that scale the optimiser's steps.
    """

    description: str
    method: Method
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    frozen: Variables
    teacher: Host | None = None
    initial: Variables | None = None
    rescaling: tuple[optax.GradientTransformation, ...] = ()


def from_scratch(config: ConfigDict, source: Source) -> TrainingSetup:
    network, preprocessing = networks.for_source(config, source)
    method = make_method(config, network, preprocessing)
    return TrainingSetup(config.model.name, method, preprocessing, source.classes, frozen={})


def from_host(config: ConfigDict, source: Source, train_set: Dataset, host: Host) -> TrainingSetup:
    if source.classes:
        networks.check_classes(config, source)
    adapted = adapt(config, host, source.classes)

    network, sample = adapted.network, train_set.at_most(_CALIBRATION_PHOTOS)
    loader = Loader(sample, host.preprocessing, _CALIBRATION_PHOTOS)
    with closing(loader.in_order_as_trained()) as batches:
        squares = scales.mean_squares(host, next(batches), network.conv_layers + network.fc_layers)
    head_input, rate = network.fc_layers[-2], config.optimizer.pretrained_rate
    method = make_method(
        config, network, adapted.preprocessing, scales.loss_scales(adapted, squares)
    )
    method = finetuning.fine_tuning(method, adapted)
    frozen = network.last_frozen
    return TrainingSetup(
        config.model.pretrained + (f", frozen up to {frozen}," if frozen else ""),
        method if source.classes else with_teacher(method, host, adapted.preprocessing.fitted_size),
        adapted.preprocessing,
        adapted.classes,
        teacher=None if source.classes else host,
        frozen={finetuning.HOST: host.variables},
        initial=finetuning.starting_values(adapted),
        rescaling=(scales.rescaled_steps(adapted, rate, squares[head_input]),),
    )


def make_method(
    config: ConfigDict,
    network: Network,
    preprocessing: Preprocessing,
    loss_scales: Mapping[str, float] = {},
) -> Method:
    transform = training_transform(config.method.transform)
    views = Views(preprocessing, transform, config.method.views, config.data.mirror)
    weights = consistency_weights(config.method, network, preprocessing, loss_scales)
    pair_loss = choose_function(PAIR_LOSSES, config.method.loss, "method.loss")
    return rccnn(network, views, weights, pair_loss)


def training_transform(text: str) -> Change:
    """Parses `method.transform`. If no choice can leave a picture clean, "none" is added."""
    changes = list(parse_changes(text, TRAIN_TRANSFORMS).values())
    if not any(change.can_be_slight for change in changes):
        changes.append(TRAIN_TRANSFORMS["none"])
    return one_of(changes)


def consistency_weights(
    method: ConfigDict,
    network: Network,
    preprocessing: Preprocessing,
    loss_scales: Mapping[str, float] = {},
) -> dict[str, float]:
    """Eq. 10's weights: `strength` over each chosen layer's size, unless given one by one.

    They are also multiplied by the layer's entry in `loss_scales`, if it has one.
    """
    conv, fc = network.conv_layers, network.fc_layers
    groups = {"conv+fc": conv + fc, "conv": conv, "fc": fc, "none": ()}
    chosen = groups[method.consistency]
    sizes = feature_sizes(network, preprocessing)
    weights = dict.fromkeys(conv + fc, 0.0)
    weights |= {x: method.strength * loss_scales.get(x, 1) / sizes[x] for x in chosen}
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
