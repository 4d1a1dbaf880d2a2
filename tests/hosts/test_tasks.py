"""What outputs mean, for models in Python."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import expit, rel_entr, softmax

import rcjax
from rcjax.core.sizes import Size
from rcjax.hosts.spatial.boxes import Detection
from rcjax.hosts.spatial.masks import Segmentation
from rcjax.hosts.tasks import CLASSES, EMBEDDING, LABELS, TASKS, VALUES, Answers
from tests.helpers import Sketch, scenes
from tests.onnx_graphs import assert_served_alike

PICTURES = scenes(40)[:, :, :16]


class Ended(nn.Module):
    end: object

    @nn.compact
    def __call__(self, x):
        return self.end(Sketch(name="body")(x))


def wrapped(how, end, **options):
    module = Ended(end)
    variables = module.init(jax.random.key(0), PICTURES[:1] / 255)
    function = jax.jit(lambda x: module.apply(variables, x))
    if how == "flax":
        layers = ["body/block0", "body/block1"]
        return rcjax.from_flax(module, variables, layers=layers, size=16, **options), function
    return rcjax.from_function(function, size=16, **options), function


@pytest.mark.parametrize("how", ["flax", "function"])
@pytest.mark.parametrize(
    ("end", "options", "task"),
    [
        (jax.nn.softmax, {}, CLASSES),
        (jax.nn.sigmoid, {}, LABELS),
        (jax.nn.sigmoid, {"task": "values"}, VALUES),
        (lambda x: 37.1 + x[:, 0], {"task": "values", "classes": ["age"]}, VALUES),
    ],
)
def test_nothing_is_applied_twice(how, end, options, task):
    model, function = wrapped(how, end, **options)
    wanted = np.reshape(function(PICTURES / 255), (len(PICTURES), -1))
    assert model.task is task
    np.testing.assert_allclose(model.predict(PICTURES), wanted, atol=1e-5)


@pytest.mark.parametrize("how", ["flax", "function"])
def test_logits_get_their_tasks_activation_and_one_number_needs_a_task(how):
    model, function = wrapped(how, lambda x: x, task="labels")
    np.testing.assert_allclose(model.predict(PICTURES), expit(function(PICTURES / 255)), atol=1e-5)
    with pytest.raises(rcjax.RcjaxError, match="task='values' or task='classes'"):
        wrapped(how, lambda x: 37.1 + x[:, 0], classes=["age"])


def test_small_logits_are_not_taken_for_sigmoids():
    model = rcjax.from_function(lambda x: x.mean(axis=(1, 2)), size=16)
    wanted = softmax(PICTURES.mean(axis=(1, 2)) / 255, axis=1)
    np.testing.assert_allclose(model.predict(PICTURES), wanted, atol=1e-5)


def test_a_probability_that_is_none_is_an_error():
    model = rcjax.from_function(lambda x: 1.1 * x.mean(axis=(1, 2)), size=16, probabilities=True)
    with pytest.raises(rcjax.RcjaxError, match="not from 0 to 1"):
        model.predict(np.full((16, 16, 3), 255, np.uint8))


def answers(seed):
    return Answers(*np.random.default_rng(seed).normal(0, 3, (2, 30, 4)).astype(np.float32))


def spatial_answers(task, seed):
    head = np.random.default_rng(seed).normal(0, 1, (30, sum(map(np.prod, task.shapes))))
    return Answers(task.logits(np.float32(abs(head) / 2)), head)


SPATIAL = {
    "boxes": Detection(Size(8, 8), ((5, 3), (5, 4)), "detr"),
    "masks": Segmentation(Size(8, 8), ((3, 4, 4),)),
}


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize("seed", range(3))
def test_an_answer_is_nearest_to_itself(name, seed):
    task = (TASKS | SPATIAL)[name]
    wanted, other = (
        spatial_answers(task, x) if name in SPATIAL else answers(x) for x in (seed, seed + 9)
    )
    assert task.agrees(wanted, wanted).all() and task.agrees(wanted, other).mean() < 0.5
    np.testing.assert_allclose(task.distance(wanted, wanted), 0, atol=1e-5)
    assert (task.distance(wanted, other) > 0).all()
    assert 0 <= task.confidence(wanted.logits).min() <= task.confidence(wanted.logits).max() <= 1


def test_an_answer_is_put_into_words():
    logits, names = np.float32([2, -1, 0.123456]), ["cat, feline", "dog", "fox"]
    assert CLASSES.describe(np.int32(1), names) == "dog"
    assert LABELS.describe(logits, names) == "cat: 0.88; fox: 0.53"
    assert LABELS.describe(-abs(logits), names) == "no label"
    assert VALUES.describe(logits, names) == "cat: 2; dog: -1; fox: 0.12346"
    assert VALUES.describe(np.zeros(9), "abcdefghi").endswith("h: 0; …")


def test_the_distances_are_scipys_and_values_have_no_unit():
    a, b = answers(0), answers(1)
    p, q = expit(np.float64(a.logits)), expit(np.float64(b.logits))
    wanted = (rel_entr(p, q) + rel_entr(1 - p, 1 - q)).sum(axis=1)
    np.testing.assert_allclose(LABELS.distance(a, b), wanted, rtol=1e-4)
    wanted = rel_entr(softmax(a.logits, axis=1), softmax(b.logits, axis=1)).sum(axis=1)
    np.testing.assert_allclose(CLASSES.distance(a, b), wanted, rtol=1e-4)
    scaled = (x._replace(logits=x.logits * [1, 10, 1e3, 1e-3]) for x in (a, b))
    np.testing.assert_allclose(VALUES.distance(*scaled), VALUES.distance(a, b), rtol=1e-4)
    assert not EMBEDDING.confidence(a.logits[:, :0]).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("end", "options"), [(jax.nn.sigmoid, {}), (lambda x: 37 + 9 * x[:, :1], {"task": "values"})]
)
def test_a_repair_gives_labels_and_values_as_its_host_does(end, options, tmp_path):
    host, _ = wrapped("flax", lambda x: end(8 * x), **options)
    photos = scenes(120, seed=2)[:, :, :16]
    rcjax.repair(
        host, photos, "dark,quarter-turns:180", effort="fast", out=tmp_path / "fixed", budget=0.1
    )
    repaired, wanted = rcjax.load(tmp_path / "fixed", host=host), host.predict(PICTURES)
    clean = np.array(repaired.detect(PICTURES)) == "none"
    assert repaired.task is host.task and clean.mean() > 0.8
    np.testing.assert_allclose(repaired.predict(PICTURES)[clean], wanted[clean], atol=1e-4)
    dark = np.uint8(np.rint(PICTURES / 4))
    before, after = (abs(x.predict(dark) - wanted).mean() for x in (host, repaired))
    assert after < before / 2
    assert_served_alike(repaired, [*PICTURES[:2], *dark[:2]], tmp_path)
