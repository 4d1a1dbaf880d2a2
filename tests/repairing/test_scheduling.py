import jax.numpy as jnp
import numpy as np
import pytest

from rcjax.data.batching import Sizes
from rcjax.repairing import scheduling

pytestmark = pytest.mark.every_jax


def test_only_chunks_without_a_wanted_row_are_skipped():
    result = scheduling.where_wanted(lambda x: x + 5, jnp.full(24, -1.0), np.arange(24) < 9)
    assert result.tolist() == [4] * 16 + [0] * 8


@pytest.mark.parametrize("chunk", [1, 8, 32])
def test_the_size_of_a_chunk_changes_no_result(chunk, monkeypatch):
    """Each row counts its own steps in the Collatz sequence."""
    monkeypatch.setattr(scheduling, "sizes", lambda: Sizes(16, chunk))

    def advance(state, _):
        n, steps = state
        return jnp.where(n % 2, 3 * n + 1, n // 2), steps + 1

    start = jnp.arange(1, 13), jnp.zeros(12, int)
    _, steps = scheduling.while_unfinished(lambda state: state[0] != 1, advance, start)
    assert steps.tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19, 6, 14, 9]
