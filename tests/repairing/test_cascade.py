import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from rcjax.core.trees import rows
from rcjax.hosts.host import Output, Tap
from rcjax.hosts.tasks import CLASSES
from rcjax.repairing import decision
from rcjax.repairing.cascade import Candidates, cascade
from rcjax.repairing.judge import Evidence, Judge, fit_judge
from rcjax.repairing.lenses.lensing import Routing, observe
from rcjax.repairing.lenses.readings import Site

pytestmark = pytest.mark.every_jax
HOST = type("Classifier", (), {"task": CLASSES})
SITE, PICTURES, CANDIDATES = Site(HOST, Tap("a"), Tap("b"), ()), 21, 4


def router(grid):
    return jax.nn.log_softmax(grid[:, 0, 0, :CANDIDATES])


def one_at_a_time(routing, outputs, picture):
    """The cascade as a plain loop."""
    readings = [SITE.reading(rows(outputs, ([picture], np.array([c])))) for c in range(CANDIDATES)]
    seen = [observe(SITE, router, routing.direction, v, readings[0].embedding) for v in readings]
    judge, proposed, tried = routing.judge, np.asarray(seen[0][0][0]), [0]
    scores = np.array([each.signs[0] @ judge.signs for _, each in seen])
    usual = np.array([each.signs[0] @ judge.usual for _, each in seen])
    scores = scores + judge.proposed[0] * proposed + judge.bias
    while len(tried) < CANDIDATES:
        best = max(tried, key=lambda c: scores[c])
        is_tried = np.isin(range(CANDIDATES), tried)
        logits = np.where(is_tried, scores + usual[tried].mean(), judge.proposed[1] * proposed)
        chances = softmax(logits) * ~is_tried
        doubt = 1.15 - softmax(outputs.logits[picture, best]).max()
        if chances.max() * doubt**0.5 <= routing.thresholds[min(best, 1)]:
            break
        tried.append(int(chances.argmax()))
    best = max(tried, key=lambda c: scores[c])
    logits = outputs.logits[picture]
    return best, len(tried) - 1, softmax(scores[tried]) @ logits[tried] if best else logits[0]


@pytest.mark.parametrize("seed", range(2))
def test_a_batch_gives_what_a_loop_over_its_pictures_does(seed):
    rng = np.random.default_rng(seed)

    def table(*shape):
        return rng.normal(size=(PICTURES, CANDIDATES, *shape)).astype(np.float32)

    outputs = Output(table(5), table(3), {"a": table(1, 1, 4), "b": table(1, 1, 2)})
    judge = Judge(*map(np.float32, ([1, 0.3, 0.5], [0, -0.2, -0.3], [0.2, 1], [1, 0.9, 0.6, 1.2])))
    routing = Routing(router, table(3)[0, 0], judge, jnp.array([0.2, 0.05]))
    first, active = jax.device_put(rows(outputs, np.s_[:, 0])), np.arange(PICTURES) != 3

    def attempt(chosen, candidate):
        output = rows(jax.device_put(outputs), (chosen, candidate))
        own = first.embedding[chosen]
        return observe(SITE, router, routing.direction, SITE.reading(output), own)[
            1
        ], output.features

    proposed, own = observe(SITE, router, routing.direction, SITE.reading(first), first.embedding)
    tries = decision.with_try(decision.untried(proposed, own), jnp.zeros(PICTURES, int), own)
    candidates = Candidates(attempt, jnp.arange(PICTURES), jnp.ones(PICTURES, bool), 8)
    run = jax.jit(functools.partial(cascade, judge, routing.thresholds, candidates))
    result = run((tries, first.features), active)
    assert (result.findings.tries[3], result.findings.change[3]) == (0, 0)
    assert set(result.findings.tries.tolist()) == {0, 1, 2, 3}
    for picture in np.flatnonzero(active):
        change, tries, logits = one_at_a_time(routing, outputs, picture)
        found = rows(result, picture)
        assert (found.findings.change, found.findings.tries) == (change, tries)
        np.testing.assert_allclose(found.logits, logits, atol=1e-5 if change else 0)
        np.testing.assert_array_equal(found.features["b"], outputs.features["b"][picture, change])


def test_with_nothing_tried_the_likeliest_goes_first_however_dear_a_try_is():
    judge = Judge(jnp.ones(2), jnp.zeros(2), jnp.ones(2), jnp.zeros(3))
    like = decision.Try(*(jnp.zeros((2, n)) for n in (2, 5, 3, 1)))
    tries = decision.untried(jnp.log(jnp.array([[0.2, 0.7, 0.1], [0.4, 0.3, 0.3]])), like)
    candidate, is_worth = decision.next_try(judge, jnp.array([9.0, 9.0]), tries)
    assert candidate.tolist() == [1, 0] and is_worth.all()
    tries = decision.with_try(tries, candidate, like)
    assert not decision.next_try(judge, jnp.array([9.0, 9.0]), tries)[1].any()


def test_the_judge_learns_which_sign_matters():
    rng = np.random.default_rng(0)
    signs = rng.normal(size=(600, 3, 3)).astype(np.float32) * np.float32([1, 10, 1])
    labels = (0.2 * signs[..., 1] + rng.gumbel(size=(600, 3))).argmax(axis=1)
    evidence = Evidence(np.zeros((600, 3), np.float32), np.ones((600, 3), bool), signs)
    weights = fit_judge(evidence, labels, 600).signs
    np.testing.assert_allclose(weights * np.float32([1, 10, 1]), [0, 2, 0], atol=0.3)
