import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rcjax.repairing import scheduling

pytestmark = pytest.mark.every_jax


def test_only_chunks_without_a_wanted_row_are_skipped():
    result = scheduling.where_wanted(lambda x: x + 5, jnp.full(24, -1.0), np.arange(24) < 9, 8)
    assert result.tolist() == [4] * 16 + [0] * 8


@pytest.mark.parametrize("chunk", [None, 1, 4])
def test_a_function_changes_only_the_chosen_rows(chunk):
    seen, chosen = np.arange(9.0), np.arange(9) % 3 > 0
    found = jax.jit(lambda *x: scheduling.where_chosen(jnp.square, *x, chunk))(seen, -seen, chosen)
    np.testing.assert_array_equal(found, np.where(chosen, seen**2, -seen))


@pytest.mark.parametrize(
    ("chunk", "is_plain", "compile_it"),
    [
        (1, False, jax.jit),
        (8, False, jax.jit),
        (32, False, jax.jit),
        (8, True, jax.jit),
        (8, False, lambda f: f),
    ],
)
def test_the_schedule_changes_no_result(chunk, is_plain, compile_it):
    """Each row counts its own steps in the Collatz sequence, down to its own goal."""

    def advance(state, _):
        n, steps = state
        return jnp.where(n % 2, 3 * n + 1, n // 2), steps + 1

    def run(start, goals):
        wanted = None if is_plain else jnp.ones(12, bool)
        return scheduling.while_unfinished(
            lambda x, goal: x[0] != goal, advance, start, goals, wanted, chunk
        )

    _, steps = compile_it(run)((jnp.arange(1, 13), jnp.zeros(12, int)), jnp.array([1] * 11 + [4]))
    assert steps.tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19, 6, 14, 7]
