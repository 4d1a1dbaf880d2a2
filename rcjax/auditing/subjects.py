"""What an audit knows of a model, besides its answers."""

from typing import NamedTuple

from rcjax.changes.change import Change
from rcjax.changes.names import has_family
from rcjax.changes.turns import is_tilt, is_turn
from rcjax.evaluation.distortions import named
from rcjax.hosts.predictor import Predictor

_ENOUGH_PHOTOS = 500  # To fit a repair on, besides those that it holds out.


class Subject(NamedTuple):
    """A model that is audited.

    Attributes:
      host: what a command would call its host, or itself if it is plain. One that exists only in
        Python has no such name.
      has_lenses: whether it is a repair, or a run of the paper's lenses.
      trained_on_warps: whether rcjax has already trained that host on RC-CNN's transforms.
    """

    predictor: Predictor
    host: str | None
    has_lenses: bool
    trained_on_warps: bool

    @property
    def repaired_against(self) -> list[str]:
        """With those that the repair left out, which another would leave out too."""
        asked = self.predictor.report.get("changes", ()) if self.has_lenses else ()
        return [x for x in dict.fromkeys([*asked, *self.predictor.changes]) if x != "none"]

    @property
    def effort(self) -> str:
        return self.predictor.report.get("effort", "normal")

    @property
    def had_few_photos(self) -> bool:
        return self.predictor.report.get("photos", _ENOUGH_PHOTOS) < _ENOUGH_PHOTOS

    @property
    def could_be_quicker(self) -> bool:
        return "guide" in self.predictor.report and self.effort != "fast"

    def covers(self, name: str, change: Change) -> bool:
        """Whether it was repaired against a change, or against a range that includes it."""
        built_in = named(filter(has_family, self.repaired_against)).values()
        return name in self.repaired_against or any(_covers(x, change) for x in built_in)

    def is_repair_of(self, other: "Subject") -> bool:
        same = self.predictor.fingerprint == other.predictor.fingerprint != ""
        return same and self.has_lenses and not other.has_lenses


def _covers(repaired: Change, change: Change) -> bool:
    if is_tilt(repaired) and is_turn(change):
        return min(change.strength, 360 - change.strength) <= repaired.strength
    return repaired.covers(change)
