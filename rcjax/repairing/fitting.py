"""From a host and photos to a repair. Turns are undone in the pixels, and the rest by lenses."""

from typing import Any

from rcjax.changes.names import has_family
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.host import Host
from rcjax.repairing.checking import check
from rcjax.repairing.lenses.fitting import fit_lenses
from rcjax.repairing.photos import Photos
from rcjax.repairing.poses import moves_things
from rcjax.repairing.repair import Repair
from rcjax.repairing.stacks.fitting import fit_stacks
from rcjax.repairing.turning import upright
from rcjax.repairing.turning.dinov2 import open_dinov2
from rcjax.repairing.turning.efforts import effort_for
from rcjax.repairing.turning.fitting import fit_turning
from rcjax.repairing.turning.proposals import Turns

_TO_SEE_UPRIGHT = 48  # Photos.


def fit_repair(host: Host, photos: Photos, effort: str, skipped: SkippedImages) -> Repair:
    turns = Turns.among(photos.changes)
    settings = effort_for(effort, turns)
    dinov2 = open_dinov2(settings.side) if turns.names and settings.side else None

    repair, choices, tried = _with_stacks(host, photos, turns, skipped)
    report: dict[str, Any] = {"effort": effort, "layer": None}
    if effort == "fast" and _lenses_can_turn(host, photos, turns, skipped):
        tried += turns.names
    elif turns.names:
        turning, report["guide"] = fit_turning(
            host, repair.restoring, dinov2, photos, settings, skipped
        )
        report["averages"] = 0 if turning else 8 if turns.tilts else 4
        sums = (each for each in photos.sums.values() if turning and each[1] in repair.restored)
        repair = repair._replace(turning=turning, averages=report["averages"], sums=tuple(sums))

    if tried:
        others = [name for name in photos.changes_of(0) if name not in tried]
        lensing, kept, report["layer"], chosen = fit_lenses(host, photos.without(others), skipped)
        repair, choices = repair._replace(lensing=lensing, lensed=kept), choices | chosen

    measured, times = check(repair, photos, skipped)
    for name, each in choices.items():
        measured["changes"][name] |= each
    return repair._replace(report=measured | report, times=times)


def _with_stacks(
    host: Host, photos: Photos, turns: Turns, skipped: SkippedImages
) -> tuple[Repair, dict[str, dict[str, Any]], list[str]]:
    """Also gives what each stack chose, and the changes that are left for lenses that are tried.

    Those are the user's own that turn or mirror pictures, or that only the host can recognise.
    """
    names = [name for name in photos.changes_of(0) if name not in turns.names]
    in_sums = {rest for _, rest in photos.sums.values()}
    spare = [x for x in names if len(host.taps) > 1 and not has_family(x) and x not in in_sums]
    posed = [name for name in spare if moves_things(photos, name, skipped)]
    if not (names := [name for name in names if name not in posed]):
        return Repair(host), {}, posed
    restoring, restored, choices, unseen = fit_stacks(host, photos, names, spare, skipped)
    return Repair(host, restoring=restoring, restored=restored), choices, posed + unseen


def _lenses_can_turn(host: Host, photos: Photos, turns: Turns, skipped: SkippedImages) -> bool:
    """A try through a lens costs less than a whole pass, but it undoes only a quarter turn."""
    if not turns.exact or turns.tilts or photos.sums or len(host.taps) < 2:
        return False
    embeddings = upright.embeddings_by_turn(host, photos, _TO_SEE_UPRIGHT, skipped)
    return upright.host_sees_upright(embeddings)
