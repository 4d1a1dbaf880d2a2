"""From a host and photos to a repair. Turns are undone in the pixels, and the rest by lenses."""

import logging
from typing import Any

from rcjax.data.streaming import SkippedImages
from rcjax.hosts.host import Host
from rcjax.repairing.checking import check
from rcjax.repairing.lenses.fitting import fit_lenses
from rcjax.repairing.lenses.readings import late_taps
from rcjax.repairing.photos import Photos
from rcjax.repairing.repair import Repair
from rcjax.repairing.turning import upright
from rcjax.repairing.turning.dinov2 import open_dinov2
from rcjax.repairing.turning.efforts import effort_for
from rcjax.repairing.turning.fitting import fit_turning
from rcjax.repairing.turning.proposals import Turns

logger = logging.getLogger(__name__)

_TO_SEE_UPRIGHT = 48  # Photos.


def fit_repair(host: Host, photos: Photos, effort: str) -> Repair:
    skipped, turns = SkippedImages(), Turns.among(photos.changes)
    for_lenses = photos.without(turns.names)
    if for_lenses.changes_of(0):
        late_taps(host)  # A host that can't take lenses is refused before any work.
    dinov2 = open_dinov2(side) if turns.names and (side := effort_for(effort, turns).side) else None
    effort = "fast" if turns.names and not dinov2 else effort

    repair = Repair(host)
    report: dict[str, Any] = {"effort": effort, "layer": None}
    if effort == "fast" and _lenses_can_turn(host, photos, turns, skipped):
        for_lenses = photos
    elif turns.names:
        turning, report["guide"] = fit_turning(
            host, dinov2, photos, effort_for(effort, turns), skipped
        )
        report["averages"] = 0 if turning else 8 if turns.tilts else 4
        repair = repair._replace(turning=turning, averages=report["averages"])

    choices: dict[str, dict[str, Any]] = {}
    if for_lenses.changes_of(0):
        lensing, kept, report["layer"], choices = fit_lenses(host, for_lenses, skipped)
        repair = repair._replace(lensing=lensing, lensed=kept)

    measured, times = check(repair, photos, skipped)
    for name, chosen in choices.items():
        measured["changes"][name] |= chosen
    return repair._replace(report=measured | report, times=times)


def _lenses_can_turn(host: Host, photos: Photos, turns: Turns, skipped: SkippedImages) -> bool:
    """A try through a lens costs less than a whole pass, but it undoes only quarter turns."""
    if not turns.exact or turns.tilts or len(host.taps) < 2:
        return False
    embeddings = upright.embeddings_by_turn(host, photos, _TO_SEE_UPRIGHT, skipped)
    return upright.host_sees_upright(embeddings)
