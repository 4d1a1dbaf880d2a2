"""Builds the data and the optimiser from the config sections that every experiment has."""

from typing import Any

import optax
from ml_collections import ConfigDict

from rcjax.core.environment import wants_exact_pixels
from rcjax.data.dataset import Dataset, Source
from rcjax.data.fingerprint import source_fingerprint
from rcjax.data.sources import open_source, train_and_held_out
from rcjax.training import optimizers
from rcjax.training.loop import Cadence


def open_data(config: ConfigDict) -> tuple[Source, Dataset, Dataset]:
    """The source, its training examples, and the examples to score on."""
    data, validation = config.data, config.eval.split == "validation"
    source = open_source(data.source, exif=data.exif, labels=data.get("labels", True))
    source = source if data.get("labels", True) else source._replace(classes=())
    return source, *train_and_held_out(
        source, validation=validation, fraction=data.test_fraction, seed=data.split_seed
    )


def data_facts(source: Source, train: Dataset, held_out: Dataset) -> dict[str, Any]:
    """The content of a workdir's data.json."""
    return {
        "classes": list(source.classes),
        "channels": source.channels,
        "train": train.size,
        "held_out": held_out.size,
        "exact_pixels": wants_exact_pixels(),
        "fingerprint": source_fingerprint(source),
    }


def make_cadence(train: ConfigDict) -> Cadence:
    return Cadence(train.steps, train.log_every, train.eval_every, train.checkpoint_every)


def make_optimizer(
    settings: ConfigDict, steps: int, *rescaling: optax.GradientTransformation
) -> optax.GradientTransformation:
    """The optimiser of a run of `steps`. Any `rescaling` transforms its updates."""
    rate, decay = settings.learning_rate, settings.weight_decay
    every = min(settings.decay_every, 2**31 - 1)  # JAX counts in int32, and "never" may be larger.
    schedules = {
        "cosine": optax.cosine_decay_schedule(rate, steps),
        "step": optax.exponential_decay(rate, every, settings.decay_factor, staircase=True),
        "constant": optax.constant_schedule(rate),
    }
    schedule = schedules[settings.schedule]
    if share := settings.get("warmup"):
        schedule = optimizers.warmed_up(schedule, share * steps)
    rules = {
        "adam": optimizers.adam(schedule, weight_decay=decay),
        "ranger": optimizers.ranger(schedule, *rescaling, weight_decay=decay),
        "sgd": optimizers.caffe_sgd(
            schedule, momentum=settings.momentum, weight_decay=decay, bias_rate=settings.bias_rate
        ),
    }
    rule = rules[settings.name]
    if rescaling and settings.name != "ranger":
        rule = optax.chain(rule, *rescaling)
    if settings.clip_norm is None:
        return rule
    return optax.chain(optax.clip_by_global_norm(settings.clip_norm), rule)
