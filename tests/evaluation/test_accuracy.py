import collections

import numpy as np
import pytest
from scipy import special

from rcjax.changes.names import parse_changes
from rcjax.changes.warps import TEST_DISTORTIONS
from rcjax.data.dataset import Dataset
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing
from rcjax.evaluation.accuracy import accuracy
from rcjax.evaluation.confusions import by_class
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
    assert scores[:4] == (hits[:, 0].mean(), hits[:, :5].sum() / count, pytest.approx(loss), count)


def test_the_distorted_images_do_not_depend_on_the_batch_size():
    small, large = score(53, 8, repeats=2), score(53, 32, repeats=2)
    for name in TEST_DISTORTIONS:
        assert small[name][:4] == pytest.approx(large[name][:4])
    assert len({round(scores.loss, 4) for scores in small.values()}) == 5


def test_each_repeat_is_a_new_draw():
    assert score(53, 16, repeats=2)["RTS"].loss != pytest.approx(score(53, 16)["RTS"].loss)


def test_other_changes_and_each_class_are_scored_as_a_plain_loop_scores_them():
    names = [f"c{n}" for n in range(16)]
    loader = Loader(Dataset(53, lambda i: (IMAGES[i], LABELS[i] % 2)), PREPROCESSING, 16)
    changes = parse_changes("rot180+dark:0.5,none", TEST_DISTORTIONS)
    model = Predictor((), PREPROCESSING, pixels_as_logits, {})
    scores = accuracy(model, loader.in_order(), changes, 2)
    results, labels = by_class(scores, names), LABELS % 2
    for name, images in zip(changes, [np.rint(IMAGES[:, ::-1, ::-1] / 2), IMAGES], strict=True):
        answers = images[:, 1:5, 1:5].reshape(53, 16).argmax(axis=1)
        assert scores[name].top1 == np.mean(answers == labels)
        assert results["by_class"][name] == {
            names[n]: np.mean(answers[labels == n] == n) for n in (0, 1)
        }
        wrong = collections.Counter((a, b) for a, b in zip(labels, answers, strict=True) if a != b)
        label, answer = min(wrong, key=lambda pair: (-wrong[pair], *(names[n] for n in pair)))
        share = np.mean(answers[labels == label] == answer)
        assert results["confusions"][name][0] == {
            "label": names[label],
            "answer": names[answer],
            "share": share,
        }
