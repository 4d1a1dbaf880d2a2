"""From a host and photos to lenses: every choice is made on the photos held out."""

import functools
import itertools
import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.changes.turns import TURNS
from rcjax.core.progress import progress_bar
from rcjax.core.trees import count, joined, rows
from rcjax.data.batching import over_rows
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.host import Host
from rcjax.repairing.judge import Evidence, clean_direction, fit_judge
from rcjax.repairing.lenses.lens import Lens, look_through
from rcjax.repairing.lenses.lensing import Lensing, Routing, lensed, observe
from rcjax.repairing.lenses.readings import Reading, Site, to_bfloat16, to_float32
from rcjax.repairing.lenses.router import Router, grid_of, train_router
from rcjax.repairing.lenses.solving import Pairs, Solution, lensed_reading, refine, solve_lens
from rcjax.repairing.lenses.survey import Survey, survey
from rcjax.repairing.photos import Photos
from rcjax.repairing.scores import score

logger = logging.getLogger(__name__)

_JUDGED_PICTURES, _JUDGED_TRIES = 192, 3
_CLEAN_ODDS = 0.75  # In logits, over equal shares: spoiling a clean photo is the worse mistake.
_THRESHOLDS = (0.24, 0.05)  # For about 0.3 tries on an upright photo, and 1.4 on a turned one.


class _Candidate(NamedTuple):
    """A lens, with its scores on the held-out photos when it is told the change."""

    solution: Solution
    refined: bool
    agreement: float
    divergence: float


class Fitted(NamedTuple):
    """The lenses that help, their changes, the layer that they follow, and what each lens chose."""

    lensing: Lensing | None
    kept: tuple[str, ...]
    layer: str
    choices: dict[str, dict[str, Any]]


def fit_lenses(host: Host, photos: Photos, skipped: SkippedImages) -> Fitted:
    variables = jax.device_put(host.variables)
    seen = survey(host, variables, photos, skipped)
    site, candidates = _best_lenses(seen, variables)
    clean = seen.held_out["none"]
    before = {
        name: score(host.task, clean, reading).agreement for name, reading in seen.held_out.items()
    }

    def helps(lensing: Lensing, name: str) -> bool:
        repaired = over_rows(_repaired, (lensing, variables), seen.held_out[name])
        return score(host.task, clean, repaired).agreement > before[name]

    # A lens must help when it is told the change, and then when the model has to find that out.
    kept = [name for name, candidate in candidates.items() if candidate.agreement > before[name]]
    while kept:
        lenses = {name: candidates[name].solution.lens for name in kept}
        lensing = _with_routing(site, variables, lenses, seen, photos.seed)
        if (helpful := [name for name in kept if helps(lensing, name)]) == kept:
            break
        kept = helpful

    choices = {
        name: {"if_known": x.agreement, "penalty": x.solution.penalty, "refined": x.refined}
        for name, x in candidates.items()
    }
    return Fitted(lensing if kept else None, tuple(kept), site.first.name, choices)


def _best_lenses(seen: Survey, variables: Any) -> tuple[Site, dict[str, _Candidate]]:
    """Chooses by divergence from the clean answers."""
    names = list(seen.held_out)[1:]
    # The turns are alike, so to save time the first makes the choices for the others.
    turns = [name for name in names if name in TURNS]
    leaders = [name for name in names if name not in turns[1:]]

    def pairs(name: str) -> list[Pairs]:
        return [Pairs(group["none"], group[name]) for group in (seen.for_lenses, seen.held_out)]

    def scored(site: Site, name: str, solution: Solution, *, refined: bool = False) -> _Candidate:
        clean, changed = pairs(name)[1]
        found = lensed_reading(site, variables, solution.lens, changed)
        return _Candidate(solution, refined, *score(site.host.task, clean, found))

    def solved(site: Site, name: str) -> _Candidate:
        return scored(site, name, solve_lens(site, variables, *pairs(name)))

    trials = list(itertools.product(seen.sites, leaders))
    with progress_bar(None, "Solving", len(trials) + len(names), unit="step") as bar:
        by_site: dict[Site, dict[str, _Candidate]] = {site: {} for site in seen.sites}
        for site, name in trials:
            by_site[site][name] = solved(site, name)
            bar.update()
        site = min(by_site, key=lambda site: sum(c.divergence for c in by_site[site].values()))
        best: dict[str, _Candidate] = {}
        for name in names:
            best[name] = plain = by_site[site].get(name) or solved(site, name)
            if name in leaders or best[turns[0]].refined:
                lens = refine(site, variables, plain.solution.lens, pairs(name)[0])
                refined = scored(site, name, plain.solution._replace(lens=lens), refined=True)
                best[name] = min(plain, refined, key=lambda candidate: candidate.divergence)
            bar.update()
    return site, best


