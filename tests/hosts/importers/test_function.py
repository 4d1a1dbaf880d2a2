import time

import jax
import numpy as np
import pytest
from scipy.special import softmax

import rcjax
from tests.helpers import scenes, write_pictures

pytestmark = pytest.mark.every_jax
PICTURES = scenes(40)[:, :, :16]


def halves(x):
    assert isinstance(x, np.ndarray) and x.dtype == np.float32
    return 9 * np.stack([half.mean(axis=(1, 2, 3)) for half in np.split(x, 2, axis=1)], axis=1)


WANTED = softmax(halves(np.float32(PICTURES / 255)), axis=1)


@pytest.mark.parametrize(
    ("function", "probabilities"),
    [
        (halves, None),
        (lambda x: softmax(halves(x), axis=1).tolist(), None),
        (lambda x: softmax(halves(x), axis=1)[:, 1], True),
        (lambda x: np.diff(halves(x)), False),
        (jax.jit(lambda x: 9 * x.reshape(len(x), 2, -1).mean(axis=2)), None),
    ],
)
def test_logits_and_probabilities_give_the_same_answers(function, probabilities):
    model = rcjax.from_function(
        function, size=16, classes=["up", "down"], probabilities=probabilities
    )
    np.testing.assert_allclose(model.predict(PICTURES), WANTED, atol=1e-5)


def test_the_input_may_have_two_sides_and_the_scale_of_torchvision():
    def flat(x):
        return x.reshape(len(x), -1)

    model = rcjax.from_function(flat, size=(16, 20), mean=0.5, std=0.25, task="embedding")
    np.testing.assert_allclose(model.embed(scenes(2)), flat(scenes(2) / 255 - 0.5) * 4, atol=1e-5)


def test_it_is_never_called_twice_at_once():
    busy, overlaps = [], []

    def slow(x):
        overlaps.append(len(busy))
        busy.append(1)
        time.sleep(0.05)
        busy.pop()
        return halves(x)

    rcjax.from_function(slow, size=16).predict(PICTURES)
    assert overlaps == [0] * 4


def test_it_is_called_outside_compiled_code_so_it_may_use_jax_and_raise():
    """From inside, a function that used JAX would wait for ever for the threads that call it."""

    def picky(x):
        if len(x) > 3:
            raise KeyError("too many")
        return halves(x)

    with pytest.raises(KeyError, match="too many"):
        rcjax.from_function(picky, size=16).predict(PICTURES)


def test_vectors_are_searched_and_audited(tmp_path):
    def thumbnail(x):
        return x[:, ::4, ::4].reshape(len(x), -1)

    model = rcjax.from_function(thumbnail, size=16, mean=0.5, std=0.25, classes=[])
    folder = write_pictures(tmp_path / "photos", PICTURES)
    assert rcjax.search(model, folder, PICTURES[7], top=1)[0]["path"].endswith("007.png")
    report = rcjax.audit(model, folder, quick=True)
    agreement = report["models"][0]["agreement"]
    assert agreement["none"] == 1 and agreement["rot180"] < 0.2
    assert "embedding is nearest" in report["summary"][-1]
    assert (
        model.fingerprint
        != rcjax.from_function(lambda x: -thumbnail(x), size=16, mean=0.5, std=0.25).fingerprint
    )


def test_what_a_black_box_cannot_do_is_said(tmp_path):
    model = rcjax.from_function(halves, size=16)
    with pytest.raises(rcjax.RcjaxError, match="black box"):
        rcjax.export(model, tmp_path / "model.onnx")
    with pytest.raises(rcjax.RcjaxError, match="a value such as an age"):
        rcjax.from_function(lambda x: x.mean(axis=(1, 2, 3)), size=16)
    for function in (lambda x: x, lambda x: {"logits": x}, lambda x: x[0, 0]):
        with pytest.raises(rcjax.RcjaxError, match="a row of numbers for each picture"):
            rcjax.from_function(function, size=16)
