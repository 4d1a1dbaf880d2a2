import gc
import os
import tempfile
from importlib import metadata
from pathlib import Path

# Before JAX is imported. Tests compile far more than they compute, so they compile lightly.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_parallel_codegen_split_count=1 " + (
    "--xla_cpu_use_fusion_emitters=false"  # Each release aborts on a flag that it doesn't know.
    if metadata.version("jaxlib").startswith("0.10.")
    else "--xla_cpu_opt_preset=FAST_COMPILE"
)
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # Workers and subprocesses share this run's.
    _cache = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
gc.set_threshold(50_000)  # Tracing makes many objects, and the default collects them too often.

import jax
import numpy as np
import pytest

import rcjax
from rcjax.evaluation import timing
from rcjax.repairing import checking
from rcjax.repairing.orienting import dinov2, efforts, shipped
from rcjax.repairing.orienting.guide import GuideHead
from rcjax.repairing.parts import Bound
from tests.helpers import scenes, tiny_config, write_classes
from tests.torch_in_numpy import MEAN, STD, TorchViT, save

timing._LEAST_SECONDS = 0  # No test needs a true time.
checking.compare_times = lambda *_: None  # Nor does a repair's table need any.


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Models that are imported on demand stay out of the user's cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def without_pytorch(monkeypatch):
    """As after a plain install, even where the extra is installed."""
    monkeypatch.setattr("rcjax.hosts.importers.pytorch._PACKAGES", ["no_such_package"])


@pytest.fixture
def small_dinov2(tmp_path_factory, monkeypatch):
    """A stand-in with two blocks and random weights, on 16 px, so that nothing is downloaded.

    The shipped heads are replaced by untrained ones that fit it.
    """
    config = {"model_type": "dinov2", "num_attention_heads": 2, "layer_norm_eps": 1e-6}
    processor = {"size": 16, "crop_size": 16, "image_mean": MEAN, "image_std": STD}
    state = TorchViT(dino=True).transformers_state
    folder = save(tmp_path_factory.mktemp("dinov2"), state, config, processor)
    monkeypatch.setattr(dinov2, "NAME", str(folder))
    for name in ("normal", "best"):
        small = tuple(effort._replace(side=16) for effort in efforts.EFFORTS[name])
        monkeypatch.setitem(efforts.EFFORTS, name, small)

    def head(bins):
        encoder = dinov2.dinov2_encoder(16, 1, any_angle=bins > 4)
        cells = jax.jit(type(encoder).__call__)(encoder, None, np.float32(scenes(16)))
        return Bound.init(GuideHead(cells.shape[2], 128, bins), 0, cells)

    guides = shipped.load(shipped.FILE)._replace(adapters={}, quarters=head(4), angles=head(72))
    monkeypatch.setattr(shipped, "load", lambda _: guides)
    return Path(folder)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of three classes that differ in colour."""
    return write_classes(tmp_path_factory.mktemp("photos"), {"blue": 12, "green": 12, "red": 12})


@pytest.fixture(scope="session")
def trained(photos, tmp_path_factory):
    """The workdir of a finished run on `photos`."""
    workdir = tmp_path_factory.mktemp("trained")
    rcjax.train_and_evaluate(tiny_config(photos), workdir)
    return workdir
