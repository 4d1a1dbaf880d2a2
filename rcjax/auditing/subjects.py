"""What an audit knows of a model, besides its answers."""

from collections.abc import Mapping
from typing import NamedTuple

from rcjax.changes.change import Change
from rcjax.changes.names import has_family
from rcjax.changes.turns import is_tilt, is_turn, turn_and_rest
from rcjax.evaluation.distortions import is_own, named
from rcjax.evaluation.pairs import PAIRED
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
    def own_changes(self) -> list[str]:
        """Those that were functions of the user's, whatever they were called."""
        return self.predictor.report.get("own_changes", [])

    @property
    def built_in(self) -> dict[str, Change]:
        """Those of its changes that an audit can make by itself."""
        names = [x for x in self.repaired_against if has_family(x) and x not in self.own_changes]
        return {name: change for name, change in named(names).items() if name != "none"}

    @property
    def on_pairs(self) -> list[str]:
        """Those that it learned from pairs."""
        names = (name for name in self.repaired_against if name not in self.own_changes)
        return [name for name in names if name.rpartition("+")[2] == PAIRED]

    @property
    def knows_its_photos(self) -> bool:
        return "photo_digests" in self.predictor.report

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
        return any(self._is_case_of(x, name, change) for x in self.repaired_against)

    def untried(self, changes: Mapping[str, Change]) -> list[str]:
        """Those that it undoes, and that are not among the `changes`, nor part of their sums."""
        sides = [(x.name, x) for change in changes.values() for x in turn_and_rest(change) if x]
        rows = self.predictor.report.get("changes", {})
        return [
            repaired
            for repaired in self.repaired_against
            if rows.get(repaired, {}).get("kept", True)
            and not any(self._is_case_of(repaired, *x) for x in (*changes.items(), *sides))
        ]

    def _is_case_of(self, repaired: str, name: str, change: Change) -> bool:
        if built_in := self.built_in.get(repaired):
            return _covers(built_in, change)
        return name == repaired and (is_own(change) or repaired not in self.own_changes)

    def is_repair_of(self, other: "Subject") -> bool:
        same = self.predictor.fingerprint == other.predictor.fingerprint != ""
        return same and self.has_lenses and not other.has_lenses


def _covers(repaired: Change, change: Change) -> bool:
    if is_tilt(repaired) and is_turn(change):
        return min(change.strength, 360 - change.strength) <= repaired.strength
    return repaired.covers(change)
