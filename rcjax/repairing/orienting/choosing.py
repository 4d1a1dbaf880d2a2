"""Chooses a repair's guides on held-out photos: a shipped one, adapted or not, or a new one."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from rcjax.core.progress import part
from rcjax.repairing.examples import Examples
from rcjax.repairing.orienting import shipped
from rcjax.repairing.orienting.angles import Turns
from rcjax.repairing.orienting.draws import TINY, Draw, Drawer
from rcjax.repairing.orienting.efforts import Effort
from rcjax.repairing.orienting.encoder import Encoder
from rcjax.repairing.orienting.guide import Guide
from rcjax.repairing.orienting.guide_fitting import ScoredGuide, calibrated, train_head
from rcjax.repairing.parts import Bound
from rcjax.repairing.restoring.restorer import RestoredHost
from rcjax.repairing.workspace import Workspace

SMALL = "MobileNet"  # The name of the small guide, in a report.

_TRIAL_PIXELS, _TRIAL_PHOTOS = 5_000_000, 30  # 100 draws of 224 px, and at least so many photos.
_MAX_DRAWS, _HELD_OUT_DRAWS = 8, 128  # Of each photo, and of all those held out.
_GOOD_ENOUGH, _SIGNIFICANCE = 0.95, 0.01
_USABLE = 0.6  # A shipped guide that is right less often doesn't know these photos.
_LITTLE_GAIN = 0.1  # The share of its loss that a few photos remove, if more would add little.


@dataclasses.dataclass(eq=False)
class _Entrant:
    """A guide that learns from the few photos of a trial, or from all, when it is first asked to.

    Attributes:
      start: a shipped head to begin with.
    """

    name: str
    encoder: Encoder
    start: Bound | None
    draws: Callable[[range], list[Draw]]
    held_out: Callable[[], list[Draw]]
    work: Workspace
    _trained: dict[range, ScoredGuide] = dataclasses.field(default_factory=dict)

    def trained_on(self, photos: range) -> ScoredGuide:
        if photos not in self._trained:
            title, draws = f"Guide on {self.name}, {len(photos)} photos", self.draws(photos)
            with part(0.15):
                head = train_head(self.work, title, draws, self.encoder.views, self.start)
            self._trained[photos] = calibrated(self.encoder, head, draws, self.held_out())
        return self._trained[photos]

    def untrained(self, photos: range) -> ScoredGuide:
        assert self.start
        return calibrated(self.encoder, self.start, self.draws(photos), self.held_out())

    def best(self, photos: range) -> ScoredGuide:
        """What it learns from these photos, unless it did better as it started."""
        guides = [self.untrained(photos)] if self.start else []
        return min([*guides, self.trained_on(photos)], key=lambda guide: guide.loss)

    def is_at_home(self, few: range) -> bool:
        """Whether it knows such photos already, so that the rest would teach it little."""
        before, after = self.untrained(few), self.trained_on(few)
        return before.accuracy >= _USABLE and after.loss > (1 - _LITTLE_GAIN) * before.loss


def choose_guides(
    model: RestoredHost, dinov2: Encoder | None, examples: Examples, effort: Effort, work: Workspace
) -> tuple[ScoredGuide, Guide | None, dict[str, Any]]:
    """The guide, a small one to ask before it if that pays, and a record of the choice."""
    host, size, everything = model.host, examples.preprocessing.input_size, examples.training
    each = _draws_each(work.afford(effort.draws), everything)
    few = everything[: max(_TRIAL_PHOTOS, _TRIAL_PIXELS // size.area // each)]

    def entrant(name: str, encoder: Encoder, start: Bound | None = None) -> _Entrant:
        draw, held_out = (
            functools.cache(Drawer(name, encoder, model, examples, work)),
            examples.held_out,
        )

        def draws(photos: range) -> list[Draw]:
            return draw(few, each) + (draw(rest, each) if (rest := photos[len(few) :]) else [])

        checks = functools.partial(draw, held_out, _draws_each(_HELD_OUT_DRAWS, held_out))
        return _Entrant(name, encoder, start, draws, checks, work)

    any_angle, is_tiny = bool(Turns.among(examples.turns).tilts), min(size) < TINY
    encoder = Encoder(None, host.taps[-2:], effort.views, is_round=any_angle)
    own = entrant("host" if host.taps else "pixels", encoder)
    guides, small, large = shipped.load(shipped.FILE), None, None
    if effort.views == 1 and not any_angle and not is_tiny:
        small = entrant(SMALL, guides.small.encoder, guides.small.head)
    if dinov2:
        guide = guides.on(dinov2)
        large = entrant("DINOv2", guide.encoder, guide.head)

    winner, photos, trial = _contest(own, large or small, few, everything, is_tiny)
    scored = winner.best(everything if effort.is_thorough else photos)
    record = {"name": winner.name, "accuracy": scored.accuracy, "trial": trial}
    if winner.start:
        record["adapted"] = scored.guide.head is not winner.start
    if small and winner is large and (first := small.best(photos)).accuracy >= _USABLE:
        return scored, first.guide, record | {"small": first.accuracy}
    return scored, None, record


def _contest(
    own: _Entrant, rival: _Entrant | None, few: range, everything: range, is_tiny: bool
) -> tuple[_Entrant, range, dict[str, float]]:
    """The winner, the photos for it to learn from, and each one's accuracy if they were compared.

    Both first learn from the same few photos, which spares a costly host the rest. If the shipped
    one doesn't win that trial, they meet again on all the photos. Beside a tiny host it would be
    most of the cost. There it must win beyond doubt, and isn't run if the other leaves it no room.
    """
    if not rival or (is_tiny and own.trained_on(few).accuracy >= _GOOD_ENOUGH):
        return own, everything, {}
    if not is_tiny and rival.is_at_home(few):
        return rival, few, {}
    for photos in (few, everything):
        ours, theirs = own.best(photos), rival.best(photos)
        trial = {own.name: ours.accuracy, rival.name: theirs.accuracy}
        lead = theirs.likelihoods - ours.likelihoods
        doubt = stats.norm.isf(_SIGNIFICANCE) * lead.std() / len(lead) ** 0.5 if is_tiny else 0
        if lead.mean() > doubt:
            return rival, everything, trial
    return own, everything, trial


def _draws_each(draws: int, photos: range) -> int:
    return int(np.clip(draws // len(photos), 1, _MAX_DRAWS))
