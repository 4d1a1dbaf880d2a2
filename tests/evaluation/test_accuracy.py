import numpy as np
import pytest
from scipy import special

from rcjax.changes.warps import TEST_DISTORTIONS
from rcjax.data.dataset import Dataset
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing
from rcjax.evaluation.accuracy import accuracy
from rcjax.hosts.host import Output
from rcjax.hosts.predictor import Predictor

PREPROCESSING = Preprocessing(7, 4, (0,), (1,))
RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.integers(0, 256, (53, 7, 7, 1), np.uint8), RNG.integers(0, 16, 53)


def pixels_as_logits(_, pixels):
    return Output(pixels.reshape(len(pixels), -1) / 50, None, {})


def score(count, batch_size, repeats=1):
    loader = Loader(Dataset(count, lambda i: (IMAGES[i], LABELS[i])), PREPROCESSING, batch_size)
    predictor = Predictor((), PREPROCESSING, pixels_as_logits, {})
    return accuracy(predictor, loader.in_order(), TEST_DISTORTIONS, repeats)


@pytest.mark.parametrize("count", [3, 53])
def test_a_prime_number_of_examples_is_counted_exactly_once(count):
    logits, labels = IMAGES[:count, 1:5, 1:5].reshape(count, 16) / 50, LABELS[:count]
    hits = np.argsort(-logits, axis=1, kind="stable") == labels[:, None]
    loss = -special.log_softmax(logits, axis=1)[np.arange(count), labels].mean()
    scores = score(count, 16, repeats=3)["none"]
    assert scores == (hits[:, 0].mean(), hits[:, :5].sum() / count, pytest.approx(loss), count)


def test_the_distorted_images_do_not_depend_on_the_batch_size():
    small, large = score(53, 8, repeats=2), score(53, 32, repeats=2)
    for name in TEST_DISTORTIONS:
        assert small[name] == pytest.approx(large[name])
    assert len({round(scores.loss, 4) for scores in small.values()}) == 5


def test_each_repeat_is_a_new_draw():
    assert score(53, 16, repeats=2)["RTS"].loss != pytest.approx(score(53, 16)["RTS"].loss)
