from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from rcjax.data.dataset import Dataset
from rcjax.data.loader import Loader
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Findings, Host, Output, Tap
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.hosts.tasks import CLASSES
from rcjax.papers.feature_lenses.changes import CHANGES
from rcjax.papers.feature_lenses.scoring import score_changes

PREPROCESSING = Preprocessing(4, 4, (0,) * 3, (1,) * 3)
# The class is the bright corner, counted counter-clockwise from the top left: always 0.
IMAGES = np.random.default_rng(0).integers(0, 200, (13, 4, 4, 3), np.uint8)
IMAGES[:, 0, 0] = 255


def corners(maps):
    return jnp.stack([maps[:, 0, 0], maps[:, -1, 0], maps[:, -1, -1], maps[:, 0, -1]], 1).sum(-1)


class Corners(Host):
    """A host whose one map is unlike its own turned copy."""

    preprocessing, classes, taps, name = PREPROCESSING, (), (Tap("map"),), None
    task, architecture = CLASSES, "corners"
    variables: ClassVar = {}

    def run(self, _, x, **__):
        return {"map": x + x[:, :1], "logits": corners(x)}

    def embedding(self, features):
        return features["logits"]


def blind_router(_, pixels):
    """Has perfect lenses, and calls every image upright."""
    by_turn = jnp.stack([corners(jnp.rot90(pixels, -q, (1, 2))) for q in range(4)], axis=1)
    turn = jnp.zeros(len(pixels), int)
    found = Findings(turn=turn, logits_by_turn=by_turn, repaired=pixels)
    return Output(by_turn[:, 0], None, {}, found)


def score(label=0, labelled=True):
    batches = Loader(Dataset(13, lambda i: (IMAGES[i], label)), PREPROCESSING, 8).in_order()
    model, plain = Predictor((), PREPROCESSING, blind_router, {}), predictor_of(Corners())
    changes = {name: CHANGES[name] for name in ("none", "rot90")}
    return score_changes(model, plain, batches, changes, labelled=labelled)


def test_a_turned_image_called_upright_is_not_scored_as_its_upright_original():
    means, examples = score()
    assert examples == 13
    assert means["top1"] == means["host_top1"] == means["turn_top1"] == {"none": 1, "rot90": 0}
    assert means["top1_known"] == {"none": 1, "rot90": 1}


def test_without_labels_the_hosts_upright_answer_stands_in():
    assert score(label=3)[0]["top1"]["none"] == 0
    assert score(label=3, labelled=False)[0]["top1"] == {"none": 1, "rot90": 0}


def test_correlations_are_pearsons_after_the_dual_transform():
    images = IMAGES.astype(float)
    upright = images + images[:, :1]
    turned = np.rot90(images, 1, (1, 2))
    back = np.rot90(turned + turned[:, :1], -1, (1, 2))
    whole = stats.pearsonr(back.reshape(13, -1), upright.reshape(13, -1), axis=1)[0]
    pooled = stats.pearsonr(back.mean((1, 2)), upright.mean((1, 2)), axis=1)[0]
    means, _ = score()
    assert means["host_correlation"] == pytest.approx({"none": 1, "rot90": whole.mean()}, abs=1e-5)
    assert means["host_channel_correlation"]["rot90"] == pytest.approx(pooled.mean(), abs=1e-5)
