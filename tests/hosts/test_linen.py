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
