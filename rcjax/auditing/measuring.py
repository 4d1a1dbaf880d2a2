"""Runs every measure on every model, and gathers the content of report.json."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

from rcjax.auditing.measure import Measure, Plan
from rcjax.auditing.summary import summarise
from rcjax.changes.names import has_family
from rcjax.core.errors import RcjaxError
from rcjax.core.progress import progress_bar
from rcjax.data.images import BrokenImageError
from rcjax.evaluation import invariance, outcomes, sweeps
from rcjax.evaluation.distortions import DISTORTIONS, named
from rcjax.evaluation.examples import Examples
from rcjax.hosts.predictor import Predictor

_GALLERY = 8


MEASURES = [
    Measure(
        lambda model, sample, _: sweeps.worst_case(model, sample),
        lambda size, _: size * (1 + sweeps.WORST_OF),
    ),
    Measure(
        lambda model, sample, plan: sweeps.sweep(model, sample, plan.steps),
        lambda size, plan: size * (1 + len(sweeps.sweep_distortions(plan.steps))),
    ),
    Measure(
        lambda model, sample, _: invariance.consistency(model, sample), lambda size, _: size * 2
    ),
    Measure(
        lambda model, sample, plan: sweeps.spin(model, sample, plan.spin_step),
        lambda _, plan: 1 + 360 // plan.spin_step,
    ),
]

FULL = Plan(None, None, 100, sweeps.STEPS, 1)
QUICK = Plan(1000, 112, 24, sweeps.COARSE_STEPS, 6)


def measure(models: Mapping[str, Predictor], examples: Examples, plan: Plan) -> dict[str, Any]:
    for name, model in models.items():  # A mismatch should be found before the long wait.
        examples.labels_for(model, name)
    examples, names = _readable_first(examples), _distortions(models)
    total = len(models) * _passes(plan, examples, len(names))
    with progress_bar(None, "Auditing", total, unit="image") as bar:
        examples = dataclasses.replace(examples, bar=bar)
        seen = {name: _outcomes(model, examples, names, plan) for name, model in models.items()}
        sample = examples.at_most(plan.sample)
        entries = [
            {
                "name": name,
                **outcomes.scores(seen[name], labelled=bool(examples.classes)),
                **{k: v for each in MEASURES for k, v in each.run(model, sample, plan).items()},
                "failures": outcomes.failures(model, examples, seen[name], None, _GALLERY),
            }
            for name, model in models.items()
        ]

    def fixed(name: str, by: str) -> list[dict[str, Any]]:
        return outcomes.failures(models[name], examples, seen[name], seen[by], _GALLERY)

    comparisons = [
        {
            "first": first,
            "second": second,
            "differences": outcomes.differences(seen[first], seen[second]),
            "fixed_by_second": fixed(first, by=second),
            "fixed_by_first": fixed(second, by=first),
        }
        for first, second in itertools.combinations(models, 2)
    ]
    return {
        "labelled": bool(examples.classes),
        "summary": summarise(entries, comparisons),
        "models": entries,
        "comparisons": comparisons,
        "example": int(examples.indices[0]),
        "skipped_images": examples.skipped.names(),
    }


def _passes(plan: Plan, examples: Examples, distortions: int) -> int:
    limits = plan.clean, plan.distorted, plan.sample
    clean, distorted, sample = (len(examples.at_most(limit)) for limit in limits)
    scored = distorted * distortions + clean * (clean > distorted)
    return scored + sum(each.passes(sample, plan) for each in MEASURES)


def _distortions(models: Mapping[str, Predictor]) -> list[str]:
    """The usual ones, and any other built-in change that a model was repaired against."""
    repaired = named(
        name for model in models.values() for name in model.changes if has_family(name)
    )
    return [
        *DISTORTIONS,
        *(n for n, change in repaired.items() if change not in DISTORTIONS.values()),
    ]


def _outcomes(
    model: Predictor, examples: Examples, names: list[str], plan: Plan
) -> outcomes.Outcomes:
    distorted, clean = examples.at_most(plan.distorted), examples.at_most(plan.clean)
    seen = outcomes.outcomes(model, distorted, names)
    return seen | outcomes.outcomes(model, clean, ()) if len(clean) > len(distorted) else seen


def _readable_first(examples: Examples) -> Examples:
    """The first example is the one that the report shows by itself."""
    for start, index in enumerate(examples.indices.tolist()):
        try:
            examples.dataset(True).read(index)
        except BrokenImageError as error:
            examples.skipped.add(error)
        else:
            return dataclasses.replace(examples, indices=examples.indices[start:])
    raise RcjaxError("None of the images can be read. Check the files named.")
