"""Without labels, the host's answers on the clean photos stand in for them."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
from jaxtyping import Array

from rcjax.core import parallel
from rcjax.core.sizes import Size
from rcjax.data.loader import Batch
from rcjax.hosts.host import Host, answer
from rcjax.papers.rccnn.finetuning.method import HOST
from rcjax.training.step import Loss, Method, Variables


def with_teacher(method: Method, host: Host, size: Size) -> Method:
    """Trains toward the host's probabilities. The host gets its own size, and `method` `size`."""

    def loss(variables: Variables, frozen: Variables, batch: Batch, key: Array) -> Loss:
        targets = jax.nn.softmax(_logits(host, frozen[HOST], batch))
        return method.loss(variables, frozen, resized(batch, size)._replace(label=targets), key)

    return method._replace(loss=loss)


def pseudo_labelled(host: Host, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yields the batches, with the host's first choices as their labels."""
    variables = parallel.replicate(host.variables)
    for batch in batches:
        yield batch._replace(label=_labeller(host)(variables, (), batch))


def resized(batch: Batch, size: Size) -> Batch:
    shape = len(batch.image), *size, batch.image.shape[-1]
    if batch.image.shape == shape:
        return batch
    return batch._replace(image=jax.image.resize(batch.image, shape, "bilinear"))


@functools.lru_cache(maxsize=1)
def _labeller(host: Host) -> Any:
    def choose(variables: Variables, _: Any, batch: Batch) -> Array:
        return _logits(host, variables, batch).argmax(axis=-1)

    return parallel.over_batch(choose, per_example=True)


def _logits(host: Host, variables: Variables, batch: Batch) -> Array:
    return answer(host, variables, host.preprocessing.centre_crop(batch.image)).logits
