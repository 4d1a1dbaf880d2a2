import jax
import numpy as np
import optax
import pytest

from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core import parallel
from rcjax.data.preprocessing import Preprocessing
from rcjax.models import MODELS
from rcjax.papers.rccnn.method import rccnn
from rcjax.papers.rccnn.views import Views
from rcjax.training.step import initial_state, make_step
from tests.helpers import assert_trees_close, random_batch

# Changes no weight, and keeps the gradients as its state.
RECORD_GRADIENTS = optax.chain(optax.trace(0.0), optax.set_to_zero())


def make_method(name, side, kept, **options):
    """RC-CNN on only the layers that are `kept`, as each one takes time to compile."""

    def rewrite(layers, train):
        return {name: layers[name] for name in kept}

    network = MODELS[name](
        num_classes=3, width=6, axis_name=parallel.AXIS, rewrite=rewrite, **options
    )
    views = Views(Preprocessing(side + 3, side, (128,), (64,)), TRAIN_TRANSFORMS["RTS"], 2, True)
    return rccnn(network, views, dict.fromkeys(kept, 1e-3))


@pytest.mark.parametrize(
    ("name", "side", "kept", "options"),
    [
        ("alexnet", 19, ["conv1", "fc6", "fc7", "logits"], {}),
        ("resnet18", 8, ["stem", "stage1", "pooled", "logits"], {"depths": (1, 1, 1, 1)}),
    ],
    ids=["dropout", "batch norm"],
)
@pytest.mark.slow
def test_one_device_and_eight_agree(name, side, kept, options):
    method, batch = make_method(name, side, kept, **options), random_batch(16, side + 3)
    start = jax.device_get(initial_state(method, RECORD_GRADIENTS, seed=0))
    one, eight = (
        make_step(method, RECORD_GRADIENTS, 0, devices)(start, {}, batch)
        for devices in (jax.devices()[:1], jax.devices()[:8])
    )
    assert jax.device_count() == 8
    assert optax.tree.norm(one[0].optimizer_state) > 0.01
    assert_trees_close(one, eight, 1e-5)  # Gradients, batch statistics and every loss term.


def test_the_state_is_donated_and_each_step_has_new_views():
    method, batch = make_method("small", 8, ["fc", "logits"]), random_batch(8, 11)
    step = make_step(method, RECORD_GRADIENTS, seed=0)
    start = parallel.replicate(initial_state(method, RECORD_GRADIENTS, seed=0))
    state, first = step(start, {}, batch)
    state, second = step(state, {}, batch)
    assert all(x.is_deleted() for x in jax.tree.leaves(start.variables))
    assert state.step == 2
    assert not np.isclose(first["loss"], second["loss"])
