import numpy as np
import pytest
from scipy import linalg

from rcjax.repairing.restoring import least_squares


def moments(x, y, batches=4):
    return least_squares.average(
        map(least_squares.moments, np.split(x, batches), np.split(y, batches))
    )


def problem(seed, rows, noise):
    rng = np.random.default_rng(seed)
    kernel, bias = rng.normal(size=(12, 3)), rng.normal(size=3)
    x = rng.normal(1, 2, (2, rows, 12)).astype(np.float32)
    return x, np.float32(x @ kernel + bias + noise * rng.normal(size=(2, rows, 3)))


@pytest.mark.parametrize("seed", range(3))
def test_the_solution_is_least_squares_widened_towards_the_targets_covariance(seed, monkeypatch):
    monkeypatch.setattr(least_squares, "_FLOOR", 0)
    x, y = problem(seed, 4000, noise=3)
    kernel, bias, _ = least_squares.solve(moments(x[0], y[0]), moments(x[1], y[1]))
    fitted = np.c_[x[0], np.ones(4000)] @ np.linalg.lstsq(np.c_[x[0], np.ones(4000)], y[0])[0]
    root = linalg.sqrtm(np.cov(fitted.T))
    widening = linalg.inv(root) @ linalg.sqrtm(root @ np.cov(y[0].T) @ root) @ linalg.inv(root)
    centred = fitted - y[0].mean(0)
    expected = fitted + least_squares.WIDENED * (centred @ widening - centred)
    np.testing.assert_allclose(x[0] @ kernel + bias, expected, atol=0.05)


def test_the_penalty_is_chosen_on_the_held_out_rows():
    def penalty(rows, noise):
        x, y = problem(0, rows, noise)
        return least_squares.solve(moments(x[0], y[0]), moments(x[1], y[1]))[2]

    assert (penalty(400, 0), penalty(16, 30)) == (
        min(least_squares.PENALTIES),
        max(least_squares.PENALTIES),
    )


def test_a_dead_channel_gives_a_finite_solution():
    x, y = problem(0, 40, 0)
    x[..., 0], y[..., 0] = 0, 0
    kernel, bias, _ = least_squares.solve(moments(x[0], y[0]), moments(x[1], y[1]))
    np.testing.assert_allclose((x[1] @ kernel + bias)[:, 0], 0, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_transport_gives_the_target_covariance_and_is_the_one_that_moves_least(seed):
    source, target = (np.cov(x) for x in np.random.default_rng(seed).normal(size=(2, 5, 9)))
    found = least_squares.transport(source, target, 0)
    np.testing.assert_allclose(found.T @ source @ found, target, atol=1e-8)
    np.testing.assert_allclose(found, found.T, atol=1e-8)  # Brenier's theorem: it is a gradient,
    assert np.linalg.eigvalsh(found).min() > 0  # and of a convex function.
