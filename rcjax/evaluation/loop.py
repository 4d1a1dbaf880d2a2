"""The evaluation loop, which streams a model's outputs for each image under several changes."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcjax.changes.change import Change
from rcjax.core.errors import RcjaxError
from rcjax.core.progress import progress_bar
from rcjax.core.trees import stacked
from rcjax.data.batching import in_lists
from rcjax.data.streaming import readable
from rcjax.evaluation.eval_set import EvalSet, NothingReadableError
from rcjax.evaluation.inputs import Input, read_inputs, warp_inputs
from rcjax.hosts.host import Output
from rcjax.hosts.predictor import Keep, Predictor, outputs_for
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.hosts.tasks import Task
from rcjax.models.finite import check_outputs
from rcjax.models.network import Features, layer_names

_CHUNK_IMAGES, _CHUNK_ROWS = 32, 2048  # The most outputs that are held in memory together.


class Chunk(NamedTuple):
    """The outputs for a few images. The arrays after `truth` start with [images, changes].

    Attributes:
      example: each image's index in the data.
      truth: its label or, without labels, the model's answer under the first change.
      kept: what the caller's `keep` picked from each output.
    """

    example: np.ndarray
    truth: np.ndarray
    answers: np.ndarray
    logits: np.ndarray
    kept: Any


def evaluate(
    model: Predictor, data: EvalSet, changes: Sequence[Change], keep: Keep | None = None
) -> Iterator[Chunk]:
    """Runs a model on every readable image under each change. Different changes share a batch.

    `keep` picks what else is needed from an `Output`, before that leaves the accelerator.
    """
    if isinstance(model.task, SpatialTask):
        raise RcjaxError("The papers' measures aren't defined for boxes or masks. Use an audit.")
    labels = data.labels_for(model)

    def read(index: int) -> list[tuple[tuple[int, int], Input]]:
        inputs, label = read_inputs(data, index, changes, model.preprocessing)
        return [((index, label), each) for each in inputs]

    def by_image(x: np.ndarray) -> np.ndarray:
        return x.reshape(-1, len(changes), *x.shape[1:])

    images = readable(data.indices.tolist(), read, data.skipped)
    inputs = itertools.chain.from_iterable(each for _, each in images)
    results = outputs_for(model, inputs, warp_inputs, _kept(model.task, keep))
    total = len(data) * len(changes)
    rows = progress_bar(results, "Measuring", total, unit="image", leave=False, delay=1)
    chunk, chunk_images = None, min(_CHUNK_IMAGES, math.ceil(_CHUNK_ROWS / len(changes)))
    for chunk in in_lists(rows, chunk_images * len(changes)):
        keys, outputs = zip(*chunk, strict=True)
        answers, logits, scores, kept = jax.tree.map(by_image, stacked(outputs))
        check_outputs((scores, kept), model.variables)  # A logit may be minus infinity.
        index, label = np.array(keys[:: len(changes)]).T
        yield Chunk(index, labels[label] if len(labels) else answers[:, 0], answers, logits, kept)
    if chunk is None:
        raise NothingReadableError


def layers_of(output: Output) -> Features:
    """The outputs of a model's layers, in order."""
    layers = {name: output.features[name] for name in layer_names(output.features)}
    return {name: x.astype(jnp.float32) for name, x in (layers | {"logits": output.logits}).items()}


@functools.cache  # The same function each time, so that it is compiled once.
def _kept(task: Task, keep: Keep | None) -> Keep:
    return lambda x: (task.answer(x), x.logits, task.scores(x.logits), keep and keep(x))
