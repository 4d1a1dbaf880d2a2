"""Streams a model's outputs for each example under several distortions."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import grain
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.errors import RcjaxError
from rcjax.core.progress import progress_bar
from rcjax.data.images import BrokenImageError, Picture
from rcjax.data.loader import read_ahead
from rcjax.evaluation.distortions import Distortion, Unwarped, squares
from rcjax.evaluation.examples import Examples
from rcjax.hosts.predictor import PADDING, Apply, Output, Predictor, batch_size
from rcjax.models.finite import check_outputs
from rcjax.models.network import Features, layer_names

T = TypeVar("T")

_GROUP = 32  # Examples whose outputs are held together.

# Picks what a measure needs from a batch's output, before it leaves the accelerator.
Keep = Callable[[Output], Any]


class Looks(NamedTuple):
    """A few examples. `logits` and the arrays in `kept` start with [examples, distortions].

    `truth` is the label or, without labels, the model's answer under the first distortion.
    """

    example: np.ndarray
    truth: np.ndarray
    logits: np.ndarray
    kept: Any


def layers_of(output: Output) -> Features:
    """The outputs of a model's layers, in order, without what else it reports."""
    features = {name: output.features[name] for name in layer_names(output.features)}
    features.pop("repaired", None)  # A second name for the last map.
    layers = {name: x for name, x in features.items() if x.ndim in (2, 4)}
    return {name: x.astype(jnp.float32) for name, x in (layers | {"logits": output.logits}).items()}


def nothing(_: Output) -> None:
    return None


def looks(
    model: Predictor, examples: Examples, distortions: Sequence[Distortion], keep: Keep = nothing
) -> Iterator[Looks]:
    """Every readable example once. Rows of different distortions share a batch."""
    labels, size = examples.labels_for(model), batch_size(model, 32 if model.changes else 16)
    variables, group = jax.device_put(model.variables), None
    run = functools.partial(_run, model.apply, model.preprocessing.crop, keep, variables)
    with contextlib.ExitStack() as stack:
        bar = examples.bar
        if bar is None:
            total = len(examples) * len(distortions)
            bar = stack.enter_context(progress_bar(None, "Measuring", total, unit="image"))
        for group in _in_lists(_read(model, examples, distortions), _GROUP):
            rows = (
                (square, distortion, index)
                for index, _, fitted in group
                for square, distortion in zip(fitted, distortions, strict=True)
            )
            parts = []
            for batch in _in_lists(rows, size):
                padded = Unwarped.of(batch + batch[:1] * (size - len(batch)))
                parts.append(jax.device_get(run(padded, np.arange(size) < len(batch))))
                bar.update(len(batch))
            logits, kept = _by_example(parts, len(group), len(distortions))
            # A logit of minus infinity only rules its class out.
            check_outputs((logits.max(axis=-1), kept), model.variables)
            index, label = np.array([example[:2] for example in group]).T
            yield Looks(
                index, labels[label] if len(labels) else logits[:, 0].argmax(1), logits, kept
            )
    if group is None:
        raise RcjaxError("None of the images can be read. Check the files named.")


def _read(
    model: Predictor, examples: Examples, distortions: Sequence[Distortion]
) -> Iterator[tuple[int, int, list[Picture]]]:
    dataset = examples.dataset(model.preprocessing.exif)

    def read(position: int) -> list[tuple[int, int, list[Picture]]]:
        index = int(examples.indices[position])
        try:
            photo, label = dataset.read(index)
        except BrokenImageError as error:
            examples.skipped.add(error)
            return []
        return [(index, label, squares(photo, index, distortions, model.preprocessing))]

    return itertools.chain.from_iterable(read_ahead(grain.MapDataset.range(len(examples)), read))


def _in_lists(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(itertools.islice(iterator, size)), [])


def _by_example(batches: list[Any], examples: int, distortions: int) -> Any:
    def join(*parts: np.ndarray) -> np.ndarray:
        rows = np.concatenate(parts)[: examples * distortions]
        return rows.reshape(examples, distortions, *rows.shape[1:])

    return jax.tree.map(join, *batches)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(
    apply: Apply, crop: int, keep: Keep, variables: Any, batch: Unwarped, mask: Array
) -> tuple[Array, Any]:
    output = apply(variables, jnp.where(mask[:, None, None, None], batch.pixels(crop), PADDING))
    return output.logits, keep(output)
