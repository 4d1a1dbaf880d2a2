import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import pytest

import rcjax
from tests.helpers import Sketch, scenes, sketch_model


def test_a_wrapped_model_computes_what_the_module_does():
    model, pictures = sketch_model(), scenes(3)[:, :, :16]
    logits, state = Sketch().apply(model.variables, pictures / 64 - 2, capture_intermediates=True)
    (block,) = state["intermediates"]["block1"]["__call__"]
    np.testing.assert_allclose(model.predict(pictures), jax.nn.softmax(logits), atol=1e-5)
    np.testing.assert_allclose(model.features(pictures, "block1"), block, atol=1e-5)
    np.testing.assert_allclose(model.embed(pictures), block.mean(axis=(1, 2)), atol=1e-5)


def test_an_unknown_layer_is_answered_with_the_known_ones():
    with pytest.raises(rcjax.RcjaxError, match="block0, block1, block2, head"):
        sketch_model(layers=["block7"])


def test_a_layer_that_a_connection_goes_round_is_refused():
    class Residual(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(4)((x + nn.Conv(3, (1, 1), name="branch")(x)).reshape(len(x), -1))

    variables = Residual().init(jax.random.key(0), np.ones((1, 4, 4, 3)))
    with pytest.raises(rcjax.RcjaxError, match="goes round it"):
        rcjax.from_flax(Residual(), variables, layers=["branch"], size=4)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_plain_number_serves_every_channel(channels):
    variables = Sketch().init(jax.random.key(0), np.ones((1, 16, 16, channels)))
    model = rcjax.from_flax(
        Sketch(), variables, layers=["block1"], size=np.int64(16), mean=0, std=1 / 255
    )
    assert (model.preprocessing.mean, model.preprocessing.std) == ((0,) * channels, (1,) * channels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mean": 128, "std": 64}, "Divide it by 255"),
        ({"std": 255}, "Divide it by 255"),
        ({"mean": 0, "std": 1}, "from 0 to 255 give std=1/255"),
        ({"std": [0.2, 0, 0.2]}, "above 0"),
        ({"mean": np.nan}, "one number or three"),
        ({"mean": [0.1, 0.2]}, "one number or three"),
        ({"size": 100_000}, "at most 8,192"),
        ({"size": 64}, "don't fit pictures of 64 px"),
    ],
)
def test_wrong_arguments_are_explained(arguments, message):
    variables = jax.eval_shape(Sketch().init, jax.random.key(0), np.ones((1, 16, 16, 3)))
    with pytest.raises(rcjax.RcjaxError, match=message):
        rcjax.from_flax(Sketch(), variables, layers=["block1"], **{"size": 16, **arguments})


def test_other_models_need_no_nnx():
    code = "import sys, rcjax; rcjax.from_flax; rcjax.from_function; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "flax.linen" in modules and "flax.nnx" not in modules
