"""Without labels, the host's answers on the clean photos stand in for them."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
from jaxtyping import Array

from rcjax.core import parallel
from rcjax.data.loader import Batch
from rcjax.hosts.host import Host, answer
from rcjax.papers.rccnn.finetuning.method import HOST
from rcjax.training.step import Loss, Method, Variables


def taught(method: Method, host: Host, size: int) -> Method:
    """Takes batches at the host's size, where it answers best. `method` gets them at `size`."""

    def loss(variables: Variables, frozen: Variables, batch: Batch, key: Array) -> Loss:
        odds = jax.nn.softmax(_logits(host, frozen[HOST], batch))
        return method.loss(variables, frozen, resized(batch, size)._replace(label=odds), key)

    return method._replace(loss=loss)


def labelled(host: Host, batches: Iterable[Batch]) -> Iterator[Batch]:
    """The batches, with the host's first choices as their labels."""
    variables = parallel.replicate(host.variables)
    for batch in batches:
        yield batch._replace(label=_chooser(host)(variables, (), batch))


def resized(batch: Batch, size: int) -> Batch:
    count, side, _, channels = batch.image.shape
    if side == size:
        return batch
    shape = count, size, size, channels
    return batch._replace(image=jax.image.resize(batch.image, shape, "bilinear"))


@functools.lru_cache(maxsize=1)
def _chooser(host: Host) -> Any:
    def choose(variables: Variables, _: Any, batch: Batch) -> Array:
        return _logits(host, variables, batch).argmax(axis=-1)

    return parallel.over_batch(choose, per_example=True)


def _logits(host: Host, variables: Variables, batch: Batch) -> Array:
    return answer(host, variables, host.preprocessing.centre_crop(batch.image)).logits
