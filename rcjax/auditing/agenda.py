"""The changes that an audit scores."""

import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from rcjax.changes.change import Change
from rcjax.changes.names import AT_INPUT, has_family, parse_changes
from rcjax.data.streaming import readable
from rcjax.evaluation.distortions import DISTORTIONS, named
from rcjax.evaluation.examples import Examples
from rcjax.hosts.predictor import Predictor

_DEGRADATIONS = "blur", "noise", "jpeg", "dark"
_CAMERA_PIXELS, _CAMERA_SHRINKS = 1_000_000, 3
_SIZED = 9  # The photos whose size is looked at.


class Agenda(NamedTuple):
    """The changes by name, starting with "none".

    Attributes:
      are_large: whether the photos are a camera's, and so much larger than a model's input.
      optional: those that need be scored only until their verdict is sure.
      curves: for each range, the change at several fixed strengths.
      has_measures: whether the papers' costly measures are made too.
    """

    changes: dict[str, Change]
    are_large: bool
    optional: tuple[Change, ...] = ()
    curves: Mapping[str, dict[float, Change]] = {}
    has_measures: bool = False

    @property
    def spoilers(self) -> list[Change]:
        """Each change but none, once, with those of the curves."""
        steps = (change for curve in self.curves.values() for change in curve.values())
        return list(dict.fromkeys([*self.changes.values(), *steps]))[1:]


def make_agenda(
    asked: Mapping[str, Change],
    models: Mapping[str, Predictor],
    examples: Examples,
    *,
    is_gated: bool,
) -> Agenda:
    """The changes that were asked for, or else the usual ones. A gate needs every score whole.

    The usual ones are the papers', whatever a model was repaired against, and common degradations.
    """
    are_large = _are_camera_photos(examples, models)
    if asked:
        curves = {name: steps for name, change in asked.items() if (steps := change.steps())}
        return Agenda(named([]) | dict(asked), are_large, curves=curves)
    repaired = named(x for model in models.values() for x in model.changes if has_family(x))
    changes = DISTORTIONS | {n: x for n, x in repaired.items() if x not in DISTORTIONS.values()}
    added = parse_changes(",".join(word + AT_INPUT * are_large for word in _DEGRADATIONS))
    optional = () if is_gated else tuple(x for x in added.values() if x not in changes.values())
    return Agenda(changes | added, are_large, optional, has_measures=True)


def _are_camera_photos(examples: Examples, models: Mapping[str, Predictor]) -> bool:
    """Those shrink so much on their way into a model that a blur of a few pixels is lost."""
    dataset, indices = examples.dataset(True), examples.at_most(_SIZED).indices.tolist()
    read = readable(indices, lambda index: dataset.read(index)[0].shape[:2], examples.skipped)
    side = _CAMERA_SHRINKS * max(model.preprocessing.scaled_side for model in models.values())
    return statistics.median_high(
        math.prod(shape) >= _CAMERA_PIXELS and min(shape) >= side for _, shape in read
    )
