"""Streams a model's outputs for each example under several distortions."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcjax.changes.change import Change
from rcjax.core.progress import counted, progress_bar
from rcjax.core.trees import stacked
from rcjax.data.batching import in_lists
from rcjax.data.streaming import readable
from rcjax.evaluation.answers import answers_of
from rcjax.evaluation.distortions import Unwarped, unwarped, warped
from rcjax.evaluation.examples import Examples, NothingReadableError
from rcjax.hosts.host import Output
from rcjax.hosts.predictor import Keep, Predictor, outputs_for
from rcjax.hosts.tasks import Task
from rcjax.models.finite import check_outputs
from rcjax.models.network import Features, layer_names

_GROUP = 32  # Examples whose outputs are held together.
_REPAIRED_BATCHES = 2  # Fewer than in a prediction, as whole layers may be kept.


class Looks(NamedTuple):
    """A few examples. The arrays after `truth` start with [examples, distortions].

    `truth` is the label or, without labels, the model's answer under the first distortion.
    """

    example: np.ndarray
    truth: np.ndarray
    answers: np.ndarray
    logits: np.ndarray
    kept: Any


def layers_of(output: Output) -> Features:
    """The outputs of a model's layers, in order."""
    layers = {name: output.features[name] for name in layer_names(output.features)}
    return {name: x.astype(jnp.float32) for name, x in (layers | {"logits": output.logits}).items()}


def looks(
    model: Predictor,
    examples: Examples,
    changes: Sequence[Change],
    keep: Keep | None = None,
    first_draw: int = 0,
) -> Iterator[Looks]:
    """Every readable example once. Rows of different changes share a batch."""
    labels = examples.labels_for(model)

    def read(index: int) -> list[tuple[tuple[int, int], Unwarped]]:
        rows, label = unwarped(examples, index, changes, model.preprocessing, first_draw)
        return [((index, label), row) for row in rows]

    def by_example(x: np.ndarray) -> np.ndarray:
        return x.reshape(-1, len(changes), *x.shape[1:])

    read_ones = readable(examples.indices.tolist(), read, examples.skipped)
    inputs = itertools.chain.from_iterable(each for _, each in read_ones)
    results = outputs_for(model, inputs, warped, _with_scores(model.task, keep), _REPAIRED_BATCHES)
    group = None
    with contextlib.ExitStack() as stack:
        bar = examples.bar
        if bar is None:
            total = len(examples) * len(changes)
            bar = stack.enter_context(progress_bar(None, "Measuring", total, unit="image"))
        for group in in_lists(counted(results, bar), _GROUP * len(changes)):
            keys, outputs = zip(*group, strict=True)
            logits, scores, kept = jax.tree.map(by_example, stacked(outputs))
            check_outputs((scores, kept), model.variables)  # A logit may be minus infinity.
            index, label = np.array(keys[:: len(changes)]).T
            answers = answers_of(model.task, logits)
            yield Looks(
                index, labels[label] if len(labels) else answers[:, 0], answers, logits, kept
            )
    if group is None:
        raise NothingReadableError


@functools.cache  # The same function, so that it is compiled once.
def _with_scores(task: Task, keep: Keep | None) -> Keep:
    return lambda output: (output.logits, task.scores(output.logits), keep and keep(output))
