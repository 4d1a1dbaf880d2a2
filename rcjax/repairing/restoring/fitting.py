"""From a host and photos to a restorer. Every choice is made on the photos that are held out."""

import functools
from typing import Any

import numpy as np

from rcjax.changes.change import Change
from rcjax.changes.names import has_family
from rcjax.core.trees import count
from rcjax.repairing.examples import Examples, Variant
from rcjax.repairing.restoring import gate_fitting
from rcjax.repairing.restoring.advice import warning_for
from rcjax.repairing.restoring.lens_training import new_pixel_lens
from rcjax.repairing.restoring.passes import Passes
from rcjax.repairing.restoring.poses import best_pose, posed
from rcjax.repairing.restoring.restorer import RestoredHost, Restorer, Stack
from rcjax.repairing.restoring.stack_fitting import ScoredStack, StackFitter
from rcjax.repairing.restoring.targets import find_targets
from rcjax.repairing.scores import Score
from rcjax.repairing.workspace import Workspace

_TRIAL_PHOTOS = 32  # To see whether a change moves the host, and whether it turns pictures.
_WORTH_FITTING, _WORTH_KEEPING = 0.01, 0.9  # A distance, and the share of it that may be left.


def fit_restorer(
    model: RestoredHost, examples: Examples, work: Workspace
) -> tuple[Restorer | None, dict[str, dict[str, Any]]]:
    """The restorer, if any stack helps, and what was chosen for each degradation's name."""
    if not examples.degradations:
        return None, {}
    passes = Passes(model)
    fitter = StackFitter(work, passes, find_targets(passes, examples), len(examples.held_out))

    def trial(change: Change) -> Score:
        pixels = examples.pixels(examples.able_to_show(change)[:_TRIAL_PHOTOS], Variant(change))
        return fitter.targets.score(passes, None, pixels)

    rows: dict[str, dict[str, Any]] = {name: {} for name in examples.degradations}
    for name, change in examples.degradations.items():
        if warning := warning_for(name, change, examples.shrink_much(), trial):
            rows[name]["warning"] = warning

    bands = [(name, x) for name, change in examples.degradations.items() for x in change.bands()]
    stacks = _helpful_stacks(fitter, examples, bands)
    for name, row in rows.items():
        if own := [x for x in stacks.values() if x.stack.change == name]:
            row["stacks"] = [list(x.stack.taps) for x in own]
            row["if_known"] = np.mean([x.after.agreement for x in own]).item()
    if not stacks:
        return None, rows

    def fit_gate() -> Any:
        labels = {place: number for number, place in enumerate(stacks, 1)}
        labelled = [(labels.get(place, 0), band) for place, (_, band) in enumerate(bands)]
        # The stack for dark+noise would ruin a photo that has only one of the two.
        parts = {x.name: x for change in examples.degradations.values() for x in change.parts}
        labelled += [(0, part) for name, part in parts.items() if name not in examples.changes]
        samples = gate_fitting.sample(work, examples, labelled)
        return gate_fitting.fit_gate(work, samples, list(stacks.values()))

    return Restorer(work.stage("gate", fit_gate), tuple(x.stack for x in stacks.values())), rows


def _helpful_stacks(
    fitter: StackFitter, examples: Examples, bands: list[tuple[str, Change]]
) -> dict[int, ScoredStack]:
    """The stacks that are worth keeping, by the place of their band."""
    stacks: dict[int, ScoredStack] = {}
    latest: dict[str, Stack] = {}
    for place, (name, band) in enumerate(bands):
        title = f"Lenses {place + 1} of {len(bands)}"
        fit = functools.partial(_fit_stack, fitter, examples, title, name, band, latest.get(name))
        if scored := fitter.work.stage(f"stack-{place}", fit):
            latest[name] = scored.stack
            if scored.after.distance < _WORTH_KEEPING * scored.before.distance:
                stacks[place] = scored
    return stacks


def _fit_stack(
    fitter: StackFitter, examples: Examples, title: str, name: str, band: Change, near: Stack | None
) -> ScoredStack | None:
    """Starts from the stack for a `near` strength, if there is one. None if no stack is needed."""
    clean, held_out = fitter.targets.pixels, fitter.held_out
    changed = examples.pixels(examples.able_to_show(band)[: count(clean)], Variant(band))
    before = fitter.targets.score(fitter.passes, None, changed[:held_out])
    if before.distance < _WORTH_FITTING and before.agreement >= 0.97:  # Scores may be flat.
        return None

    pose = 0 if has_family(name) else best_pose(changed[:_TRIAL_PHOTOS], clean[:_TRIAL_PHOTOS])
    changed = posed(changed, pose)
    if near:
        start = near.pixel_lens
    else:
        training = slice(held_out, len(changed))
        start = new_pixel_lens(
            fitter.passes.host, changed[training], clean[training], examples.seed
        )
    return fitter.fit(title, Stack(name, start, pose=pose), changed, before, is_warm=bool(near))
