"""Times whole jobs with and without each of the optimisations for a CPU.

    python benchmarks/speed/tricks.py [JOB...]

The versions of a job take turns in one process. A ratio above 1 means that the optimisation pays.
"""

# ruff: noqa: E402
from rcjax.cli import process

process.prepare()  # As the command line does, before JAX starts.

import argparse
import contextlib
import functools
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
import numpy as np
import onnx
import ours

import rcjax
from rcjax.data import batching
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts import host as hosts
from rcjax.hosts import predictor
from rcjax.hosts.host import Host
from rcjax.hosts.network_host import NetworkHost
from rcjax.models import MODELS, small_cnn
from rcjax.models.cpu_kernels import convolution, pooling, windows

Run = Callable[[], Any]

_SECONDS_PER_ROUND = 0.3
_ZOO = Path(onnx.__file__).parent / "backend/test/data/light"  # Graphs with constant weights.


def _plain_forms(module: Any) -> Any:
    return patch.object(module, "by_backend", lambda *arrays, plain, cpu: plain(*arrays))


def _xlas_groups(x: jax.Array, kernel: jax.Array, window: windows.Window) -> jax.Array:
    return windows.plain(x, kernel, window, x.shape[-1] // kernel.shape[-2])


# Each is a context in which the optimisation is off. The first shows the noise.
WITHOUT: dict[str, Any] = {
    "nothing": contextlib.nullcontext(),
    "winograd": patch.object(windows, "suits_winograd", lambda *_: False),
    "pooling": _plain_forms(pooling),
    "stem-gradient": _plain_forms(convolution),
    "margin": patch.object(windows, "direct", windows.plain),
    "pointwise": patch.object(windows, "_as_product", windows.plain),
    "depthwise": patch.object(windows, "_depthwise", _xlas_groups),
    "grouped": patch.object(windows, "_grouped", _xlas_groups),
    "merged-groups": patch.object(windows, "_MERGED_CHANNELS", 1),
    "pieces": patch.object(hosts, "piece_size", lambda batch, _: batch),
    "late-batch": patch.object(hosts, "_SMALL_MAP", 0),
    "in-flight": patch.object(batching, "IN_FLIGHT", 1),
}


@functools.cache
def own_host(name: str) -> Host:
    network = MODELS[name](num_classes=1000)
    preprocessing = Preprocessing(224, 224, (120.0,) * 3, (60.0,) * 3)
    shapes = jax.eval_shape(network.init, jax.random.key(0), preprocessing.blank_input())
    variables = jax.tree.map(lambda x: np.full(x.shape, 1e-4, x.dtype), shapes)
    return NetworkHost(network, variables, preprocessing, tuple(map(str, range(1000))))


@functools.cache
def onnx_host(name: str, groups: int = 0) -> Host:
    """A network that comes with ONNX. With `groups`, its 3x3 layers are split as a ResNeXt's."""
    model = onnx.load(_ZOO / f"light_{name}.onnx")
    shapes = {tensor.name: tensor for tensor in model.graph.initializer}
    sources = {node.output[0]: node.input[0] for node in model.graph.node}
    for node in (node for node in model.graph.node if groups and node.op_type == "Conv"):
        stored = shapes[sources[node.input[1]]]
        if (shape := onnx.numpy_helper.to_array(stored))[-1] == 3:
            stored.CopyFrom(onnx.numpy_helper.from_array(shape // [1, groups, 1, 1], stored.name))
            node.attribute.append(onnx.helper.make_attribute("group", groups))
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, file := Path(scratch, "model.onnx"))
        imported = rcjax.import_model(file, Path(scratch, "out"), size=224, mean=[0], std=[1])
    assert imported.host
    return imported.host


def predicting(host: Host, count: int = 32) -> Run:
    pictures = np.random.default_rng(0).integers(0, 256, (count, 224, 224, 3), np.uint8)
    return functools.partial(predictor.predictor_of(host).embed, pictures)


def predicting_unpadded() -> Run:
    """The small CNN without padding, which is Keras's default."""
    with patch.object(small_cnn, "conv", functools.partial(convolution.conv, padded=False)):
        (run := predicting(own_host("small")))()
    return run


JOBS: dict[str, tuple[Callable[[], Run], list[str]]] = {
    "small": (lambda: ours.rccnn("small", 64).run, ["nothing", "pooling"]),
    "resnet18": (lambda: ours.rccnn("resnet18", 8).run, ["winograd"]),
    "alexnet": (lambda: ours.rccnn("alexnet", 16).run, ["stem-gradient"]),
    "predict-resnet18": (lambda: predicting(own_host("resnet18"), 64), ["winograd", "late-batch"]),
    "predict-alexnet": (lambda: predicting(own_host("alexnet")), ["grouped"]),
    "predict-unpadded": (predicting_unpadded, ["margin"]),
    "predict-shufflenet": (
        lambda: predicting(onnx_host("shufflenet")),
        ["depthwise", "pieces", "in-flight"],
    ),
    "predict-resnext": (
        lambda: predicting(onnx_host("resnet50", groups=32)),
        ["pointwise", "merged-groups"],
    ),
}


def seconds(run: Run, calls: int) -> np.ndarray:
    """The CPU time and the wall time of one call."""
    start = time.process_time(), time.perf_counter()
    jax.block_until_ready([run() for _ in range(calls)])
    return np.subtract((time.process_time(), time.perf_counter()), start) / calls


def timer(build: Callable[[], Run], without: Any) -> Callable[[], np.ndarray]:
    """Compiles one version of a job, and returns a function that times it."""
    with without:
        seconds(run := build(), 1)
        calls = math.ceil(_SECONDS_PER_ROUND / seconds(run, 1)[0])

    def measure() -> np.ndarray:
        with without:
            return seconds(run, calls)

    return measure


def spread(ratios: np.ndarray) -> str:
    return f"{np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=JOBS, metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--without", nargs="+", choices=WITHOUT, help="default: the job's own")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print("| Job | Its CPU time, s | Without | CPU time ratio | Wall time ratio |")
    for job in arguments.jobs:
        build, names = JOBS[job]
        names = arguments.without or names
        timers = [timer(build, WITHOUT[name]) for name in ["nothing", *names]]
        rounds = np.array([[measure() for measure in timers] for _ in range(arguments.rounds)])
        usual, *others = rounds.swapaxes(0, 1)
        for name, times in zip(names, others, strict=True):
            cells = [job, f"{np.median(usual[:, 0]):.3f}", name, *map(spread, (times / usual).T)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
