"""Each model's errors over the grid of ImageNet-C's corruptions and severities."""

import csv
import io
import statistics
from collections.abc import Iterator
from typing import Any

from rcjax.auditing.rows import Record
from rcjax.auditing.wording import percent
from rcjax.changes.imagenet_c import CORRUPTIONS
from rcjax.core.cells import text_cell
from rcjax.evaluation.outcome import Outcome


def corruption_errors(outcomes: dict[str, dict[Any, Outcome]]) -> dict[str, Any]:
    """The report's "imagenet_c", from each model's outcome under each corruption.

    The published mCE divides by AlexNet's errors on ImageNet, which say nothing of other photos. So
    "mce" is the plain mean, and "relative_mce" divides by the first model's errors instead.
    """
    models: dict[str, Any] = {}
    for name, own in outcomes.items():
        cells = [_cell(change, outcome) for change, outcome in own.items()]
        means = {
            kind: statistics.fmean(x["error"] for x in cells if x["corruption"] == kind)
            for kind in CORRUPTIONS
        }
        first = next(iter(models.values()))["means"] if models else means
        ratios = [means[kind] / first[kind] for kind in means if first[kind]]
        models[name] = {
            "cells": cells,
            "means": means,
            "mce": statistics.fmean(means.values()),
            "relative_mce": statistics.fmean(ratios) if ratios else None,
        }
    return {"severities": sorted({change.severity for change in own}), "models": models}


def _cell(change: Any, outcome: Outcome) -> dict[str, Any]:
    scores = outcome.scores()
    return {
        "corruption": change.kind,
        "severity": change.severity,
        "error": 1 - scores[outcome.metric],
        "interval": [1 - bound for bound in reversed(scores["interval"])],
        "images": scores["images"],
    }


def grid_rows(errors: Record, model: str) -> Iterator[list[str]]:
    """A heading, and then a row for each corruption and one for their mean, in percent."""
    own, severities = errors["models"][model], errors["severities"]
    has_mean = len(severities) > 1
    by_place = {(x["corruption"], x["severity"]): x["error"] for x in own["cells"]}
    yield ["corruption", *(f"severity {n}" for n in severities), *["mean"] * has_mean]
    for kind, mean in own["means"].items():
        yield [kind, *(percent(by_place[kind, n]) for n in severities), *[percent(mean)] * has_mean]
    means = [statistics.fmean(by_place[kind, n] for kind in CORRUPTIONS) for n in severities]
    yield ["mean", *map(percent, means), *[percent(own["mce"])] * has_mean]


def as_csv(errors: Record) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["model", "corruption", "severity", "images", "error", "low", "high"])
    for name, own in errors["models"].items():
        for x in own["cells"]:
            figures = (f"{figure:.4f}" for figure in (x["error"], *x["interval"]))
            writer.writerow(
                [text_cell(name), x["corruption"], x["severity"], x["images"], *figures]
            )
    return text.getvalue()
