import jax
import numpy as np
import pytest
from scipy import signal, special

from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core.geometry import warp
from rcjax.data.preprocessing import Preprocessing
from rcjax.models import MODELS
from rcjax.papers.rccnn.method import rccnn
from rcjax.papers.rccnn.pair_losses import shrink
from rcjax.papers.rccnn.views import Views
from tests.helpers import random_batch

KEY = jax.random.key(0)
PREPROCESSING = Preprocessing(10, 8, (100.0,), (60.0,))


def numpy_small_cnn(params, image):
    x, features = (image.astype(float) - 100) / 60, {}
    for name in ("conv1", "conv2", "conv3"):
        padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
        filters = np.moveaxis(params[name]["kernel"], -1, 0)
        x = np.dstack([signal.correlate(padded, f, "valid") for f in filters])
        x = np.maximum(x + params[name]["bias"], 0)
        features[name] = x = x.reshape(len(x) // 2, 2, len(x) // 2, 2, -1).max((1, 3))
    features["fc"] = np.maximum(x.ravel() @ params["fc"]["kernel"] + params["fc"]["bias"], 0)
    features["logits"] = features["fc"] @ params["logits"]["kernel"] + params["logits"]["bias"]
    return features


@pytest.mark.parametrize(
    ("count", "weights"), [(2, {"conv2": 0.3, "conv3": 0.0, "fc": 0.7, "logits": 2.0}), (1, {})]
)
def test_the_loss_is_equation_10(count, weights):
    views = Views(PREPROCESSING, TRAIN_TRANSFORMS["RTS"], count)
    method = rccnn(MODELS["small"](num_classes=3, width=3), views, weights)
    variables, batch = jax.device_get(jax.jit(method.init)(KEY)), random_batch(5, 10)
    pixels = np.split(np.asarray(views(batch, jax.random.split(KEY)[0])), count)

    expected = []
    for i, label in enumerate(batch.label):
        seen = [numpy_small_cnn(variables["params"], view[i]) for view in pixels]
        total = sum(-special.log_softmax(f["logits"])[label] for f in seen) / count
        for layer, weight in weights.items():
            total += weight * 0.5 * np.sum((seen[0][layer] - seen[1][layer]) ** 2)
        expected.append(total)
    loss = jax.jit(method.loss)(variables, {}, batch, KEY)
    np.testing.assert_allclose(loss.total, expected, rtol=1e-5)


def test_a_pair_loss_gets_each_view_with_the_map_that_made_it():
    def check(first, second, weights):
        assert weights == {"fc": 0.5}
        for view in (first, second):
            again = warp(batch.image, view.affine, shape=(8, 8))
            np.testing.assert_allclose(view.pixels, again, atol=1e-2)
            seen.append([numpy_small_cnn(variables["params"], np.array(x))["fc"] for x in again])
            np.testing.assert_allclose(view.features["fc"], seen[-1], atol=1e-3)
        return shrink(first, second, weights)

    views, seen = Views(PREPROCESSING, TRAIN_TRANSFORMS["RTS"], mirror=True), []
    network = MODELS["small"](num_classes=3, width=3)
    method, batch = rccnn(network, views, {"fc": 0.5, "conv3": 0}, check), random_batch(5, 10)
    variables = jax.device_get(jax.jit(method.init)(KEY))
    loss = method.loss(variables, {}, batch, KEY)
    expected = 0.5 * 0.5 * np.square(seen).sum(axis=(0, 2))
    np.testing.assert_allclose(loss.total - loss.terms["classification"], expected, rtol=1e-3)


def test_equal_views_have_no_consistency_loss_despite_dropout_and_mirroring():
    views = Views(Preprocessing(67, 67, (0,), (1,)), TRAIN_TRANSFORMS["none"], mirror=True)
    method = rccnn(MODELS["alexnet"](num_classes=3, width=6), views, {"fc7": 1, "logits": 1})
    variables, batch = jax.jit(method.init)(KEY), random_batch(4, 67)
    first, second = (jax.jit(method.loss)(variables, {}, batch, k) for k in jax.random.split(KEY))
    for layer in ("fc7", "logits"):
        np.testing.assert_allclose(first.terms[f"consistency/{layer}"], 0, atol=1e-10)
    assert np.abs(first.total - second.total).min() > 1e-5  # Dropout is on.


def test_every_view_of_every_example_is_drawn_independently():
    batch = random_batch(6, 10)
    batch = batch._replace(image=batch.image[:1].repeat(6, axis=0))
    views = Views(PREPROCESSING, TRAIN_TRANSFORMS["RTS"])(batch, KEY)
    assert len(np.unique(views, axis=0)) == 12


def test_mirroring_flips_about_half():
    batch = random_batch(200, 4)
    mirror = Views(Preprocessing(4, 4, (0,), (1,)), TRAIN_TRANSFORMS["none"], 1, mirror=True)
    views = np.asarray(mirror(batch, KEY))
    kept, flipped = ((views == x).all((1, 2, 3)) for x in (batch.image, batch.image[:, :, ::-1]))
    assert (kept ^ flipped).all()
    assert 70 < flipped.sum() < 130
