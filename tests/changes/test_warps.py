import jax
import numpy as np
import pytest
from scipy import stats

from rcjax import warp
from rcjax.changes.warps import TEST_DISTORTIONS, TRAIN_TRANSFORMS
from rcjax.core.sizes import Size
from rcjax.papers.rccnn.views import random_crop

SIZE = Size(100, 160)


def draw(distribution):
    """Recovers Eq. 7's parameters from the matrices: [angle, dx, dy, sx, sy] per draw."""
    keys = jax.random.split(jax.random.key(0), 4000)
    m = np.asarray(jax.vmap(lambda key: distribution.affine(key, SIZE).matrix)(keys), float)
    scale = np.linalg.norm(m[:, :2, :2], axis=2)
    angle = np.arctan2(m[:, 0, 1], m[:, 0, 0])
    return np.column_stack([angle, m[:, :2, 2] / scale / SIZE[::-1], scale])


@pytest.mark.parametrize("name", ["none", "R", "T", "S", "RTS"])
@pytest.mark.parametrize(
    ("table", "laws"),
    [
        (TRAIN_TRANSFORMS, [stats.norm(0, np.pi / 12), stats.norm(0, 0.075), stats.norm(1, 0.1)]),
        (
            TEST_DISTORTIONS,
            [stats.uniform(-np.pi / 2, np.pi), stats.uniform(-0.2, 0.4), stats.uniform(0.7, 0.5)],
        ),
    ],
)
def test_draws_follow_the_paper(table, laws, name):
    drawn = draw(table[name])
    for values, letter in zip(drawn.T, "RTTSS", strict=True):
        if letter in name:
            assert stats.kstest(values, laws["RTS".index(letter)].cdf).pvalue > 1e-3
        else:
            np.testing.assert_allclose(values, letter == "S", atol=1e-6)
    if name == "RTS":
        np.testing.assert_allclose(np.corrcoef(drawn.T), np.eye(5), atol=0.06)


def test_random_crops_are_exact_windows_and_reach_every_corner():
    image = np.arange(1, 43, dtype=np.uint8).reshape(6, 7, 1)
    keys = jax.random.split(jax.random.key(0), 200)
    crops = jax.vmap(
        lambda key: warp(image, random_crop(key, Size(6, 7), Size(3, 2)), shape=(3, 2))
    )(keys)
    windows = {tuple(image[i : i + 3, j : j + 2].ravel()) for i in range(4) for j in range(6)}
    assert {tuple(crop.ravel()) for crop in np.asarray(crops)} == windows
