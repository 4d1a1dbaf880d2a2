"""From a host and upright photos to an orienter."""

from typing import Any

import jax.numpy as jnp

from rcjax.core.progress import part
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.repairing.examples import Examples
from rcjax.repairing.orienting import upright
from rcjax.repairing.orienting.angles import Turns
from rcjax.repairing.orienting.choosing import SMALL, choose_guides
from rcjax.repairing.orienting.efforts import Effort
from rcjax.repairing.orienting.encoder import Encoder
from rcjax.repairing.orienting.judge_fitting import fit_judge
from rcjax.repairing.orienting.orienter import Averager, Orienter
from rcjax.repairing.restoring.restorer import RestoredHost
from rcjax.repairing.workspace import Workspace

_HOST_FIRST_THRESHOLD, _HOST_FIRST_ODDS = 0.24, 1.25  # Further tries then gain nothing.
# With the small guide: little is spent on a photo that seems upright, and a turn is checked well.
_SMALL_THRESHOLDS = 0.12, 0.04


def fit_orienter(
    model: RestoredHost, dinov2: Encoder | None, examples: Examples, effort: Effort, work: Workspace
) -> tuple[Orienter | Averager | None, dict[str, Any]]:
    """The orienter, or an averager if the photos have no upright; and what was chosen.

    Boxes and masks can't be averaged, so they then get neither.
    """
    host, turns = model.host, Turns.among(examples.turns)
    with part(0.12):
        embeddings = work.stage("embeddings", lambda: upright.embeddings_by_turn(host, examples))
    with part(0.65):
        scored, small, choice = choose_guides(model, dinov2, examples, effort, work)
    report: dict[str, Any] = {"guide": choice, "averages": 0}
    if not upright.beats_chance(scored.finds_upright) and not upright.host_sees_upright(embeddings):
        if isinstance(host.task, SpatialTask):
            return None, report | {"has_no_upright": True}
        averager = Averager(8 if turns.tilts else 4)
        return averager, report | {"averages": averager.count}

    is_square = host.preprocessing.input_size.is_square and host.preprocessing.letterbox is None
    if host_first := choice["name"] == "host" and effort.views == 1 and is_square:
        effort = effort._replace(threshold=_HOST_FIRST_THRESHOLD, odds=_HOST_FIRST_ODDS)
    has_small = small or choice["name"] == SMALL
    thresholds = _SMALL_THRESHOLDS if has_small else (effort.threshold,) * 2
    unjudged = Orienter(
        turns,
        scored.guide,
        judge=None,  # type: ignore[arg-type]
        direction=jnp.asarray(upright.upright_direction(embeddings)),
        thresholds=jnp.array(thresholds, jnp.float32),
        upright_odds=jnp.zeros(()),
        fills=effort.fills,
        host_first=host_first,
        small=small,
    )
    judge = work.stage("judge", lambda: fit_judge(model, unjudged, examples))
    return unjudged.replace(judge=judge, upright_odds=jnp.float32(effort.odds)), report
