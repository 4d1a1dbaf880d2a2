"""Chooses the changes that an audit scores."""

import math
import statistics
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rcjax.auditing.models import AuditedModel
from rcjax.changes.change import Change
from rcjax.changes.imagenet_c import Corruption, Grid
from rcjax.changes.names import AT_INPUT, parse_changes
from rcjax.data.streaming import readable
from rcjax.evaluation.eval_set import EvalSet
from rcjax.evaluation.inputs import CLEAN, PAPER_CHANGES
from rcjax.evaluation.pairs import PAIRED, PAIRED_CHANGE

_DEGRADATIONS = "blur", "noise", "jpeg", "dark"
_LARGE_PIXELS, _LARGE_RATIO = 1_000_000, 3  # The ratio is to the side of the model's input.
_SIZE_SAMPLE = 9  # The photos whose size is looked at.


class Agenda(NamedTuple):
    """What an audit scores.

    Attributes:
      changes: by name, starting with "none".
      large_photos: whether the photos shrink so much on their way into a model that a blur of a
        few pixels is lost.
      is_default: whether the user named no changes.
      optional: the changes that are scored only until their verdict is sure.
      recipes: the names of the changes that imitate field photos, or None if there are no such.
      with_figures: whether the papers' measures are made too.
    """

    changes: dict[str, Change]
    large_photos: bool
    is_default: bool = False
    optional: Collection[Change] = ()
    recipes: Collection[str] | None = None
    with_figures: bool = False

    @property
    def corruptions(self) -> list[Corruption]:
        """The cells of ImageNet-C's grid, which are scored besides the changes."""
        grids = (x for x in self.changes.values() if isinstance(x, Grid))
        return list(dict.fromkeys(cell for grid in grids for cell in grid.choices))

    @property
    def ranges(self) -> dict[str, Change]:
        """The changes that get a curve, which are the ranges that the user named."""
        unnamed = self.changes if self.is_default else self.recipes or ()
        return {name: x for name, x in self.changes.items() if x.steps() and name not in unnamed}


def make_agenda(
    asked: Mapping[str, Change],
    models: Collection[AuditedModel],
    data: EvalSet,
    recipes: Mapping[str, Change] | None = None,
    *,
    gated: bool,
) -> Agenda:
    """Takes the changes that were `asked` for and the field's `recipes`, or else the default ones.

    Those are the papers', whatever a model was repaired against, and common degradations. A `gated`
    audit has no optional changes, as it needs every score whole.
    """
    large = _has_large_photos(data, models)
    paired = {PAIRED: PAIRED_CHANGE} if data.pairs else {}
    if asked or recipes is not None:
        changes = {"none": CLEAN, **(recipes or {}), **asked, **paired}
        return Agenda(changes, large, recipes=recipes)
    changes = dict(PAPER_CHANGES)
    for model in models:
        changes |= {name: x for name, x in model.built_in.items() if name not in model.on_pairs}
        paired |= model.on_pairs if data.pairs else {}
    added = parse_changes(",".join(name + AT_INPUT if large else name for name in _DEGRADATIONS))
    optional = [x for x in added.values() if x not in changes.values() and not gated]
    return Agenda(changes | added | paired, large, is_default=True, optional=optional)


def _has_large_photos(data: EvalSet, models: Collection[AuditedModel]) -> bool:
    dataset, indices = data.dataset(True), data.sample(_SIZE_SAMPLE).indices.tolist()
    shapes = readable(indices, lambda index: dataset.read(index)[0].shape[:2], data.skipped)
    side = _LARGE_RATIO * max(model.predictor.preprocessing.scaled_side for model in models)
    return statistics.median_high(
        math.prod(shape) >= _LARGE_PIXELS and min(shape) >= side for _, shape in shapes
    )
