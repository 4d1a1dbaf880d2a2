import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rcjax.core import backends
from rcjax.core.sizes import Size
from rcjax.core.trees import by_chunks
from rcjax.data import batching

pytestmark = pytest.mark.every_jax


@pytest.mark.parametrize(("count", "size"), [(0, 4), (1, 4), (8, 4), (23, 4), (5, 1)])
def test_each_example_comes_back_in_order_and_only_padding_is_masked(count, size):
    traces = []

    @jax.jit
    def function(scale, batch, mask):
        traces.append(batch.shape)
        return scale * batch, mask, jnp.full(len(mask), mask.sum())

    examples = ((f"key{i}", np.float32([i, -1])) for i in range(count))
    found = list(batching.in_batches(function, [3], examples, size))
    assert [(key, x.tolist(), real) for key, (x, real, _) in found] == [
        (f"key{i}", [3 * i, -3], True) for i in range(count)
    ]
    assert sum(in_batch for _, (_, _, in_batch) in found[::size]) == count
    assert traces == [(1 if count == 1 else size, 2)] * bool(count)


@pytest.mark.parametrize(
    ("backend", "batch", "side", "piece"),
    [
        ("cpu", 16, 28, 16),
        ("cpu", 16, 224, 2),
        ("cpu", 6, 160, 2),
        ("cpu", 3, 400, 1),
        ("gpu", 4, 224, 4),
    ],
)
def test_pieces_give_the_rows_of_the_whole_batch(backend, batch, side, piece, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(backends, "_CPU", backends._CPU._replace(piece_pixels=2**17))  # Two cores.
    pixels = np.random.default_rng(0).random((batch, side, side, 1), np.float32)
    traces = []

    def function(x):
        traces.append(len(x))
        return {
            "corner": x[:, 0, :2],
            "largest": x.max((1, 2, 3)),
            "empty": x[:, 0, :0, 0],
            "no": None,
        }

    found = jax.jit(lambda x: by_chunks(function, x, batching.piece_size(batch, Size.of(side))))(
        pixels
    )
    assert traces == [piece]
    np.testing.assert_equal(jax.device_get(found), function(pixels))


def test_it_reads_only_a_few_batches_ahead():
    numbers = iter(range(1000))
    examples = ((number, np.float32(number)) for number in numbers)
    next(batching.in_batches(jax.jit(lambda batch, _: batch), [], examples, 4))
    assert next(numbers) <= 16 * jax.local_device_count()


@pytest.mark.parametrize(
    ("backend", "sizes"), [("cpu", [16, 16, 16, 1]), ("gpu", [128, 128, 64, 1])]
)
def test_huge_pictures_get_smaller_batches_of_whole_chunks(backend, sizes, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    pictures = [Size(28, 28), Size(224, 224), Size(320, 640), Size(8192, 8192)]
    assert list(map(batching.batch_size, pictures)) == sizes
    for size in map(Size.of, range(1, 1400, 7)):  # A repair skips padding only in whole chunks.
        assert batching.batch_size(size) % batching.chunk_size(size) == 0
