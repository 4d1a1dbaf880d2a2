"""Makes a host into the network to train: with a new head, another size, and frozen layers."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError, choose
from rcjax.core.sizes import Size
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.graph_host import GraphHost
from rcjax.hosts.host import Host
from rcjax.hosts.network_host import NetworkHost
from rcjax.models.graph.network import Blueprint, GraphNetwork
from rcjax.models.network import Network
from rcjax.models.vit import ViT
from rcjax.papers.rccnn.finetuning.baselines import with_baseline
from rcjax.training.config.settings import flatten, get_config
from rcjax.training.step import Variables

_FROZEN_SHARE = 0.8  # Of a host's stages, under "auto". Stored runs depend on it, so it stays.
_KEYS_SET_BY_HOST = "data.crop data.mean data.std model.name model.width model.stem_pool"


class AdaptedHost(NamedTuple):
    """A host, ready to be trained further.

    Attributes:
      trained: the shapes of the variables that training changes, which a checkpoint holds.
      kept: the host's values of all the variables that the network shares with it.
    """

    network: Network
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    trained: Variables
    kept: Variables
    keeps_head: bool


def check_keys(config: ConfigDict) -> None:
    """Refuses settings that would have no effect."""
    given, usual = flatten(config), flatten(get_config("rccnn"))
    for key in (key for key in _KEYS_SET_BY_HOST.split() if given[key] != usual[key]):
        raise RcjaxError(f"With model.pretrained, the model decides {key}. Leave that key out.")


def adapt(config: ConfigDict, host: Host, classes: tuple[str, ...]) -> AdaptedHost:
    """Gives the host a new head for `classes`. If there are none, it keeps its own."""
    name, model = config.model.pretrained, config.model
    if not classes and not host.task.takes_labels:
        raise RcjaxError(
            f"{config.data.source} has no labels, and {name} has no classes whose answers could "
            "stand in for them. Give labelled photos, or use `rcjax repair`, which needs neither."
        )
    preprocessing = _resized(host.preprocessing, config.data.size, config.data.exif)
    if model.baseline != "none" and not preprocessing.input_size.is_square:
        raise RcjaxError(f"The baseline {model.baseline} needs a model with a square input.")
    network = _network(host, model, len(classes))
    every = _shapes(network, preprocessing, name)
    own = flatten_dict(host.variables)
    kept = {p: own[p] for p in every if p in own and not (classes and p[1] == "logits")}
    if any(np.shape(kept[path]) != every[path].shape for path in kept):
        size = host.preprocessing.input_size
        raise RcjaxError(f"The weights of {name} fit only {size} px. Leave data.size out.")

    last = network.last_frozen
    frozen = set(_shapes(network, preprocessing, name, until=last)) if last else set()
    if network.keeps_statistics:
        frozen |= {path for path in every if path[0] == "batch_stats"}
    if isinstance(network, GraphNetwork):
        frozen |= {("params", weight) for weight in network.blueprint.fixed_weights()}
    trained = {path: x for path, x in every.items() if path not in frozen or path not in kept}
    return AdaptedHost(
        network,
        preprocessing,
        classes or host.classes,
        unflatten_dict(trained),
        unflatten_dict(kept),
        keeps_head=not classes,
    )


def _resized(steps: Preprocessing, side: int | None, exif: bool) -> Preprocessing:
    """Gives the same part of each picture, with `side` pixels on the input's shorter side."""
    ratio = side / min(steps.input_size) if side else 1
    size, crop = (
        Size(round(ratio * height), round(ratio * width))
        for height, width in (steps.fitted_size, steps.input_size)
    )
    short_side = steps.short_side and max(1, round(ratio * steps.short_side))
    return dataclasses.replace(steps, size=size, crop=crop, short_side=short_side, exif=exif)


def _network(host: Host, model: ConfigDict, new_classes: int) -> Network:
    network: Network
    if isinstance(host, GraphHost):
        shapes = jax.tree.map(np.shape, host.variables["params"])
        network = GraphNetwork(0, blueprint=Blueprint(host.graph, shapes))
    else:
        assert isinstance(host, NetworkHost), "No other kind of host has a name."
        network = host.network
    if model.dtype != "float32" and isinstance(network, GraphNetwork | ViT):
        raise RcjaxError(f"{model.pretrained} can be trained only with model.dtype=float32.")
    if new_classes:
        network = network.clone(num_classes=new_classes)
        network = network.clone(keeps_head=False) if isinstance(network, GraphNetwork) else network
    # A head that stays was trained on the old statistics, and changed views would shift them.
    keeps = not new_classes if model.freeze_statistics is None else model.freeze_statistics
    return with_baseline(network, model).clone(
        dtype=getattr(jnp, model.dtype),
        axis_name=parallel.AXIS,
        last_frozen=_last_frozen(host, model.freeze),
        keeps_statistics=keeps,
    )


def _last_frozen(host: Host, wanted: str) -> str | None:
    stages = [tap.name for tap in host.taps]
    count = min(int(_FROZEN_SHARE * len(stages)), len(stages) - 1)
    names = {"none": None, "auto": stages[count - 1] if count > 0 else None}
    return choose(names | {name: name for name in stages}, wanted, "model.freeze")


def _shapes(
    network: Network, preprocessing: Preprocessing, name: str, until: str | None = None
) -> dict[tuple[str, ...], Any]:
    """The shapes of the variables up to a layer, by their paths. `name` is for messages."""

    def init() -> Any:
        return network.init(jax.random.key(0), preprocessing.blank_input(), until=until)

    if min(preprocessing.input_size) < network.min_input_size:
        raise RcjaxError(f"{name} needs data.size to be {network.min_input_size} or more.")
    try:
        return flatten_dict(jax.eval_shape(init))
    except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
        if not isinstance(network, GraphNetwork):
            raise
        raise RcjaxError(
            f"{name} was imported for one size of input, so it can't take "
            "another data.size. To change its size, import it again with `rcjax import --size`."
        ) from error
