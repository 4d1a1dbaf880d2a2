"""From a host and upright photos to an orienter. Its guide reads whichever network does better."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import stats

from rcjax.hosts.spatial.task import SpatialTask
from rcjax.repairing.examples import Examples
from rcjax.repairing.orienting import upright
from rcjax.repairing.orienting.angles import Turns
from rcjax.repairing.orienting.draws import Drawer
from rcjax.repairing.orienting.efforts import Effort
from rcjax.repairing.orienting.encoder import Encoder
from rcjax.repairing.orienting.guide_fitting import ScoredGuide, fit_guide
from rcjax.repairing.orienting.judge_fitting import fit_judge
from rcjax.repairing.orienting.orienter import Averager, Orienter
from rcjax.repairing.restoring.restorer import RestoredHost
from rcjax.repairing.workspace import Workspace

_TRIAL_PIXELS, _TRIAL_PHOTOS = 5_000_000, 30  # 100 draws of 224 px, and at least so many photos.
_MAX_DRAWS, _HELD_OUT_DRAWS = 8, 128  # Of each photo, and of all those held out.
_GOOD_ENOUGH, _SIGNIFICANCE = 0.95, 0.01
_HOST_FIRST_THRESHOLD, _HOST_FIRST_ODDS = 0.24, 1.25  # Further tries then gain nothing.


def fit_orienter(
    model: RestoredHost, dinov2: Encoder | None, examples: Examples, effort: Effort, work: Workspace
) -> tuple[Orienter | Averager | None, dict[str, Any]]:
    """The orienter, or an averager if the photos have no upright; and what was chosen.

    Boxes and masks can't be averaged, so they then get neither.
    """
    host, turns = model.host, Turns.among(examples.turns)
    embeddings = work.stage("embeddings", lambda: upright.embeddings_by_turn(host, examples))
    name, scored, trial = _best_guide(model, dinov2, examples, effort, work)
    report = {"guide": {"name": name, "accuracy": scored.accuracy, "trial": trial}, "averages": 0}
    if not upright.beats_chance(scored.finds_upright) and not upright.host_sees_upright(embeddings):
        if isinstance(host.task, SpatialTask):
            return None, report | {"has_no_upright": True}
        averager = Averager(8 if turns.tilts else 4)
        return averager, report | {"averages": averager.count}

    is_square = host.preprocessing.input_size.is_square and host.preprocessing.letterbox is None
    if host_first := name == "host" and effort.views == 1 and is_square:
        effort = effort._replace(threshold=_HOST_FIRST_THRESHOLD, odds=_HOST_FIRST_ODDS)
    unjudged = Orienter(
        turns,
        scored.guide,
        judge=None,  # type: ignore[arg-type]
        direction=jnp.asarray(upright.upright_direction(embeddings)),
        thresholds=jnp.full(2, effort.threshold, jnp.float32),
        upright_odds=jnp.zeros(()),
        fills=effort.fills,
        host_first=host_first,
    )
    judge = work.stage("judge", lambda: fit_judge(model, unjudged, examples))
    return unjudged.replace(judge=judge, upright_odds=jnp.float32(effort.odds)), report


def _best_guide(
    model: RestoredHost, dinov2: Encoder | None, examples: Examples, effort: Effort, work: Workspace
) -> tuple[str, ScoredGuide, dict[str, float]]:
    """The guide's name, the guide, and the accuracy of each by its name, if two were compared.

    Both first learn from the same few photos, which spares a costly host the rest. If DINOv2
    doesn't win that trial, they meet again on all the photos. On a host with small pictures DINOv2
    would be most of the cost. There it must win beyond doubt, and isn't run at all if the host's
    guide leaves it no room to.
    """
    host, size, everything = model.host, examples.preprocessing.input_size, examples.training
    each = _draws_each(work.afford(effort.draws), everything)
    few = everything[: max(_TRIAL_PHOTOS, _TRIAL_PIXELS // size.area // each)]
    is_small = min(size) < effort.side

    def entrant(name: str, encoder: Encoder) -> Callable[[range], ScoredGuide]:
        draw = functools.cache(Drawer(name, encoder, model, examples, work))

        @functools.cache
        def trained_on(photos: range) -> ScoredGuide:
            held_out = draw(examples.held_out, _draws_each(_HELD_OUT_DRAWS, examples.held_out))
            training = draw(few, each) + (draw(rest, each) if (rest := photos[len(few) :]) else [])
            return fit_guide(
                work, f"Guide on {name}, {len(photos)} photos", encoder, training, held_out
            )

        return trained_on

    name, any_angle = "host" if host.taps else "pixels", bool(Turns.among(examples.turns).tilts)
    own = entrant(name, Encoder(None, host.taps[-2:], effort.views, is_round=any_angle))
    if not dinov2 or (is_small and own(few).accuracy >= _GOOD_ENOUGH):
        return name, own(everything), {}

    rival = entrant("DINOv2", dinov2)
    for photos in (few, everything):
        trial = {name: own(photos).accuracy, "DINOv2": rival(photos).accuracy}
        lead = rival(photos).likelihoods - own(photos).likelihoods
        doubt = stats.norm.isf(_SIGNIFICANCE) * lead.std() / len(lead) ** 0.5 if is_small else 0
        if lead.mean() > doubt:
            return "DINOv2", rival(everything), trial
    return name, own(everything), trial


def _draws_each(draws: int, photos: range) -> int:
    return int(np.clip(draws // len(photos), 1, _MAX_DRAWS))
