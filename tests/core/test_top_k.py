import jax
import numpy as np
import pytest

from rcjax.core import top_k

pytestmark = pytest.mark.every_jax
AWKWARD = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, -np.nan, 1e-42, -1e-42]


def by_lax(maps, k):
    mask = np.zeros(maps.shape, bool).swapaxes(1, 2)
    np.put_along_axis(mask, np.asarray(jax.lax.top_k(maps.swapaxes(1, 2), k)[1]), True, axis=-1)
    return mask.swapaxes(1, 2)


@pytest.mark.parametrize(("positions", "k"), [(49, 6), (1, 1), (9, 9), (16, 1), (50, 33), (23, 5)])
def test_the_mask_is_top_ks_with_ties_too(positions, k, monkeypatch):
    monkeypatch.setattr(top_k, "_VALUES_PER_CHUNK", 100 * positions)
    rng, shape = np.random.default_rng(k), (6, positions, 40)
    forms = jax.jit(top_k.is_top_k, static_argnums=1), jax.jit(top_k._by_top_k, static_argnums=1)
    normal = rng.normal(size=shape)
    for maps in (normal, normal.round(), np.maximum(normal - 1, 0), rng.choice(AWKWARD, shape)):
        for form in forms:
            np.testing.assert_array_equal(form(np.float32(maps), k), by_lax(np.float32(maps), k))
