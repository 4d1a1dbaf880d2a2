"""What an audit knows of a model, besides its answers."""

import dataclasses
import functools
from collections.abc import Mapping

from rcjax.changes.change import Change
from rcjax.changes.names import parse_changes
from rcjax.changes.turns import turn_and_rest
from rcjax.core.errors import RcjaxError
from rcjax.evaluation.pairs import PAIRED, PAIRED_CHANGE, is_paired
from rcjax.hosts.predictor import Predictor


@dataclasses.dataclass(frozen=True)
class AuditedModel:
    """A model in an audit.

    Attributes:
      host: what a command would call its host, or the model itself if it is plain. None if that
        exists only in Python.
      trained_on_warps: whether rcjax has already trained that host on RC-CNN's transforms.
    """

    predictor: Predictor
    host: str | None
    trained_on_warps: bool

    @functools.cached_property
    def targets(self) -> dict[str, Change | None]:
        """The changes that it was repaired against. A function of the user's is None.

        They include those that the repair left out, which another repair would leave out too.
        """
        report = self.predictor.report
        names = [x for x in (*report.get("changes", ()), *self.predictor.changes) if x != "none"]
        return {x: None if x in report.get("own_changes", ()) else _parsed(x) for x in names}

    @property
    def built_in(self) -> dict[str, Change]:
        """The targets that need no function of the user's."""
        return {name: change for name, change in self.targets.items() if change}

    @property
    def on_pairs(self) -> dict[str, Change]:
        """The targets that it learned from pairs."""
        return {name: change for name, change in self.built_in.items() if is_paired(change)}

    @property
    def has_lenses(self) -> bool:
        return self.predictor.has_lenses

    @property
    def knows_its_photos(self) -> bool:
        return "photo_digests" in self.predictor.report

    @property
    def effort(self) -> str:
        return self.predictor.report.get("effort", "normal")

    def is_repair_of(self, other: "AuditedModel") -> bool:
        is_same = self.predictor.fingerprint == other.predictor.fingerprint != ""
        return is_same and self.has_lenses and not other.has_lenses

    def covers(self, change: Change) -> bool:
        """Whether it was repaired against a change, or against a range that includes it."""
        return any(self._target_covers(target, change) for target in self.targets)

    def untried(self, changes: Mapping[str, Change]) -> list[str]:
        """The targets that it undoes, and that are in none of the `changes` or of their sums."""
        sides = [x for change in changes.values() for x in (change, *turn_and_rest(change)) if x]
        rows = self.predictor.report.get("changes", {})
        kept = [target for target in self.targets if rows.get(target, {}).get("kept", True)]
        return [x for x in kept if not any(self._target_covers(x, side) for side in sides)]

    def _target_covers(self, name: str, change: Change) -> bool:
        target = self.targets[name]
        return target.covers(change) if target else change.is_own and change.name == name


def _parsed(name: str) -> Change | None:
    try:
        return parse_changes(name, {PAIRED: PAIRED_CHANGE}).get(name)
    except RcjaxError:  # An older repair doesn't list the user's functions.
        return None
