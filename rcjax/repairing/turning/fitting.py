"""From a host and upright photos to a way of turning others back."""

import logging
from typing import Any, NamedTuple

import jax.numpy as jnp

from rcjax.data.streaming import SkippedImages
from rcjax.hosts.host import Host
from rcjax.hosts.network_host import NetworkHost
from rcjax.repairing.photos import Photos
from rcjax.repairing.stacks.restoring import Restoring
from rcjax.repairing.turning import upright
from rcjax.repairing.turning.contest import choose_guide
from rcjax.repairing.turning.efforts import Effort
from rcjax.repairing.turning.judging import fit_turn_judge
from rcjax.repairing.turning.proposals import Turns
from rcjax.repairing.turning.turning import Plan, Turning

logger = logging.getLogger(__name__)

_FOR_DIRECTION = 160  # Photos.


class Fitted(NamedTuple):
    """There is no `turning` if the photos have no upright. `guide` is for the report."""

    turning: Turning | None
    guide: dict[str, Any]


def fit_turning(
    host: Host,
    restoring: Restoring | None,
    dinov2: NetworkHost | None,
    photos: Photos,
    effort: Effort,
    skipped: SkippedImages,
) -> Fitted:
    turns = Turns.among(photos.changes)
    embeddings = upright.embeddings_by_turn(host, photos, _FOR_DIRECTION, skipped)
    name, sight, scored, trial = choose_guide(
        host, restoring, dinov2, photos, turns, effort, skipped
    )
    report = {"name": name, "accuracy": scored.accuracy, "trial": trial}
    if not upright.beats_chance(scored.upright) and not upright.host_sees_upright(embeddings):
        return Fitted(None, report)

    logger.info("Learning to weigh the host's answers.")
    turning = Turning(
        plan=Plan(turns, sight, effort.fills),
        network=dinov2.variables if dinov2 and sight.network is dinov2 else None,
        guide=scored.guide,
        odds=jnp.zeros(()),
        direction=upright.upright_direction(embeddings),
        judge=None,  # type: ignore[arg-type]
        thresholds=jnp.full(2, effort.threshold),
    )
    judge = fit_turn_judge(host, restoring, turning, photos, skipped)
    return Fitted(turning._replace(judge=judge, odds=jnp.float32(effort.odds)), report)
