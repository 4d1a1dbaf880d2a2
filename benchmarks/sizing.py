"""Sizes the ImageNet recipes for TPU v6e slices, on paper.

XLA counts one chip's arithmetic and memory, from a step that is compiled for the CPU and never run.
Only the decoding rate is measured.

python benchmarks/sizing.py IMAGENET_PHOTOS
"""

import argparse
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

import rcjax
from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.data.dataset import Source
from rcjax.data.files import find_images
from rcjax.data.loader import Batch
from rcjax.hosts.network_host import NetworkHost
from rcjax.papers.feature_lenses import variants as lens_methods
from rcjax.papers.rccnn import networks
from rcjax.papers.rccnn.method import rccnn as rccnn_method
from rcjax.papers.rccnn.setup import consistency_weights
from rcjax.papers.rccnn.views import Views
from rcjax.training.cache import encoding_each_step
from rcjax.training.config import sections as parts
from rcjax.training.step import Method, TrainState, make_step

PEAK_FLOPS, LINK_BYTES_PER_SECOND, CHIPS_PER_HOST = 918e12, 400e9, {8: 8, 256: 4}
USED = 0.2  # The share of the peak that a step is assumed to reach.


def network(**settings: Any) -> NetworkHost:
    config = rcjax.get_config("rccnn:imagenet")
    config.update_from_flattened_dict(settings)
    return networks.untrained(config, Source(tuple(map(str, range(1000))), 3, train=None))  # type: ignore[arg-type]


def recipes() -> dict[str, tuple[NetworkHost, Method, Any]]:
    alexnet, settings = network(), rcjax.get_config("rccnn:imagenet").method
    weights = consistency_weights(settings, alexnet.network, alexnet.preprocessing)
    views = Views(alexnet.preprocessing, TRAIN_TRANSFORMS[settings.transform], mirror=True)
    host = network(**{"model.name": "resnet101", "data.crop": 224})
    lenses, encode = lens_methods.make_method(rcjax.get_config("lenses:imagenet"), host)
    assert encode
    return {
        "rccnn:imagenet": (alexnet, rccnn_method(alexnet.network, views, weights), {}),
        "lenses:imagenet": (host, encoding_each_step(lenses, encode), {"host": host.variables}),
    }


def size(config: ConfigDict, model: NetworkHost, method: Method, frozen: Any, chips: int) -> str:
    optimizer = parts.make_optimizer(config.optimizer, config.train.steps)
    variables = jax.eval_shape(method.init, jax.random.key(0))
    state = TrainState(jnp.int32(0), variables, jax.eval_shape(optimizer.init, variables["params"]))
    rows, side = config.train.batch_size // chips, model.preprocessing.size
    label = jnp.zeros(rows, jnp.int32)
    batch = Batch(jnp.zeros((rows, side, side, 3), jnp.uint8), label, label, label == 0)
    step = jax.jit(make_step(method, optimizer, seed=0), donate_argnums=0)
    lowered = step.lower(state, frozen, batch)
    flops, memory = lowered.cost_analysis()["flops"], lowered.compile().memory_analysis()  # type: ignore[index]
    gigabytes = (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 1e9  # type: ignore[union-attr]
    gradient = sum(4 * np.prod(x.shape) for x in jax.tree.leaves(variables["params"]))
    arithmetic, all_reduce = flops / (USED * PEAK_FLOPS), 2 * gradient / LINK_BYTES_PER_SECOND
    rate = rows * CHIPS_PER_HOST[chips] / (arithmetic + all_reduce)
    return (
        f"{rows} images a chip, {gigabytes:.1f} GB, arithmetic {1e3 * arithmetic:.2f} ms, "
        f"all-reduce {1e3 * all_reduce:.2f} ms, {rate:,.0f} images/s a host"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos")
    files, fit = find_images([parser.parse_args().photos]), network().preprocessing.fit
    start = time.process_time()
    for file in files:
        fit(rcjax.read_image(file))
    print(f"One core decodes {len(files) / (time.process_time() - start):.0f} images/s.")
    for name, recipe in recipes().items():
        for chips in CHIPS_PER_HOST:
            print(f"{name} on {chips} chips:", size(rcjax.get_config(name), *recipe, chips))


if __name__ == "__main__":
    main()
