import functools

import jax
import numpy as np

from rcjax.models.cpu_kernels.response_norm import _plain, local_response_norm
from tests.helpers import assert_trees_close

X = np.random.default_rng(0).normal(0, 100, (2, 3, 3, 7)).astype(np.float32)


def test_it_is_caffes():
    expected = np.empty_like(X)
    for c in range(7):
        total = np.square(X[..., max(c - 2, 0) : c + 3]).sum(-1)
        expected[..., c] = X[..., c] / (1 + 1e-4 / 5 * total) ** 0.75
    np.testing.assert_allclose(local_response_norm(X), expected, rtol=1e-5)


def test_the_gradient_for_training_is_the_automatic_one():
    by_hand, automatic = (
        jax.jit(jax.grad(lambda x, t=train: (local_response_norm(x, train=t) * X[::-1]).sum()))(X)
        for train in (True, False)
    )
    np.testing.assert_allclose(by_hand, automatic, rtol=1e-4, atol=1e-4)


def test_an_accelerators_form_is_the_same():
    ours, plain = (
        jax.jit(jax.value_and_grad(lambda x, f=f: (f(x) * X[::-1]).mean()))(X)
        for f in (functools.partial(local_response_norm, train=True), _plain)
    )
    assert_trees_close(ours, plain, 1e-4)
