import dataclasses

import jax
import numpy as np
import optax
import pytest

from rcjax import RcjaxError, get_config, tac_loss
from rcjax.changes.turns import TURNS
from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core import parallel
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.network_host import NetworkHost
from rcjax.hosts.predictor import predictor_of
from rcjax.models.resnet import ResNet
from rcjax.papers.feature_lenses.baselines.dataaug import views_by_size
from rcjax.papers.feature_lenses.baselines.xlayer import what_xlayer_reads, xlayer
from rcjax.papers.feature_lenses.changes import CHANGES, SCALES, apply_change
from rcjax.papers.feature_lenses.frozen_host import encoder
from rcjax.papers.feature_lenses.method import Lenses, what_lenses_read
from rcjax.papers.feature_lenses.variants import make_method
from rcjax.papers.rccnn.views import Views
from rcjax.training.cache import encoding_each_step
from rcjax.training.step import initial_state, make_step
from tests.helpers import assert_trees_close, assert_trees_equal, random_batch

KEY = jax.random.key(0)
ALL = {name: CHANGES[name] for name in (*TURNS, *SCALES)}
BATCH = random_batch(8, 33)
PIXELS = BATCH.image.astype(np.float32)
SGD = optax.sgd(0.01)


@pytest.fixture(scope="module")
def host():
    network = ResNet(num_classes=3, width=2, depths=(1, 1, 1, 1), bottleneck=True, stem_pool=False)
    preprocessing = Preprocessing(33, 33, (128,), (8,))
    variables = jax.device_get(jax.jit(network.init)(KEY, preprocessing.blank_input()))
    return NetworkHost(network, variables, preprocessing, ("a", "b", "c"))


@pytest.fixture(scope="module")
def method(host):
    config = get_config("lenses")
    config.method.groups, config.method.upright_prior = 2, 0.25
    return Lenses(host, ALL, config.method).method()


@pytest.fixture(scope="module")
def start(method):
    return jax.device_get(initial_state(method, SGD, seed=0))


@pytest.fixture(scope="module")
def encoded(host):
    encode = jax.jit(encoder(host, ALL, 0))
    return jax.device_get(encode({"host": host.variables}, BATCH))


@pytest.fixture(scope="module")
def predict(host, method, start):
    run = jax.jit(method.predict)

    def with_forced_turn(pixels, quarters):
        turn = {
            "logits": {**start.variables["params"]["turn"]["logits"], "bias": np.eye(4)[quarters]}
        }
        params = {**start.variables["params"], "turn": turn}
        return run({"params": params, "host": host.variables}, pixels)

    return with_forced_turn


def test_a_step_trains_every_lens_reads_no_label_and_leaves_the_host(host, method, start, encoded):
    blocks = {name: what_lenses_read(name, block) for name, block in encoded.blocks.items()}
    batch = encoded._replace(blocks=blocks)
    frozen, step = parallel.replicate({"host": host.variables}), make_step(method, SGD, 0)
    state, _ = step(start, frozen, batch)
    moved = jax.tree.map(lambda a, b: bool((a != b).any()), state.variables, start.variables)
    assert [any(jax.tree.leaves(part)) for part in moved["params"].values()] == [True] * 6
    assert_trees_equal(frozen["host"], host.variables)
    assert_trees_equal(step(start, frozen, batch._replace(label=(batch.label + 1) % 3))[0], state)


def test_a_lens_sees_the_changed_image_alone(host, encoded):
    seen = jax.jit(predictor_of(host).apply)(host.variables, np.rot90(PIXELS, 1, (1, 2))).features
    inputs = np.concatenate([seen["stage4/inner"], seen["stage4/shortcut"]], axis=-1)
    np.testing.assert_allclose(encoded.blocks["rot90"].inputs, inputs, rtol=1e-4, atol=1e-5)
    assert encoded.target.min() < 0  # Taken before the ReLU.


