import jax
import numpy as np
import pytest

import rcjax
from tests.helpers import Sketch, python_examples, scenes

# Flax 0.12.12's doesn't import on JAX 0.12.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)


class Modern(nnx.Module):
    def __init__(self, outputs=5):
        rngs = nnx.Rngs(0)
        self.blocks = nnx.List([nnx.Conv(n, 6, (3, 3), 2, rngs=rngs) for n in (3, 6)])
        self.norm, self.dropout = nnx.BatchNorm(6, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.head = nnx.Linear(6, outputs, rngs=rngs)

    def __call__(self, x):
        for block in self.blocks:
            x = nnx.relu(block(x))
        return self.head(self.dropout(self.norm(x)).mean(axis=(1, 2)))


@pytest.mark.every_jax
def test_an_nnx_model_runs_as_in_evaluation_and_is_left_as_it_was():
    module, pictures = Modern(), scenes(3)[:, :, :16]
    module(pictures / 255)  # Moves the batch statistics.
    model = rcjax.from_flax(module, layers=["blocks/0", "blocks/1"], size=16)
    assert not module.dropout.deterministic and type(module.head) is nnx.Linear
    module.eval()
    np.testing.assert_allclose(
        model.predict(pictures), jax.nn.softmax(module(pictures / 255)), atol=1e-5
    )
    np.testing.assert_allclose(
        model.features(pictures, "blocks/0"), module.blocks[0](pictures / 255), atol=1e-5
    )
    assert [tap.name for tap in model.host.taps] == ["blocks/0", "blocks/1"]
    assert model.fingerprint != rcjax.from_flax(Modern(), size=16).fingerprint


def test_a_model_may_give_an_embedding_or_one_logit():
    module, pictures = Modern(1), scenes(3)[:, :, :16]
    module.eval()
    output = module(pictures / 255)
    model = rcjax.from_flax(module, layers=["blocks/1"], size=16, classes=[])
    np.testing.assert_allclose(model.embed(pictures), output, atol=1e-5)
    assert not model.classes
    probabilities = rcjax.from_flax(module, size=16, task="classes").predict(pictures)
    np.testing.assert_allclose(probabilities[:, 1:], jax.nn.sigmoid(output), atol=1e-5)


def test_a_module_without_its_variables_or_of_another_kind_is_explained():
    for arguments in [(Sketch(),), (Modern(), {}), (np.sum,)]:
        with pytest.raises(rcjax.RcjaxError, match="NNX module by itself"):
            rcjax.from_flax(*arguments, size=16)
    with pytest.raises(rcjax.RcjaxError, match="It has: blocks/0, blocks/1, norm, dropout, head"):
        rcjax.from_flax(Modern(), layers=["body"], size=16)


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = (each for each in python_examples() if "import nnx" in each)
    exec(example, {})
    assert rcjax.load("net").classes == ("cat", "dog")
