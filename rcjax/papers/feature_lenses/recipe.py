"""Feature Lenses' recipe: train lenses, or a baseline, for a frozen host."""

import dataclasses
import functools
import logging
import statistics
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from rcjax.changes.change import Change
from rcjax.changes.turns import TURNS
from rcjax.core import parallel
from rcjax.core.errors import RcjaxError, choose, suggestion
from rcjax.core.model_files import CHECKPOINTS, HOST
from rcjax.core.progress import part, progress_bar
from rcjax.data.dataset import Dataset, Source
from rcjax.data.loader import Loader
from rcjax.data.streaming import SkippedImages
from rcjax.hosts import fingerprints
from rcjax.hosts.classes import match_classes
from rcjax.hosts.host import Host
from rcjax.hosts.predictor import Model, Predictor, predictor_of
from rcjax.models import MODELS
from rcjax.papers.feature_lenses import variants
from rcjax.papers.feature_lenses.changes import CHANGES
from rcjax.papers.feature_lenses.contrasts import contrast
from rcjax.papers.feature_lenses.host_record import (
    HOST_FORMAT,
    check_unchanged,
    model_digests,
    record_host,
)
from rcjax.papers.feature_lenses.scoring import score_changes
from rcjax.papers.opening import find_host, open_host
from rcjax.papers.rccnn import recipe as rccnn
from rcjax.papers.rccnn.networks import untrained
from rcjax.training.cache import feed
from rcjax.training.checkpoints import load_variables
from rcjax.training.config import sections
from rcjax.training.config.settings import get_config, update
from rcjax.training.loop import train
from rcjax.training.step import Variables
from rcjax.training.workdir import claiming

logger = logging.getLogger(__name__)

_STEPS_PER_TEST_BATCH = 4  # About what scoring it under every change costs.


def run(config: ConfigDict, folder: Path, profile: bool = False) -> dict[str, Any]:
    """Trains or resumes, and returns the content of results.json."""
    optimizer = sections.make_optimizer(config.optimizer, config.train.steps)
    source, train_set, test_set = sections.open_data(config)
    facts = sections.data_facts(source, train_set, test_set)
    host_name = config.host.model or str(folder / "host")
    if not config.host.model:
        host_config = config_of_host(config)
        parallel.check_batch_size(config.host.batch_size, "host.batch_size")
        if not source.classes:
            raise RcjaxError(
                f"{config.data.source} has no labels to train a host on. Set host.model to a "
                "trained one, such as timm/resnet18.a1_in1k."
            )
        # A mistake should show before the host has trained for minutes.
        variants.make_method(config, untrained(host_config, source))
        claiming.claim(folder, config, facts)
        run_host = functools.partial(rccnn.run, open_host=open_host)
        with part(0.4):
            claiming.complete(folder / "host", host_config, run_host)
    host = open_host(host_name)
    if not host.task.takes_labels:
        raise RcjaxError(
            f"The paper's lenses are scored by a model's classes, and {host_name} gives "
            f"{host.task.name}. Use `rcjax repair`, which takes any model."
        )
    method, encode = variants.make_method(config, host)
    baseline = "" if config.method.name == "lenses" else f"Unlike lenses, {config.method.name}"
    labels = _host_labels(source, host, config, needed_by=baseline)
    if labels:
        train_set, test_set = train_set.relabelled(labels), test_set.relabelled(labels)

    claiming.claim(folder, config, facts)
    record_host(folder, host)
    train_set = train_set.at_most(config.data.train_examples)
    logger.info(
        "Training %s for %s on %d images, on %s, in %s",
        *(config.method.name, host_name, train_set.size, parallel.describe(), folder),
    )
    skipped, frozen, plain = SkippedImages(), {"host": host.variables}, predictor_of(host)

    def loader(dataset: Dataset) -> Loader:
        return Loader(dataset, host.preprocessing, config.train.batch_size, skipped, shared=True)

    def score(variables: Variables, batches: Any, changes: dict[str, Change]) -> Any:
        model = Predictor(host.classes, host.preprocessing, method.predict, variables)
        return score_changes(model, plain, batches, changes, labelled=bool(labels))

    def monitor(variables: Variables) -> dict[str, float]:
        batches = loader(test_set.at_most(config.eval.monitor_examples)).in_order()
        means, _ = score(variables, batches, variants.training_changes(config.method))
        return {f"test_{name}": statistics.fmean(means[name].values()) for name in ("loss", "top1")}

    steps, budget = config.train.steps, 1e9 * config.method.cache_gb
    method, stream = feed(
        method, encode, frozen, loader(train_set), seed=config.seed, steps=steps, budget=budget
    )
    test_loader = loader(test_set.at_most(config.eval.examples))
    with part(steps / (steps + _STEPS_PER_TEST_BATCH * len(test_loader))):
        variables = train(
            method,
            optimizer,
            stream,
            workdir=folder,
            cadence=sections.make_cadence(config.train),
            seed=config.seed,
            frozen=frozen,
            monitor=monitor,
            skipped=skipped,
            profile=profile,
        )
    batches = progress_bar(test_loader.in_order(), "Evaluating", len(test_loader), unit="batch")
    means, examples = score(variables, batches, _test_changes(config))
    return {
        **_as_results(means, labelled=bool(labels)),
        "split": config.eval.split,
        "examples": examples,
        "skipped_images": skipped.names_in_all_processes(),
    }


