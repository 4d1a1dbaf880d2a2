import numpy as np
import pytest

from rcjax.auditing.verdicts import is_settled, verdict
from rcjax.evaluation.outcome import Outcome
from rcjax.hosts.tasks import CLASSES


def outcome(was_right, is_right, labelled=True):
    zeros = np.zeros(len(was_right), int)
    return Outcome(zeros, zeros, 1 - was_right, 1 - is_right, {}, labelled, CLASSES)


@pytest.mark.parametrize(
    ("images", "lost", "with_labels", "without"),
    [
        (3, 3, "unsure", "unsure"),
        (10, 0, "unsure", "unsure"),
        (100, 0, "harmless", "harmless"),
        (100, 3, "unsure", "harmless"),
        (1000, 20, "harmless", "harmless"),
        (1000, 30, "hurts", "harmless"),
        (1000, 100, "hurts", "hurts"),
    ],
)
def test_a_loss_must_be_both_sure_and_large_enough(images, lost, with_labels, without):
    answers = np.ones(images, int), (np.arange(images) >= lost).astype(int)
    assert [verdict(outcome(*answers, x)) for x in (True, False)] == [with_labels, without]


@pytest.mark.parametrize(("loss", "wrong"), [(0, "hurts"), (0.08, "harmless")])
def test_stopping_early_seldom_gives_the_wrong_verdict(loss, wrong):
    """A tenth of the answers change either way, on top of the true loss."""
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(150):
        cells = rng.choice(3, 1024, p=[0.05 + loss, 0.05, 0.9 - loss])
        looks = [outcome(1 * (cells[:n] != 1), 1 * (cells[:n] != 0)) for n in (128, 256, 512, 1024)]
        verdicts.append(verdict(next((x for x in looks if is_settled(x)), looks[-1])))
    assert verdicts.count(wrong) <= 3
