"""Confidence intervals, which are at 95% unless another level is given."""

import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

SIGNIFICANCE = 0.05  # A p-value below this rules out chance.


def interval(hits: Bool[np.ndarray, "examples"]) -> list[float]:
    """Wilson's interval for a proportion."""
    bounds = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return [float(bound) for bound in bounds]


def difference(
    before: Bool[np.ndarray, "examples"], after: Bool[np.ndarray, "examples"], level: float = 0.95
) -> dict[str, Any]:
    """The change in a proportion on the same examples.

    The interval is Agresti and Min's, and the p-value is that of McNemar's exact test.
    """
    gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
    size = len(before) + 2  # Half an example is added to each cell of the table.
    centre = (gained - lost) / size
    z = float(stats.norm.ppf((1 + level) / 2))
    margin = z * math.sqrt(((gained + lost + 1) / size - centre**2) / size)
    return {
        "difference": (gained - lost) / len(before),
        "interval": [max(centre - margin, -1), min(centre + margin, 1)],
        "p": float(stats.binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0,
    }


def jackknife_interval(scores: Float[np.ndarray, "1+parts"]) -> list[float]:
    """For a score from 0 to 1 on all the examples, and then on all but each part of them."""
    return np.clip(jackknife_difference(0 * scores, scores)["interval"], 0, 1).tolist()


def jackknife_difference(
    before: Float[np.ndarray, "1+parts"], after: Float[np.ndarray, "1+parts"], level: float = 0.95
) -> dict[str, Any]:
    """As `difference`, for such scores. The interval and the p-value are Student's."""
    change, *others = (after - before).tolist()
    if not others:
        return {"difference": change, "interval": [-1.0, 1.0], "p": 1.0}
    error, t = math.sqrt((len(others) - 1) * np.var(others)), stats.t(len(others) - 1)
    margin = error * float(t.ppf((1 + level) / 2))
    return {
        "difference": change,
        "interval": [max(change - margin, -1), min(change + margin, 1)],
        "p": float(2 * t.sf(abs(change) / (error + 1e-9))),
    }