def test_upright_images_go_through_the_classifier_like_any_other(host, predict):
    plain = jax.jit(predictor_of(host).apply)(host.variables, PIXELS)
    assert_trees_close(predict(PIXELS, 0)[:2], plain[:2], 1e-5)
    misjudged = predict(PIXELS, 2)
    assert not np.allclose(misjudged.logits, plain.logits, atol=1e-3)
    assert_trees_close(misjudged.logits, misjudged.findings.logits_by_turn[:, 2], 1e-5)


@pytest.mark.parametrize(("side", "name"), [(33, "rot270"), (16, "half"), (11, "third")])
def test_prediction_uses_the_lens_that_was_trained_for_the_change(
    method, start, encoded, predict, side, name
):
    pixels, _ = apply_change(CHANGES[name], PIXELS, KEY, BATCH.index)
    assert pixels.shape[1] == side
    repaired = predict(pixels, 3).features["stage4/before_relu"]
    trained_on = jax.jit(method.loss)(start.variables, {}, encoded, KEY).terms[f"lens/{name}"]
    np.testing.assert_allclose(tac_loss(encoded.target, repaired, k=3), trained_on, rtol=1e-4)


def test_xlayer_learns_labels_with_a_block_for_turns_and_one_for_scales(host, encoded):
    blocks = {name: what_xlayer_reads(name, block) for name, block in encoded.blocks.items()}
    method = xlayer(host, list(ALL))
    state, step = initial_state(method, SGD, 0), make_step(method, SGD, 0)
    history = []
    for _ in range(8):
        state, metrics = step(state, {"host": host.variables}, encoded._replace(blocks=blocks))
        history.append(metrics)
    for kind in ("turns", "scales"):
        assert history[-1][f"classification/{kind}"] < history[0][f"classification/{kind}"]
        assert state.variables["batch_stats"][kind]["conv3"]["norm"]["mean"].any()


@pytest.mark.parametrize(
    ("names", "by_side", "by_turn"),
    [
        (TURNS, {6: 1}, [0.4, 0.2, 0.2, 0.2]),
        (ALL, {6: 0.8, 3: 0.1, 2: 0.1}, [0.5, 0.1, 0.1, 0.1]),
        (["none", *SCALES], {6: 0.6, 3: 0.2, 2: 0.2}, [0.6, 0, 0, 0]),
    ],
)
def test_dataaug_draws_as_the_appendix_says(names, by_side, by_turn):
    batch = random_batch(1000, 6)
    views = Views(Preprocessing(6, 6, (0,), (1,)), TRAIN_TRANSFORMS["none"], 1)
    shares = views_by_size(views, [CHANGES[name] for name in names])
    assert {jax.eval_shape(x, batch, KEY).shape[1]: shares[x] for x in shares} == by_side
    drawn = np.asarray(jax.jit(next(iter(shares)))(batch, KEY))
    found = [(drawn == np.rot90(batch.image, q, (1, 2))).all((1, 2, 3)).mean() for q in range(4)]
    np.testing.assert_allclose(by_side[6] * np.array(found), by_turn, atol=0.04)


@pytest.mark.parametrize("variants", ["mnist,xlayer,scales", "mnist,dataaug,scales", "orn"])
def test_each_baseline_has_a_loss_and_an_answer(host, variants):
    method, encode = make_method(get_config(f"lenses:{variants}"), host)
    method = encoding_each_step(method, encode) if encode else method

    def run(batch):
        variables, frozen = method.init(KEY), {"host": host.variables}
        answer = method.predict(variables | frozen, PIXELS)
        return method.loss(variables, frozen, batch, KEY).total, answer.logits

    shares = jax.tree.map(lambda x: x[None], BATCH)
    total, logits = jax.eval_shape(jax.vmap(run, axis_name=parallel.AXIS), shares)
    assert (total.shape, logits.shape) == ((1, 8), (1, 8, 3))


def test_a_host_whose_input_is_not_square_is_refused(host):
    wide = dataclasses.replace(host, preprocessing=Preprocessing((33, 40), (33, 40), (0,), (1,)))
    with pytest.raises(RcjaxError, match="square input, not 33x40"):
        make_method(get_config("lenses"), wide)
