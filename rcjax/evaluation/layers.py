"""How much each layer of a model changes when its input is transformed."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from rcjax.evaluation.eval_set import EvalSet
from rcjax.evaluation.inputs import PAPER_CHANGES
from rcjax.evaluation.loop import evaluate, layers_of
from rcjax.hosts.host import Output
from rcjax.hosts.predictor import Predictor

_MAX_UNITS = 2048  # A layer's score is a mean over units, so a sample of them estimates it.
_FIRING_RATE, _BEST_SHARE = 0.01, 0.2

Units = Mapping[str, Float[np.ndarray, "images changes units"]]


def flat_layers(output: Output) -> Mapping[str, Array]:
    """Each layer's output as a vector. The dict is ordered, because JAX would sort a plain one."""
    return collections.OrderedDict((n, x.reshape(len(x), -1)) for n, x in layers_of(output).items())


def sampled_units(output: Output) -> Mapping[str, Array]:
    return collections.OrderedDict(
        (name, x[:, np.sort(np.random.RandomState(0).permutation(x.shape[1])[:_MAX_UNITS])])
        for name, x in flat_layers(output).items()
    )


class InvarianceScore:
    """The invariance score of Goodfellow et al. (2009), from streamed activations.

    A unit fires above a threshold that 1% of clean inputs reach. Its score is how often it still
    fires on transformed copies of those inputs, over how often it fires on clean ones. It is tried
    with either sign, and a layer's score is the mean of its best fifth of units.
    """

    def __init__(
        self, clean: Iterable[Units], examples: int, columns: Mapping[str, Sequence[int]]
    ) -> None:
        """Sets the thresholds. `columns` has the changes that are copies, for each transform."""
        firings = max(1, round(_FIRING_RATE * examples))
        top: dict[str, np.ndarray] = {}
        for units in clean:
            for layer, x in units.items():
                x = _with_both_signs(x[:, 0])
                top[layer] = np.sort(np.concatenate([top.get(layer, x[:0]), x]), 0)[-firings - 1 :]
        # Midway to the next input, so that rounding can't silence an invariant unit.
        self._thresholds = {layer: x[:2].mean(axis=0) for layer, x in top.items()}
        self._columns, self._examples = columns, 0
        self._fired: dict[str, Any] = collections.defaultdict(int)
        self._still_fired: dict[tuple[str, str], Any] = collections.defaultdict(int)

    def add(self, units: Units) -> None:
        """Counts the firings for some images, whose first change must be none."""
        for layer, x in units.items():
            fires = _with_both_signs(x) >= self._thresholds[layer]
            self._fired[layer] += fires[:, 0].sum(axis=0)
            for kind, columns in self._columns.items():
                self._still_fired[kind, layer] += (fires[:, 0] * fires[:, columns].mean(1)).sum(0)
        self._examples += len(x)

    def scores(self) -> dict[str, dict[str, float]]:
        """The score of each layer, as [transform][layer]."""
        return {
            kind: {layer: self._score(kind, layer) for layer in self._fired}
            for kind in self._columns
        }

    def _score(self, kind: str, layer: str) -> float:
        fired = np.maximum(self._fired[layer], 1)
        by_sign = (self._still_fired[kind, layer] / fired) / (fired / self._examples)
        by_unit = np.sort(by_sign.reshape(2, -1).max(axis=0))
        return float(by_unit[-max(1, round(_BEST_SHARE * len(by_unit))) :].mean())


def _with_both_signs(x: np.ndarray) -> np.ndarray:
    return np.concatenate([x, -x], axis=-1)


def consistency(model: Predictor, data: EvalSet) -> dict[str, Any]:
    """RC-CNN's Figure 5: each layer's loss between two randomly rotated views.

    "relative_consistency" divides it by the loss between views of different examples, so that a
    model gains nothing from small activations.
    """
    views = [PAPER_CHANGES["R"]] * 2
    losses: dict[str, Any] = collections.defaultdict(float)
    sums: dict[str, Any] = collections.defaultdict(float)
    products: dict[str, Any] = collections.defaultdict(float)
    count = 0
    for chunk in evaluate(model, data, views, flat_layers):
        count += len(chunk.example)
        for layer, x in chunk.kept.items():
            losses[layer] += np.square(x[:, 0] - x[:, 1]).sum(dtype=float) / 2
            sums[layer] += x.sum(axis=0, dtype=float)
            products[layer] += np.einsum("eu,eu->", x[:, 0], x[:, 1], dtype=float)

    def relative(layer: str) -> float:
        # Summed over all pairs of different examples, without holding any of them.
        excess = (count * products[layer] - sums[layer][0] @ sums[layer][1]) / max(count - 1, 1)
        return float(losses[layer] / max(losses[layer] + excess, 1e-30))

    return {
        "consistency": {layer: float(loss / count) for layer, loss in losses.items()},
        "relative_consistency": {layer: relative(layer) for layer in losses},
    }
