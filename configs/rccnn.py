"""RC-CNN: train on two transformed views of each image, with consistency losses between them.

    python -m rcjax.main --config=configs/rccnn.py                  # digits, no download
    python -m rcjax.main --config=configs/rccnn.py:imagenet,conv,R --config.data.source=DIR
    python -m rcjax.main --config=configs/rccnn.py:finetune --config.model.pretrained=MODEL ...

docs/configuration.md explains each key, and docs/results.md has the figures to expect.
"""

from ml_collections import ConfigDict, FieldReference
from ml_collections.config_dict import placeholder

import rcjax

DATA = {
    "sample": {},
    "mnist": {
        "data.source": "tfds:mnist",
        "train.steps": 5_000,
        "train.checkpoint_every": 1_000,
        "train.eval_every": 500,
        "eval.repeats": 1,
    },
    "cifar10": {
        "data.source": "tfds:cifar10",
        "data.size": 32,
        "data.mean": (125.3, 123.0, 113.9),
        "data.std": (63.0, 62.1, 66.7),
        "data.mirror": True,
        "model.width": 32,
        "method.strength": 0.06,
        "optimizer.learning_rate": 2e-3,
        "train.steps": 2_000,
        "eval.repeats": 1,
    },
    # The paper's recipe. The batch size, mean subtraction and mirroring are Caffe's.
    "imagenet": {
        "data.source": "tfds:imagenet2012",
        "data.size": 256,
        "data.crop": 227,
        "data.mean": (123.0, 117.0, 104.0),
        "data.std": (1.0, 1.0, 1.0),
        "data.mirror": True,
        "model.name": "alexnet",
        "method.strength": 0.06,  # Puts every weight in the paper's ranges.
        "optimizer.name": "sgd",
        "optimizer.learning_rate": 0.01,
        "optimizer.schedule": "step",
        "optimizer.weight_decay": 5e-4,
        "optimizer.bias_rate": 2.0,
        "optimizer.clip_norm": 35.0,
        "train.steps": 450_000,
        "train.batch_size": 256,
        "train.checkpoint_every": 5_000,
        "train.eval_every": 5_000,
        "eval.repeats": 1,
        "eval.monitor_examples": 10_000,
    },
}

# Suits a few hundred photos on a CPU. The model to start from must be named.
FINETUNE = {
    "model.pretrained": "",
    "model.freeze": "auto",
    "model.name": "small",
    "model.width": None,
    "data.size": None,
    "data.crop": None,
    "data.mean": (0.0, 0.0, 0.0),
    "data.std": (255.0, 255.0, 255.0),
    "data.mirror": True,
    "method.consistency": "fc",
    "method.strength": 6.0,
    "optimizer.name": "adam",
    "optimizer.learning_rate": 0.03,
    "optimizer.pretrained_rate": 0.33,
    "optimizer.schedule": "cosine",
    "optimizer.warmup": 0.1,
    "train.steps": 300,
    "train.batch_size": 16,
    "train.log_every": 10,
    "train.eval_every": 100,
    "train.checkpoint_every": 100,
    "eval.repeats": 1,
    "eval.monitor_examples": 96,
}

TRANSFORM = {
    name: {"method.transform": name, "eval.monitor": name} for name in ("RTS", "R", "T", "S")
}

ONE_VIEW = {"method.views": 1, "method.consistency": "none"}

METHOD: dict[str, dict] = {
    "plain": {**ONE_VIEW, "method.transform": "none"},
    "augment": ONE_VIEW,
    **{name: {**ONE_VIEW, "model.baseline": name} for name in ("si", "st", "ti")},
    "cls": {"method.consistency": "none"},
    "conv": {"method.consistency": "conv"},
    "fc": {"method.consistency": "fc"},
    "conv+fc": {"method.consistency": "conv+fc"},
    "shrink": {"method.loss": "shrink"},
}

SHORT = {"train.steps": 1_500, "train.eval_every": 500, "train.checkpoint_every": 500}

SMALL: dict[str, dict] = {
    "sample": {},
    "mnist": {**SHORT, "method.strength": 0.6, "model.localiser_gain": 1.0},
    "cifar10": {**SHORT, "model.width": 16},
    # Far too short to learn ImageNet: it is for trying a pipeline.
    "imagenet": {
        **SHORT,
        "data.size": 76,
        "data.crop": 67,
        "model.width": 24,
        "train.batch_size": 32,
        "eval.monitor_examples": 1_000,
    },
}


def get_config(variants: str = "") -> ConfigDict:
    # A stored config that lacks a key takes the value here, so a new key's value must keep
    # the old behaviour.
    config = ConfigDict(type_safe=False)  # rcjax checks the types, and takes paths and NumPy's.
    config.experiment = "rccnn"
    config.seed = 0
    config.data = {
        "source": "sample",
        "size": FieldReference(28, int),
        "crop": placeholder(int),
        "mean": (0.0, 0.0, 0.0),
        "std": (255.0, 255.0, 255.0),
        "mirror": False,
        "exif": True,
        "labels": True,
        "test_fraction": 0.2,
        "split_seed": 0,
    }
    config.model = {
        "pretrained": placeholder(str),
        "freeze": "none",
        "freeze_statistics": placeholder(bool),
        "name": "small",
        "width": placeholder(int),
        "stem_pool": True,
        "dtype": "float32",
        "baseline": "none",
        "localiser_gain": 0.1,
    }
    config.method = {
        "views": 2,
        "transform": "RTS",
        "consistency": "conv+fc",
        "loss": "consistency",
        "strength": 0.2,
        "weights": {},
    }
    config.optimizer = {
        "name": "adam",
        "learning_rate": 3e-3,
        "schedule": "cosine",
        "warmup": 0.0,
        "pretrained_rate": 1.0,
        "decay_every": 100_000,
        "decay_factor": 0.1,
        "momentum": 0.9,
        "weight_decay": 0.0,
        "bias_rate": 1.0,
        "clip_norm": placeholder(float),
    }
    config.train = {
        "steps": 1_500,
        "batch_size": 64,
        "log_every": 50,
        "eval_every": 250,
        "checkpoint_every": 500,
    }
    config.eval = {
        "split": "test",
        "distortions": "",
        "repeats": 5,
        "monitor": "RTS",
        "monitor_examples": 1_000,
    }

    data = next((name for name in DATA if name in map(str.strip, variants.split(","))), "sample")
    return rcjax.with_variants(
        config,
        variants,
        data=DATA,
        size={"small": SMALL[data]},
        start={"finetune": FINETUNE},
        transform=TRANSFORM,
        method=METHOD,
    )
