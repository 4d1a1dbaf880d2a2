"""Chooses what the guide looks through: the host itself, or DINOv2."""

import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from rcjax.data.streaming import SkippedImages
from rcjax.hosts.host import Host
from rcjax.hosts.network_host import NetworkHost
from rcjax.repairing.photos import Photos
from rcjax.repairing.stacks.restoring import Restoring
from rcjax.repairing.turning import dinov2
from rcjax.repairing.turning.draws import Drawer
from rcjax.repairing.turning.efforts import Effort
from rcjax.repairing.turning.guide_fitting import Scored, fit_guide
from rcjax.repairing.turning.proposals import Turns
from rcjax.repairing.turning.sight import Sight

logger = logging.getLogger(__name__)

_TRIAL_PIXELS, _TRIAL_PHOTOS = 5_000_000, 30  # 100 draws of 224 px, and at least so many photos.
_MAX_DRAWS, _HELD_OUT_DRAWS = 8, 128  # Of each photo, and of all those held out.
_GOOD_ENOUGH, _SIGNIFICANCE = 0.95, 0.01


class Chosen(NamedTuple):
    """`trial` has the accuracy of each guide by its name, if two were compared."""

    name: str
    sight: Sight
    scored: Scored
    trial: dict[str, float]


def choose_guide(
    host: Host,
    restoring: Restoring | None,
    network: NetworkHost | None,
    photos: Photos,
    turns: Turns,
    effort: Effort,
    skipped: SkippedImages,
) -> Chosen:
    """Both guides first learn from the same few photos, which spares a costly host the rest.

    If DINOv2 doesn't win that trial, they meet again on all the photos. On a host with small
    pictures DINOv2 would be most of the cost. There it must win beyond doubt, and isn't run at all
    if the host's guide leaves it no room to.
    """
    views, is_round = effort.views, bool(turns.tilts)
    everything, crop = range(photos.held_out, len(photos)), host.preprocessing.crop
    each = _each(effort.draws, everything)
    few = everything[: max(_TRIAL_PHOTOS, _TRIAL_PIXELS // crop**2 // each)]
    is_small = crop < effort.side

    def entrant(name: str, sight: Sight, variables: Any) -> Callable[[range], Chosen]:
        draw = Drawer(photos, turns, sight, variables, restoring, name == "DINOv2", skipped)
        first = range(photos.held_out)
        held_out = draw(first, _each(_HELD_OUT_DRAWS, first), f"{name}, held-out photos")

        @functools.cache
        def fitted_on(some: range) -> Chosen:
            draws = draw(some, each, f"{name}, {'all' if some == everything else 'trial'} photos")
            return Chosen(name, sight, fit_guide(draws, held_out, views, photos.seed), {})

        return fitted_on

    own_sight = Sight(host if host.taps else None, host.taps[-2:], views, is_round)
    own = entrant("host" if host.taps else "pixels", own_sight, host.variables)
    if not network or (is_small and own(few).scored.accuracy >= _GOOD_ENOUGH):
        return own(everything)

    logger.info("Trying DINOv2 as the guide.")
    sight = Sight(network, dinov2.taps_of(network, any_angle=is_round), views, is_round)
    rival = entrant("DINOv2", sight, network.variables)
    for some in (few, everything):
        trial = {x.name: x.scored.accuracy for x in (own(some), rival(some))}
        lead = rival(some).scored.likelihoods - own(some).scored.likelihoods
        if _is_sure(lead) if is_small else lead.mean() > 0:
            return rival(everything)._replace(trial=trial)
    return own(everything)._replace(trial=trial)


def _each(draws: int, photos: range) -> int:
    return int(np.clip(draws // len(photos), 1, _MAX_DRAWS))


def _is_sure(lead: np.ndarray) -> bool:
    return bool(lead.mean() > stats.norm.isf(_SIGNIFICANCE) * lead.std() / len(lead) ** 0.5)
