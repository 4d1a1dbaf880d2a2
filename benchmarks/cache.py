"""Times an epoch of lens training after the first, with and without the feature cache.

python benchmarks/cache.py runs/lenses-seed0/host sample
python benchmarks/cache.py timm/resnet18.a1_in1k PHOTOS --config lenses:imagenet,small
"""

import argparse
import statistics
import time
from collections.abc import Callable

import jax
from ml_collections import ConfigDict

import rcjax
from rcjax.core import parallel
from rcjax.data.loader import Loader
from rcjax.data.sources import open_source
from rcjax.papers.feature_lenses.variants import make_method
from rcjax.papers.opening import open_host
from rcjax.training.cache import feed
from rcjax.training.config.sections import make_optimizer
from rcjax.training.step import initial_state, make_step


def epoch_timer(config: ConfigDict, examples: int, budget: float) -> Callable[[], float]:
    """Each call trains one more epoch, and returns its seconds."""
    host = open_host(config.host.model)
    dataset = open_source(config.data.source).train.at_most(examples)
    loader = Loader(dataset, host.preprocessing, config.train.batch_size)
    frozen, steps = parallel.replicate({"host": host.variables}), 100 * len(loader)
    method, stream = feed(
        *make_method(config, host), frozen, loader, seed=0, steps=steps, budget=budget
    )
    optimizer = make_optimizer(config.optimizer, steps)
    step, batches = make_step(method, optimizer, seed=0), stream(0, steps)
    state = parallel.replicate(initial_state(method, optimizer, seed=0))

    def epoch() -> float:
        nonlocal state
        start = time.perf_counter()
        for _ in range(len(loader)):
            state, _ = step(state, frozen, next(batches))
        jax.block_until_ready(state)
        return time.perf_counter() - start

    return epoch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("host")
    parser.add_argument("data")
    parser.add_argument("--config", default="lenses")
    parser.add_argument("--examples", type=int, default=1024)
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    config = rcjax.get_config(arguments.config)
    config.host.model, config.data.source = arguments.host, arguments.data

    plain, cached = (epoch_timer(config, arguments.examples, b) for b in (0, float("inf")))
    times = [(plain(), cached()) for _ in range(1 + arguments.epochs)][1:]  # The first compiles.
    ratios = [without / with_cache for without, with_cache in times]
    without, with_cache = map(statistics.median, zip(*times, strict=True))
    print(
        f"An epoch takes {without:.2f} s without the cache and {with_cache:.2f} s with it: "
        f"{statistics.median(ratios):.1f} times faster ({min(ratios):.1f} to {max(ratios):.1f})."
    )


if __name__ == "__main__":
    main()
