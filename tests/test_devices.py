"""Each job gives the same answers on the tests' eight devices as on one."""

import contextlib
import gc
import weakref

import jax
import numpy as np
import onnxruntime
import pytest

import rcjax
from rcjax.core import onnx_runtime, parallel
from rcjax.data.batching import over_rows
from rcjax.repairing.restoring import stack_fitting
from tests.helpers import BUDGET, assert_trees_equal, scenes, sketch_model
from tests.onnx_forms import bring, classifier

PHOTOS = scenes(150)


@pytest.fixture
def one_device(monkeypatch):
    @contextlib.contextmanager
    def restricted():
        with monkeypatch.context() as patch:
            patch.setattr(parallel, "local_device_count", lambda: 1)
            patch.delattr(parallel, "on_each_device")
            yield

    return restricted


@pytest.mark.every_jax
@pytest.mark.parametrize(("count", "devices"), [(1, 1), (4, 1), (5, 2), (70, 8)])
def test_each_device_gets_whole_batches(count, devices):
    @jax.jit
    def device_of(x, _):
        is_spread = parallel.AXIS in jax.sharding.get_abstract_mesh().axis_names
        return x + (jax.lax.axis_index(parallel.AXIS) if is_spread else 0)

    found = over_rows(device_of, [], np.zeros(count, np.int32), 4)
    assert found.tolist() == [row // 4 % devices for row in range(count)]


def test_a_single_photo_is_not_padded():
    batches = []

    def brightness(pixels):
        batches.append(len(pixels))
        return pixels.mean(axis=(1, 2))

    model = rcjax.from_function(brightness, size=8, classes=list("rgb"))
    batches.clear()
    model.predict(PHOTOS[0])
    assert batches == [1]


@pytest.mark.every_jax
@pytest.mark.parametrize("kind", ["flax", "onnx"])
def test_predict_embed_and_audit(kind, one_device, tmp_path):
    model = sketch_model() if kind == "flax" else bring(classifier(), tmp_path)

    def answers():
        (audited,) = rcjax.audit(model, PHOTOS[:40], against="RTS,noise")["models"]
        return model.predict(PHOTOS), model.embed(PHOTOS), audited["agreement"]

    with one_device():
        alone = answers()
    assert_trees_equal(answers(), alone)


@pytest.mark.slow
def test_repair(one_device, monkeypatch):
    monkeypatch.setattr(stack_fitting, "_WORTHWHILE", np.inf)  # Keeps the lenses on the maps.

    def fitted():
        model = rcjax.repair(
            sketch_model(), PHOTOS, "quarter-turns,dark", effort="fast", budget=BUDGET
        )
        assert "dark" in model.changes and model.variables["restorer"].stacks[0].lenses
        changed = [np.rot90(photo // (1 + 3 * (n % 3 > 0)), n) for n, photo in enumerate(PHOTOS)]
        return jax.tree.leaves(model.variables), model.predict(changed), model.angles(changed)

    with one_device():
        alone = fitted()
    assert_trees_equal(fitted(), alone)


def test_a_program_for_all_devices_goes_with_its_model():
    function = jax.jit(lambda x, _: x)
    over_rows(function, [], np.zeros(40), 4)
    spread = weakref.ref(parallel.on_each_device(function, 0))
    del function
    gc.collect()
    assert spread() is None


@pytest.mark.parametrize(
    ("gpu", "is_built_for_cuda", "expected"),
    [(3, True, [3]), (0, True, [0]), (3, False, []), (None, True, [])],
)
def test_onnx_runtime_is_offered_jaxs_gpu_if_it_has_a_provider_for_it(
    gpu, is_built_for_cuda, expected, monkeypatch, tmp_path
):
    model, offered, session = bring(classifier(), tmp_path), [], onnxruntime.InferenceSession

    def on_the_cpu(source, options, providers, **others):
        offered.extend(settings["device_id"] for _, settings in providers[:-1])
        return session(source, options, providers[-1:], **others)

    providers = ["CUDAExecutionProvider"] * is_built_for_cuda + ["CPUExecutionProvider"]
    monkeypatch.setattr(onnx_runtime, "gpu_number", lambda: gpu)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", on_the_cpu)
    rcjax.load(model.host.name).predict(PHOTOS)
    assert offered == expected
