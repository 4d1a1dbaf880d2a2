"""Each job's programs, lowered for a GPU and a TPU without one, have nothing meant for a CPU."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rcjax
from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core import backends, parallel
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts import predictor
from rcjax.hosts.likeness import likeness
from rcjax.models import MODELS
from rcjax.papers.feature_lenses.variants import make_method
from rcjax.papers.rccnn.method import rccnn
from rcjax.papers.rccnn.views import Views
from rcjax.repairing.restoring import least_squares
from rcjax.training.cache import encoding_each_step
from rcjax.training.step import TrainState, make_step
from tests.helpers import ROOT, random_batch, scenes

pytestmark = pytest.mark.every_jax
STORED = ROOT / "tests/stored"
ACCELERATORS = {"cuda": "gpu", "tpu": "tpu"}


def lowered(traced, platform):
    return traced.lower(lowering_platforms=(platform,)).as_text(debug_info=True)


def loops(text):
    return len(re.findall(r"stablehlo\.while", text))


def assert_plain(text):
    assert backends.CPU_SCOPE not in text
    assert "optimization_barrier" not in text


def traced_step(method, batch, frozen):
    optimizer = optax.sgd(0.1)
    variables = jax.eval_shape(method.init, jax.random.key(0))
    state = TrainState(np.int32(0), variables, jax.eval_shape(optimizer.init, variables["params"]))
    return jax.jit(make_step(method, optimizer, 0, jax.devices()[:1])).trace(state, frozen, batch)


def train(name):
    options = {"small": {}, "alexnet": {"width": 6}, "resnet18": {"depths": (1, 1, 1, 1)}}
    network = MODELS[name](num_classes=3, axis_name=parallel.AXIS, **options[name])
    views = Views(Preprocessing(70, 68, (128,), (64,)), TRAIN_TRANSFORMS["RTS"])
    return traced_step(rccnn(network, views, {"logits": 1.0}), random_batch(16, 70), {})


def lenses():
    host, config = rcjax.load(STORED / "host").host, rcjax.get_config("lenses")
    config.method.k = 2
    batch = random_batch(8, host.preprocessing.size, host.preprocessing.channels)
    method = encoding_each_step(*make_method(config, host))
    return traced_step(method, batch, {"host": host.variables})


STEPS = {
    **{name: functools.partial(train, name) for name in ("small", "alexnet", "resnet18")},
    "lenses": lenses,
}
XLAS_OWN = {
    "small": ["select_and_scatter"],
    "alexnet": ["select_and_scatter", "feature_group_count = 2", "batch_group_count = 2"],
    "resnet18": ["select_and_scatter"],
    "lenses": [],
}


@pytest.mark.parametrize("job", STEPS)
def test_a_training_step(job):
    traced = STEPS[job]()
    on_cpu = lowered(traced, "cpu")
    assert backends.CPU_SCOPE in on_cpu
    assert not any(re.search(operation, on_cpu) for operation in XLAS_OWN[job])
    for platform in ACCELERATORS:
        text = lowered(traced, platform)
        assert_plain(text)
        assert not loops(text)
        assert all(re.search(operation, text) for operation in XLAS_OWN[job])


class Caught(Exception):
    pass


def program_of(job, backend, monkeypatch):
    """What a job hands to the one batching loop, traced, and the size of its batch."""

    def catch(function, constants, examples, size):
        _, example = next(iter(examples))
        batch = jax.tree.map(lambda x: np.stack([x] * size), example)
        raise Caught(function.trace(*constants, batch, np.ones(size, bool)), size)

    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(predictor, "in_batches", catch)
    with pytest.raises(Caught) as caught:
        job()
    return caught.value.args


def load(name):
    return rcjax.load(STORED / name)


PICTURES = scenes(2)
JOBS = {
    "predict": lambda: load("import-resnet-1").embed(PICTURES),
    "lenses": lambda: load("lenses-1").embed(PICTURES),
    "audit": lambda: rcjax.measures.flip_rate(load("import-resnet-1"), PICTURES, ["RTS"]),
    "repaired": lambda: load("repair-3").embed(PICTURES),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_model_in_use(job, monkeypatch):
    traced, cpu_size = program_of(JOBS[job], "cpu", monkeypatch)
    assert backends.CPU_SCOPE in lowered(traced, "cpu")
    for platform, backend in ACCELERATORS.items():
        traced, size = program_of(JOBS[job], backend, monkeypatch)
        text = lowered(traced, platform)
        assert_plain(text)
        assert size >= 8 * cpu_size
        assert job == "repaired" or not loops(text)  # A repair's loops skip needless work.


def test_no_other_module_chooses_by_backend():
    sources = {
        path.relative_to(ROOT / "rcjax").as_posix(): path.read_text()
        for path in (ROOT / "rcjax").rglob("*.py")
    }

    def users(pattern):
        return {name for name, text in sources.items() if re.search(pattern, text)}

    assert users(r"default_backend|platform_dependent|xla_cpu") == {"core/backends.py"}
    # The trainer's wait leaves one step queued, on any device, so that it can stop promptly.
    assert users("block_until_ready") == {"training/loop.py"}
    assert all("cpu_kernels" in name for name in users(r"custom_vjp\(|optimization_barrier\("))


ROWS, IMAGES = np.ones((8, 4), np.float32), np.ones((2, 6, 6, 1), np.float32)
EXACT = {
    "ridge statistics": lambda: least_squares.moments(jnp.asarray(ROWS), jnp.asarray(ROWS)),
    "nearest neighbours": lambda: likeness(ROWS, ROWS),
    "warp coordinates": lambda: rcjax.warp(
        IMAGES, rcjax.Affine.rotation(0.3) @ rcjax.Affine.translation(1, 2)
    ),
    "resizing": lambda: rcjax.core.geometry.resize(IMAGES, 4),
}


@pytest.mark.parametrize("platform", ACCELERATORS)
@pytest.mark.parametrize("name", EXACT)
def test_what_must_be_exact_keeps_full_precision(name, platform):
    text = lowered(jax.jit(EXACT[name]).trace(), platform)
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
