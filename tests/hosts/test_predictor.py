import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import rcjax
from tests.known_models import invariant


@pytest.fixture(scope="module")
def model(trained):
    return rcjax.load(trained)


def test_a_folder_gives_a_row_of_probabilities_per_image(model, photos):
    probabilities = model.predict(photos)
    assert model.classes == ("blue", "green", "red")
    np.testing.assert_array_equal(probabilities.argmax(1), np.repeat([0, 1, 2], 12))
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)
    assert model.embed(photos).shape == (36, 32)


def test_every_form_of_an_image_gives_the_same_answer(model, photos):
    path = photos / "red/00.png"
    pixels = rcjax.read_image(path)
    with Image.open(path) as image:
        forms = [str(path), image, pixels, pixels[None], pixels / 255, jnp.asarray(pixels)]
        expected = model.embed(path)
        for form in forms:
            np.testing.assert_array_equal(model.embed(form), expected)
        np.testing.assert_allclose(model.embed(forms), expected.repeat(6, 0), atol=1e-5)


def test_rows_keep_their_order_over_many_batches(model):
    pictures = np.random.default_rng(0).integers(0, 256, (90, 8, 8, 3), np.uint8)
    one_by_one = np.concatenate([model.embed(picture) for picture in pictures[::7]])
    np.testing.assert_allclose(model.embed(pictures)[::7], one_by_one, atol=1e-5)


def test_the_callers_jax_settings_reach_the_model(model):
    seen = []

    def apply(variables, pixels):
        seen.append(jax.config.jax_default_matmul_precision)
        return model.apply(variables, pixels)

    with jax.default_matmul_precision("highest"):
        dataclasses.replace(model, apply=apply).predict(np.zeros((40, 8, 8, 3), np.uint8))
    assert seen == ["highest"]


def test_a_broken_file_raises_instead_of_shifting_the_rows(model, photos, tmp_path):
    (tmp_path / "bad.jpg").write_text("no")
    with pytest.raises(rcjax.RcjaxError, match=r"bad\.jpg"):
        model.predict([tmp_path / "bad.jpg", photos / "red/00.png"])


@pytest.mark.parametrize(
    ("images", "message"),
    [([], "No images"), (-np.ones((8, 8, 3)), "without normalising"), ("nowhere", "not exist")],
)
def test_bad_input_is_named(model, images, message):
    with pytest.raises(rcjax.RcjaxError, match=message):
        model.predict(images)


def test_weights_that_are_not_finite_are_named(model):
    spoiled = jax.tree.map(lambda x: x * np.nan, model.variables)
    with pytest.raises(rcjax.RcjaxError, match=r"weights are not finite: \w+/"):
        dataclasses.replace(model.host, variables=spoiled)


def test_outputs_that_are_not_finite_are_refused_for_real_images_only():
    model, black = invariant(), np.zeros((24, 24, 3), np.uint8)  # The hue of black is 0 / 0.
    for use in (model.predict, lambda x: rcjax.measures.flip_rate(model, x, ["rot90"])):
        with pytest.raises(rcjax.RcjaxError, match="outputs are not finite"):
            use([black + 9, black])

    assert model.predict(black + 9).tolist() == [[0.5, 0.5]]  # Its batch is mostly padding.


@pytest.mark.parametrize(
    ("side", "message"), [(100_000, "at most 8,192"), (0, "1 or more"), (1.5, "whole number")]
)
def test_an_absurd_size_is_refused(side, message):
    with pytest.raises(rcjax.RcjaxError, match=message):
        invariant().at_size(side)
