"""The changes that an audit scores."""

import math
import statistics
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rcjax.auditing.subjects import Subject
from rcjax.changes.change import Change
from rcjax.changes.names import AT_INPUT, parse_changes
from rcjax.data.streaming import readable
from rcjax.evaluation.distortions import DISTORTIONS, named
from rcjax.evaluation.examples import Examples
from rcjax.evaluation.pairs import PAIRED, PAIRED_CHANGE, is_paired

_DEGRADATIONS = "blur", "noise", "jpeg", "dark"
_CAMERA_PIXELS, _CAMERA_SHRINKS = 1_000_000, 3
_SIZED = 9  # The photos whose size is looked at.


class Agenda(NamedTuple):
    """The changes by name, starting with "none".

    Attributes:
      are_large: whether the photos are a camera's, and so much larger than a model's input.
      optional: those that need be scored only until their verdict is sure.
      curves: for each range, the change at several fixed strengths.
      is_usual: whether the user named no changes. The papers' costly measures are then made too.
    """

    changes: dict[str, Change]
    are_large: bool
    optional: tuple[Change, ...] = ()
    curves: Mapping[str, dict[float, Change]] = {}
    is_usual: bool = False

    @property
    def spoilers(self) -> list[Change]:
        """Each change that is simulated, once, with those of the curves."""
        steps = (change for curve in self.curves.values() for change in curve.values())
        return [x for x in dict.fromkeys([*self.changes.values(), *steps]) if not is_paired(x)][1:]


def make_agenda(
    asked: Mapping[str, Change],
    subjects: Collection[Subject],
    examples: Examples,
    *,
    is_gated: bool,
) -> Agenda:
    """The changes that were asked for, or else the usual ones. A gate needs every score whole.

    The usual ones are the papers', whatever a model was repaired against, and common degradations.
    """
    are_large = _are_camera_photos(examples, subjects)
    paired = {PAIRED: PAIRED_CHANGE} if examples.pairs else {}
    if asked:
        curves = {name: steps for name, change in asked.items() if (steps := change.steps())}
        return Agenda(named([]) | dict(asked) | paired, are_large, curves=curves)
    repaired = {name: change for each in subjects for name, change in each.built_in.items()}
    for name in (x for each in subjects for x in each.on_pairs if paired and x != PAIRED):
        paired |= parse_changes(name, {PAIRED: PAIRED_CHANGE})
    changes = DISTORTIONS | {n: x for n, x in repaired.items() if x not in DISTORTIONS.values()}
    added = parse_changes(",".join(word + AT_INPUT * are_large for word in _DEGRADATIONS))
    optional = () if is_gated else tuple(x for x in added.values() if x not in changes.values())
    return Agenda(changes | added | paired, are_large, optional, is_usual=True)


def _are_camera_photos(examples: Examples, subjects: Collection[Subject]) -> bool:
    """Those shrink so much on their way into a model that a blur of a few pixels is lost."""
    dataset, indices = examples.dataset(True), examples.at_most(_SIZED).indices.tolist()
    read = readable(indices, lambda index: dataset.read(index)[0].shape[:2], examples.skipped)
    side = _CAMERA_SHRINKS * max(x.predictor.preprocessing.scaled_side for x in subjects)
    return statistics.median_high(
        math.prod(shape) >= _CAMERA_PIXELS and min(shape) >= side for _, shape in read
    )
