"""Scores a model and its host on changed images, by accuracy and by feature correlation."""

import collections
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rcjax.changes.change import Change
from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.geometry import resize, turn
from rcjax.data.loader import Batch
from rcjax.evaluation.correlations import channel_correlation, correlation
from rcjax.hosts.host import Findings
from rcjax.hosts.predictor import Apply, Predictor
from rcjax.models.finite import check_outputs
from rcjax.papers.feature_lenses.changes import apply_change


class _Outputs(NamedTuple):
    logits: Array
    last_map: Any  # A baseline with a network of its own has none.
    findings: Findings


def score_changes(
    model: Predictor,
    host: Predictor,
    batches: Iterable[Batch],
    changes: Mapping[str, Change],
    *,
    labelled: bool,
) -> tuple[dict[str, dict[str, float]], int]:
    """Returns the means as [measure][change], and the number of images.

    A model is given the changed pixels and nothing else. The upright image is only the reference
    for correlations and, where there are no labels, for the host's answer that stands in for one.
    """
    assert host.host, "Lenses sit in a network."
    last = host.host.taps[-1].name
    run_model, run_host = (
        functools.partial(_runner(p.apply, last), parallel.replicate(p.variables), None)
        for p in (model, host)
    )
    totals: dict[str, Any] = collections.defaultdict(collections.Counter)
    examples = 0
    for batch in batches:
        examples += int(batch.mask.sum())
        upright = host.preprocessing.centre_crop(batch.image)
        reference = run_host(upright)
        label = batch.label if labelled else reference.logits.argmax(axis=-1)
        for name, change in changes.items():
            pixels, turns = jax.device_get(_change(change, upright, batch.index))
            of_host = reference if name == "none" else run_host(pixels)
            of_model = of_host if model is host else run_model(pixels)
            measures = _measure(of_model, of_host, reference.last_map, label, turns)
            for measure, values in jax.device_get(measures).items():
                totals[measure][name] += float(values[batch.mask].sum(dtype=float))
    examples, by_process = sum(parallel.gather(examples)), parallel.gather(totals)
    if not examples:
        raise RcjaxError("None of the test images can be read. Check the files named.")
    means = {
        measure: {
            name: sum(each[measure][name] for each in by_process) / examples for name in names
        }
        for measure, names in totals.items()
    }
    # Only the host's are checked. While lenses train, the trainer says when they have diverged.
    check_outputs(means["host_correlation"])
    return means, examples


@functools.partial(jax.jit, static_argnums=0)
def _change(change: Change, pixels: Array, index: Array) -> tuple[Array, Array]:
    """The key is fixed, so every method and seed meets the same images."""
    return apply_change(change, pixels, jax.random.fold_in(jax.random.key(0), 1), index)


@functools.lru_cache(maxsize=8)  # A run scores one model many times, and should compile once.
def _runner(apply: Apply, last: str) -> Callable[..., _Outputs]:
    def run(variables: Any, _: None, pixels: Array) -> _Outputs:
        output = apply(variables, pixels)
        return _Outputs(output.logits, output.features.get(last), output.findings)

    return parallel.over_batch(run, per_example=True)


@jax.jit
def _measure(
    model: _Outputs, host: _Outputs, upright: Array, label: Array, turns: Array
) -> dict[str, Array]:
    rows = jnp.arange(len(label))
    # The dual transform puts the host's map where the upright one is, before they are compared.
    turned_back = jnp.stack([turn(host.last_map, -q) for q in range(4)])[turns, rows]
    aligned = resize(turned_back.astype(jnp.float32), upright.shape[1], align_corners=True)
    _, best = jax.lax.top_k(host.logits, min(5, host.logits.shape[-1]))
    measures = {
        "top1": model.logits.argmax(axis=-1) == label,
        "loss": optax.softmax_cross_entropy_with_integer_labels(model.logits, label),
        "host_top1": host.logits.argmax(axis=-1) == label,
        "host_top5": (best == label[:, None]).any(axis=-1),
        "host_correlation": correlation(aligned, upright),
        "host_channel_correlation": channel_correlation(host.last_map, upright),
    }
    found = model.findings
    if found.repaired is not None:
        known = model.logits if found.logits_by_turn is None else found.logits_by_turn[rows, turns]
        measures["top1_known"] = known.argmax(axis=-1) == label
        measures["correlation"] = correlation(found.repaired, upright)
        measures["channel_correlation"] = channel_correlation(found.repaired, upright)
    if found.turn is not None:
        measures["turn_top1"] = found.turn == turns
    return measures
