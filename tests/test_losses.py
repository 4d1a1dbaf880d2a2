import numpy as np
import pytest
from scipy.spatial.distance import sqeuclidean

from rcjax import consistency_loss


@pytest.mark.parametrize("shape", [(4, 7), (3, 5, 5, 2)])
def test_consistency_is_half_the_squared_distance(shape):
    a, b = np.random.default_rng(0).normal(size=(2, *shape))
    expected = [sqeuclidean(x.ravel(), y.ravel()) / 2 for x, y in zip(a, b, strict=True)]
    np.testing.assert_allclose(consistency_loss(a, b), expected, rtol=1e-5)


def test_features_are_not_broadcast():
    with pytest.raises(ValueError, match="same shape"):
        consistency_loss(np.ones((4, 3)), np.ones((1, 3)))
