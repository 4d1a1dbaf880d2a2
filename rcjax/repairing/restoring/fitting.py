"""From a host and photos to stacks for named changes, and from any stacks to a restorer."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rcjax.changes.change import Change
from rcjax.changes.names import COMMON
from rcjax.core.progress import part
from rcjax.repairing.examples import Examples, Variant
from rcjax.repairing.restoring import gate_fitting
from rcjax.repairing.restoring.advice import warning_for
from rcjax.repairing.restoring.gate_fitting import Case
from rcjax.repairing.restoring.restorer import Restorer, Stack
from rcjax.repairing.restoring.stack_fitting import StackFitter
from rcjax.repairing.scores import Score
from rcjax.repairing.workspace import Workspace

_TRIAL_PHOTOS = 32  # To see whether a change moves the host.


def warnings_for(
    fitter: StackFitter, examples: Examples, changes: Mapping[str, Change]
) -> dict[str, str]:
    def trial(change: Change) -> Score:
        pixels = examples.pixels(examples.able_to_show(change)[:_TRIAL_PHOTOS], Variant(change))
        return fitter.targets.score(fitter.passes, None, pixels)

    found = {x: warning_for(x, changes[x], examples.shrink_much(), trial) for x in changes}
    return {name: warning for name, warning in found.items() if warning}


def fit_cases(fitter: StackFitter, examples: Examples, changes: Mapping[str, Change]) -> list[Case]:
    """A case for each band of each change. Every choice is made on the photos that are held out."""

    def bands_of(change: Change) -> list[Change]:
        # The gate sees a photo before it is turned upright, and so can't tell a direction.
        return (not examples.turns and change.sectors()) or change.bands()

    bands = [(name, band) for name, change in changes.items() for band in bands_of(change)]
    cases, latest = [], dict[str, Stack]()
    for place, (name, band) in enumerate(bands):
        title, near = f"Lenses {place + 1} of {len(bands)}", latest.get(band.name)
        share = 0.5 if near else 1  # A lens that was trained for a nearby strength is half done.
        fit = functools.partial(fitter.fit_change, examples, title, name, band, share, near)
        with part(1 / (len(bands) - place), title):
            scored = fitter.work.stage(f"stack-{place}", fit)
        if scored:
            latest[band.name] = scored.stack
        is_unnamed = COMMON in (changes[name], *changes[name].parts)
        cases.append(Case(scored if scored and scored.helps else None, band, None, is_unnamed))
    # The stack for dark+noise would ruin a photo that has only one of the two.
    parts = {x.name: x for change in changes.values() for x in change.parts}
    return cases + [Case(None, x) for name, x in parts.items() if name not in examples.changes]


def fit_restorer(work: Workspace, examples: Examples, cases: Sequence[Case]) -> Restorer | None:
    """None if no case has a stack."""
    if not (stacks := tuple(case.scored.stack for case in cases if case.scored)):
        return None
    gate = work.stage("gate", lambda: gate_fitting.fit_gate(work, examples, cases))
    return Restorer(gate, stacks)


def describe_stacks(cases: Sequence[Case], name: str) -> dict[str, Any]:
    """For a change's row in the report."""
    own = [x for x in cases if x.scored and x.scored.stack.change == name]
    row: dict[str, Any] = {"stacks": [list(x.scored.stack.taps) for x in own if x.scored]}
    if known := [x.scored.after.agreement for x in own if x.scored and x.photos is None]:
        row["if_known"] = np.mean(known).item()
    return row if own else {}
