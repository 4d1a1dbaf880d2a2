"""Feature Lenses: small modules, trained without labels, that repair a frozen ResNet's features.

    python -m rcjax.main --config=configs/lenses.py                  # digits, no download
    python -m rcjax.main --config=configs/lenses.py:mnist,small --config.data.source=mnist.npz

docs/configuration.md explains each key, and docs/results.md has the figures to expect.
"""

from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

import rcjax


def epochs(count: float, examples: int, batch_size: int, halve_every: float = 1) -> dict[str, Any]:
    """The keys for `count` epochs, with the rate halved every `halve_every` of them."""
    steps = examples / batch_size
    return {
        "train.batch_size": batch_size,
        "train.steps": round(count * steps),
        "optimizer.decay_every": round(halve_every * steps),
    }


PAPER = {
    "optimizer.learning_rate": 0.01,
    "optimizer.schedule": "step",
    "optimizer.weight_decay": 0.1,
    "method.upright_prior": 0.25,
    "host.width": 64,
    "host.batch_size": 128,
    "train.checkpoint_every": 1_000,
    "train.eval_every": 1_000,
}

DATA: dict[str, dict[str, Any]] = {
    "sample": {},
    "mnist": {
        **PAPER,
        **epochs(6, 60_000, 128),
        "data.source": "tfds:mnist",
        "host.size": 56,
        "host.steps": 3_000,
        "method.any_angle": True,
    },
    "cifar10": {
        **PAPER,
        **epochs(6, 50_000, 128),
        "data.source": "tfds:cifar10",
        "host.size": 64,
        "host.steps": 20_000,
        "host.transform": "T",
        "host.mirror": True,
        "eval.mnist_rot": False,
    },
    "imagenet": {
        **PAPER,
        **epochs(2, 1_281_167, 256, halve_every=1 / 4),
        "data.source": "tfds:imagenet2012",
        "host.model": "timm/resnet101.tv_in1k",  # torchvision's weights, which the paper used.
        "host.transform": "T",
        "host.mirror": True,
        "eval.mnist_rot": False,
        "method.scales": True,
        "method.k": 6,
        "optimizer.name": "sgd",
        "optimizer.weight_decay": 1e-4,
    },
}

# In so few steps the paper's rate has all but decayed before RAdam has warmed up.
SHORT = {
    **epochs(6, 16_000, 64),
    "data.train_examples": 16_000,
    "host.width": 32,
    "host.size": 33,
    "host.batch_size": 64,
    "optimizer.learning_rate": 0.05,
    "optimizer.schedule": "cosine",
    "optimizer.weight_decay": 0.01,
    "train.checkpoint_every": 500,
    "eval.examples": 4_000,
}

SMALL: dict[str, dict[str, Any]] = {
    "sample": {},
    "mnist": {**SHORT, "host.steps": 400},
    "cifar10": {**SHORT, "host.steps": 1_200, "host.transform": "none"},
    "imagenet": {
        **epochs(2, 800, 16, halve_every=1 / 4),
        "data.train_examples": 800,
        "host.model": "timm/resnet18.a1_in1k",
        "train.log_every": 10,
        "eval.examples": 200,
        "eval.monitor_examples": 32,
    },
}

LOSS = {name: {"method.loss": name} for name in ("tac", "mse", "mae", "mse+tac", "mae+tac")}
CHANGES = {"scales": {"method.scales": True}}
METHOD = {name: {"method.name": name} for name in ("lenses", "xlayer", "dataaug", "orn", "rp_rf")}

# ORN and RP_RF_1 have no BatchNorm, and can't take the rates that suit the rest.
UNNORMALISED = {
    "optimizer.name": "adam",
    "optimizer.learning_rate": 1e-3,
    "optimizer.schedule": "cosine",
}

# The paper trains its baselines for longer on ImageNet.
IMAGENET_METHOD = {
    **METHOD,
    "xlayer": {**METHOD["xlayer"], **epochs(4, 1_281_167, 256, halve_every=1 / 4)},
    "dataaug": {
        **METHOD["dataaug"],
        **epochs(90, 1_281_167, 256, halve_every=30),
        "optimizer.learning_rate": 0.1,
        "optimizer.decay_factor": 0.1,
    },
}


def get_config(variants: str = "") -> ConfigDict:
    # A stored config that lacks a key takes the value here, so a new key's value must keep
    # the old behaviour.
    config = ConfigDict(type_safe=False)  # rcjax checks the types, and takes paths and NumPy's.
    config.experiment = "lenses"
    config.seed = 0
    config.data = {
        "source": "sample",
        "exif": True,
        "test_fraction": 0.2,
        "split_seed": 0,
        "train_examples": placeholder(int),
    }
    config.host = {
        "model": "",
        "name": "resnet18",
        "width": 16,
        "size": 33,
        "stem_pool": False,
        "transform": "none",
        "mirror": False,
        "steps": 400,
        "batch_size": 64,
        "learning_rate": 3e-3,
    }
    config.method = {
        "name": "lenses",
        "turns": True,
        "any_angle": False,
        "scales": False,
        "groups": 5,
        "start": "random",
        "loss": "tac",
        "k": 3,
        "overshoot": 0.2,
        "turn_gain": 1.0,
        "upright_prior": 0.7,
        "cache_gb": 2.0,
    }
    config.optimizer = {
        "name": "ranger",
        "learning_rate": 0.1,
        "schedule": "cosine",
        "decay_every": 100,
        "decay_factor": 0.5,
        "momentum": 0.9,
        "weight_decay": 0.01,
        "bias_rate": 1.0,
        "clip_norm": placeholder(float),
    }
    config.train = {
        "steps": 600,
        "batch_size": 64,
        "log_every": 50,
        "eval_every": 300,
        "checkpoint_every": 300,
    }
    config.eval = {
        "split": "test",
        "examples": placeholder(int),
        "monitor_examples": 256,
        "mnist_rot": True,
    }

    data = next((name for name in DATA if name in map(str.strip, variants.split(","))), "sample")
    rcjax.with_variants(
        config,
        variants,
        data=DATA,
        method=IMAGENET_METHOD if data == "imagenet" else METHOD,
        loss=LOSS,
        changes=CHANGES,
        size={"small": SMALL[data]},
    )
    if config.method.name in ("orn", "rp_rf"):
        config.update_from_flattened_dict(UNNORMALISED)
    return config