def _with_routing(
    site: Site, variables: Any, lenses: dict[str, Lens], seen: Survey, seed: int
) -> Lensing:
    logger.info("Learning to tell the changes apart.")
    names = ["none", *lenses]
    grids = [over_rows(_grid, [site], seen.for_router[n]) for n in names]
    router = train_router(np.concatenate(grids), _labels(grids), seed)
    clean = seen.for_router["none"].embedding
    shifts = [clean[seen.clean_rows[name]] - seen.for_router[name].embedding for name in lenses]
    direction = clean_direction(np.concatenate(shifts))
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *lenses.values())

    # Different photos for each change, as far as they go round.
    size, share = count(seen.held_out["none"]), _JUDGED_PICTURES // len(names)
    parts = [
        rows(seen.held_out[name], (number * share + np.arange(min(share, size))) % size)
        for number, name in enumerate(names)
    ]
    stages = _rehearse(site, variables, stacked, router, direction, joined(parts))
    labels = _labels(parts)
    judge = fit_judge(joined(stages), np.tile(labels, len(stages)), len(labels))
    judge = judge._replace(bias=judge.bias.at[0].add(_CLEAN_ODDS))
    return Lensing(site, stacked, Routing(router, direction, judge, jnp.array(_THRESHOLDS)))


def _rehearse(
    site: Site, variables: Any, lenses: Lens, router: Router, direction: Array, reading: Reading
) -> list[Evidence]:
    """The evidence before and after each try, in a cascade that never stops early."""
    look = functools.partial(over_rows, _observe, (site, variables, lenses, router, direction))
    proposed, seen = look((reading, None))
    row, tried = np.arange(len(proposed)), np.zeros(proposed.shape, bool)
    signs, stages = np.zeros((*proposed.shape, seen.shape[1]), np.float32), []
    order = 1 + np.argsort(-proposed[:, 1:], axis=1)[:, :_JUDGED_TRIES]
    for candidate in [None, *order.T]:
        column = 0 if candidate is None else candidate
        tried[row, column] = True
        signs[row, column] = seen if candidate is None else look((reading, candidate))[1]
        stages.append(Evidence(proposed, tried.copy(), signs.copy()))  # type: ignore[arg-type]
    return stages


def _labels(groups: Iterable[Any]) -> np.ndarray:
    return np.concatenate([np.full(count(group), i) for i, group in enumerate(groups)])


@jax.jit
def _grid(site: Site, reading: Reading, _: Array) -> Array:
    return to_bfloat16(grid_of(site, reading))


@jax.jit
def _observe(
    site: Site,
    variables: Any,
    lenses: Lens,
    router: Router,
    direction: Array,
    batch: tuple[Reading, Array | None],
    _: Array,
) -> tuple[Array, Array]:
    reading = first = to_float32(batch[0])
    if (candidate := batch[1]) is not None:
        output = look_through(site, variables, rows(lenses, candidate - 1), first)
        reading = site.reading(output)
    routed, outcome = observe(site, router, direction, reading, first.embedding)
    return routed, outcome.signs


@jax.jit
def _repaired(lensing: Lensing, variables: Any, reading: Reading, mask: Array) -> Reading:
    return Reading.of(lensed(lensing, variables, to_float32(reading), {}, mask, mask), ())