def check(config: ConfigDict) -> None:
    """Refuses keys that don't go together, whatever the data and the host."""
    variants.training_changes(config.method)
    if config.method.name == "lenses":
        contrast(config.method)
    if not config.host.model:
        rccnn.check(config_of_host(config))


def check_host(config: ConfigDict, folder: Path) -> None:
    """Refuses a finished run whose host has changed since."""
    check_unchanged(folder, model_digests(config.host.model or str(folder / "host")))


def score_host(config: ConfigDict) -> dict[str, Any]:
    """Returns the host's part of results.json, under every change, without training anything."""
    source, _, test_set = sections.open_data(config)
    host = open_host(config.host.model)
    labels = _host_labels(source, host, config, needed_by="A table")
    test_set = test_set.relabelled(labels).at_most(config.eval.examples)
    loader = Loader(
        test_set, host.preprocessing, config.train.batch_size, SkippedImages(), shared=True
    )
    batches = progress_bar(loader.in_order(), "Evaluating", len(loader), unit="batch")
    plain = predictor_of(host)
    means, _ = score_changes(plain, plain, batches, CHANGES, labelled=True)
    return _as_results(means, labelled=True)


def load(config: ConfigDict, folder: Path, host_moved_to: Model | None) -> Predictor:
    """Opens the model of a workdir's newest checkpoint, on its host."""
    record = HOST_FORMAT.read(folder / HOST)
    host = find_host(folder, record, host_moved_to)
    config.method.loss = "mse"  # Any will do, and a stored one may name a file to run.
    method, _ = variants.make_method(config, host)
    shapes = jax.eval_shape(method.init, jax.random.key(0))
    variables = {**load_variables(folder / CHECKPOINTS, like=shapes), "host": host.variables}
    # Lenses aim at the host's own features. The baselines make features of their own.
    identity = fingerprints.identity_of(host, None if config.method.name == "lenses" else variables)
    preprocessing = dataclasses.replace(host.preprocessing, exif=config.data.exif)
    parts = host.classes, preprocessing, method.predict, variables
    return Predictor(*parts, host.task, host=host, identity=identity, has_lenses=True)


def config_of_host(config: ConfigDict) -> ConfigDict:
    """The config that trains a host: on the upright images, split as for the lenses."""
    host, shared = config.host, ("source", "exif", "test_fraction", "split_seed")
    choose(dict.fromkeys(n for n in MODELS if n.startswith("resnet")), host.name, "host.name")
    settings = {
        **{f"data.{key}": config.data[key] for key in shared},
        **{f"model.{key}": host[key] for key in ("name", "width", "stem_pool")},
        "seed": config.seed,
        "data.size": host.size,
        "data.mirror": host.mirror,
        "method.transform": host.transform,
        "optimizer.learning_rate": host.learning_rate,
        "train.steps": host.steps,
        "train.batch_size": host.batch_size,
        "train.eval_every": 1_000,
        "eval.split": config.eval.split,
        "eval.repeats": 1,
        "eval.monitor": "none",
    }
    host_config = get_config("rccnn:plain")
    update(host_config, settings)
    return host_config


def _host_labels(source: Source, host: Host, config: ConfigDict, needed_by: str) -> list[int]:
    """The host's label for each of the data's classes; none unless all of them match."""
    labels = match_classes(source.classes, host.classes, by_index=source.train.paths is not None)
    if labels and None not in labels:
        return [label for label in labels if label is not None]
    lack = f"{config.data.source} has no labels."
    if labels:
        name = source.classes[labels.index(None)]
        lack = f"The class {name!r} is not one of the host's.{suggestion(name, host.classes)}"
    if needed_by:
        raise RcjaxError(f"{lack} {needed_by} needs the host's labels.")
    logger.warning("%s The scores will be agreement with the host's upright answers.", lack)
    return []


def _test_changes(config: ConfigDict) -> dict[str, Change]:
    """Those that were trained for, with exact turns, and perhaps MNIST-rot."""
    names = set(variants.training_changes(config.method))
    if config.method.turns and config.eval.mnist_rot:
        names.add("mnist-rot")
    return {name: change for name, change in CHANGES.items() if name in names}


def _as_results(means: dict[str, dict[str, float]], *, labelled: bool) -> dict[str, Any]:
    """Names the means as results.json does. Without labels there is no accuracy, only agreement."""
    results: dict[str, Any] = {
        measure if labelled else measure.replace("top1", "agreement"): values
        for measure, values in means.items()
        if measure not in ("loss", "turn_top1") and (labelled or measure != "host_top5")
    }
    if by_change := means.get("turn_top1"):
        results["turn_accuracy"] = statistics.fmean(by_change[name] for name in TURNS)
        results["turn_accuracy_by_change"] = by_change
    return results
