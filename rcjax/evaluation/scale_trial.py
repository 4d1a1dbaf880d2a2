"""Finds how a classifier's pixels are scaled, by trying the usual ways on labelled photos.

Accuracy alone is too coarse to tell two near scales apart, and the plain loss would favour the one
that makes the model bolder. So they are compared by the loss at each one's best temperature.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import optimize, special, stats

from rcjax.core.errors import RcjaxError
from rcjax.core.paths import PathLike
from rcjax.core.progress import job, progress_bar
from rcjax.core.trees import rows
from rcjax.data.batching import batch_size, in_batches
from rcjax.data.dataset import Source
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.sources import open_source
from rcjax.data.streaming import SkippedImages, readable
from rcjax.hosts.classes import label_indices
from rcjax.hosts.host import Host, output_of
from rcjax.hosts.importers.conventions import CONVENTIONS, Convention
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.tasks import CLASSES

_ROUNDS = 64, 128, 256, 512, 1000  # The photos after which the clear losers drop out.
_SIGNIFICANCE = 0.002  # Strict, as each is looked at in every round.
_FEWEST = 20


class _Scores(NamedTuple):
    """A convention's results, with a row for each photo so far."""

    logits: Float[np.ndarray, "photos classes"]
    labels: Int[np.ndarray, "photos"]

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.logits.argmax(axis=1) == self.labels))

    def losses(self) -> Float[np.ndarray, "photos"]:
        logits = np.nan_to_num(self.logits.astype(float))
        logits /= logits.std(axis=1).mean() + 1e-12

        def at(sharpness: float) -> np.ndarray:
            beliefs = special.log_softmax(sharpness * logits, axis=1)
            return -beliefs[np.arange(len(beliefs)), self.labels]

        return at(optimize.minimize_scalar(lambda x: at(x).mean(), bounds=(0, 20)).x)


def open_trial_photos(photos: PathLike) -> Source:
    source = open_source(photos)
    if len(source.classes) < 2 or source.train.size < _FEWEST:
        raise RcjaxError(
            f"--photos needs at least {_FEWEST} labelled photos, in a subfolder for each class. A "
            "few hundred are better."
        )
    return source


def with_best_scale(imported: Imported, photos: Source, name: str) -> Imported:
    """Gives the host the scale that clearly fits best, or raises an error with the scores."""
    host = imported.host
    if "usual" not in (imported.origins["mean"], imported.origins["std"]):
        note = "The model says how its pixels are scaled, so the photos weren't needed."
        return imported._replace(notes=[*imported.notes, note])
    if host.task is not CLASSES:
        raise RcjaxError(
            f"--photos scores a model's classes, and {name} gives {host.task.description}. Give "
            "--mean and --std."
        )
    scores, remaining = _try_scales(host, photos, name)
    # The longer one lasted, the better it did.
    ranked = sorted(
        scores,
        key=lambda x: (x not in remaining, -len(scores[x].labels), scores[x].losses().mean()),
    )
    table = _table({each: scores[each] for each in ranked})
    if not _beats_chance(scores[ranked[0]]):
        verdict = (
            f"With no usual scale does {name} beat chance. Check its --size and its --classes:"
        )
        raise RcjaxError("\n".join([verdict, *table]))
    if len(remaining) > 1:
        verdict = (
            f"No scale is clearly the best for {name}: the first {len(remaining)} are too close. "
            "Give more photos, or the flags that match your training code:"
        )
        raise RcjaxError("\n".join([verdict, *table]))
    return imported._replace(
        host=dataclasses.replace(host, preprocessing=_scaled(host.preprocessing, ranked[0])),  # type: ignore[type-var]
        origins={**imported.origins, "mean": "measured", "std": "measured"},
        notes=[
            *imported.notes,
            "\n".join(["The first of these scales clearly fits the labels best:", *table]),
        ],
    )


def _table(ranked: dict[Convention, _Scores]) -> list[str]:
    """Compares each convention with the first, on the photos that it saw before it dropped out."""
    first, lines = next(iter(ranked.values())), ["  photos   right  the first  flags"]
    for convention, own in ranked.items():
        rival = rows(first, slice(count := len(own.labels)))
        lines.append(f"{count:>8,}{own.accuracy:>8.1%}{rival.accuracy:>11.1%}  {convention.flags}")
    return [*lines, "`the first` is the first row's score on the same photos. Losers stop early."]


def _try_scales(
    host: Host, photos: Source, name: str
) -> tuple[dict[Convention, _Scores], list[Convention]]:
    """Returns each convention's scores, and the conventions that no other clearly beats."""
    fit, dataset = host.preprocessing, photos.train.for_scale(host.preprocessing.scale)
    places = label_indices(photos.classes, host.classes, name, by_index=bool(dataset.paths))
    order = np.random.RandomState(0).permutation(dataset.size)[: _ROUNDS[-1]].tolist()

    def read(index: int) -> tuple[int, np.ndarray]:
        picture, label = dataset.read(index)
        return places[label], fit.fit(picture)

    examples = [each for _, each in readable(order, read, SkippedImages())]
    if len(examples) < _FEWEST:
        raise RcjaxError(f"Fewer than {_FEWEST} of the photos can be read. Check the files named.")

    @jax.jit
    def run(variables: Any, inputs: Array, _: Array) -> Array:
        return output_of(host, host.run(variables, inputs)).logits

    remaining = _candidates(fit, is_grey=all(np.ptp(x, axis=-1).max() == 0 for _, x in examples))
    results: dict[Convention, list[tuple[int, np.ndarray]]] = {each: [] for each in remaining}
    variables, start, scores = jax.device_put(host.variables), 0, {}
    with job("Trying scales"):
        for stop in _ROUNDS:
            some, left, start = examples[start:stop], max(1, len(examples) - start), stop
            bar = progress_bar(None, "Scales", len(remaining), share=len(some) / left)
            for each in remaining if some else ():
                scaled = _scaled(fit, each)
                inputs = ((label, scaled.normalise(x[None])[0]) for label, x in some)
                results[each] += in_batches(run, [variables], inputs, batch_size(fit.input_size))
                labels, logits = map(np.array, zip(*results[each], strict=True))
                scores[each] = _Scores(logits, labels)
                bar.update()
            if len(remaining := _unbeaten({x: scores[x].losses() for x in remaining})) == 1:
                break
    return scores, remaining


def _candidates(fit: Preprocessing, *, is_grey: bool) -> list[Convention]:
    """Lists the conventions in RGB and BGR, unless the order is known or the photos are grey."""
    usual = CONVENTIONS[fit.channels]
    if fit.bgr:
        return [each._replace(bgr=True) for each in usual]
    return usual + [each._replace(bgr=not each.bgr) for each in usual if not is_grey]


def _scaled(fit: Preprocessing, convention: Convention) -> Preprocessing:
    return dataclasses.replace(fit, **convention.fields(fit.channels))


def _unbeaten(losses: dict[Convention, np.ndarray]) -> list[Convention]:
    best = min(losses.values(), key=np.mean)

    def is_beaten(own: np.ndarray) -> bool:
        error = stats.sem(own - best)
        return np.mean(own - best) > stats.t.isf(_SIGNIFICANCE, len(own) - 1) * error

    return [each for each, own in losses.items() if not is_beaten(own)]


def _beats_chance(scores: _Scores) -> bool:
    """Chance is what always answering the commonest class would get."""
    count, commonest = len(scores.labels), np.bincount(scores.labels).max()
    right = round(scores.accuracy * count)
    test = stats.binomtest(right, count, commonest / count, alternative="greater")
    return test.pvalue < _SIGNIFICANCE
