"""Fits the judge of turns, by trying every candidate on some held-out pictures."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from rcjax.core.backends import tuning
from rcjax.core.progress import progress_bar
from rcjax.core.trees import joined, rows, stacked
from rcjax.data.batching import in_batches
from rcjax.data.images import Picture
from rcjax.data.streaming import SkippedImages, readable
from rcjax.hosts.host import Host
from rcjax.repairing.judge import Evidence, Judge, fit_judge
from rcjax.repairing.photos import Photos
from rcjax.repairing.stacks.restoring import Restorer, Restoring, mended, sort
from rcjax.repairing.turning.draws import other_change
from rcjax.repairing.turning.proposals import Turns, apart
from rcjax.repairing.turning.turning import Turning, propose, tried_at, try_of

_PICTURES = 192
_NEAR = 20  # Degrees within which a candidate counts as right.
_TRUST = 1.0  # In each sign, before any picture is seen.


def fit_turn_judge(
    host: Host,
    restoring: Restoring | None,
    turning: Turning,
    photos: Photos,
    skipped: SkippedImages,
) -> Judge:
    """`turning` has everything but its judge and its odds."""
    fit, turns, size = host.preprocessing, turning.plan.turns, tuning().chunk
    cases, variables = _cases(photos, turns, skipped), (host.variables, restoring)

    def rank(turning: Turning, variables: Any, images: Array, _: Array) -> Any:
        own, restoring = variables
        pixels = mended(restoring, sort(restoring, fit.centre_crop(images)))
        return propose(turning, own, pixels, None)

    def attempt(variables: Any, batch: tuple[Array, Array], _: Array) -> Array:
        own, restoring = variables
        restorer = Restorer(host, own, restoring, packs=True)
        pictures = sort(restoring, fit.centre_crop(batch[0]))
        output = tried_at(restorer, turning.plan, pictures, batch[1])
        return try_of(host.task, output, turning.direction).signs

    ranked = in_batches(jax.jit(rank), [turning, variables], cases, size)
    degrees, proposed = stacked(proposal for _, proposal in ranked)
    tries = [(0, (x, a)) for (_, x), some in zip(cases, degrees, strict=True) for a in some]
    seen = in_batches(jax.jit(attempt) if host.is_traceable else attempt, [variables], tries, size)
    signs: Any = np.stack([x for _, x in progress_bar(seen, "Trying", len(tries), unit="image")])
    signs = signs.reshape(*degrees.shape, -1)

    # Where no candidate is right, the judge has nothing to learn.
    errors = apart(degrees, np.array([truth for truth, _ in cases])[:, None])
    has_right, rank_of = errors.min(axis=1) <= _NEAR, (-proposed).argsort(axis=1).argsort(axis=1)
    stages = [
        rows(Evidence(proposed, rank_of <= last, signs), has_right)
        for last in range(degrees.shape[1])
    ]
    labels = errors.argmin(axis=1)[has_right]
    return fit_judge(joined(stages), np.tile(labels, len(stages)), len(labels), _TRUST)


def _cases(photos: Photos, turns: Turns, skipped: SkippedImages) -> list[tuple[float, Picture]]:
    """Each picture after its true angle. No turn and each of the turns have equal shares."""
    names = ["none", *turns.names]
    total = min(_PICTURES, len(names) * photos.held_out)

    def read(index: int) -> list[tuple[float, Picture]]:
        rng, angles, views = np.random.default_rng([photos.seed, index, 3]), [], []
        for number in range(
            total * index // photos.held_out, total * (index + 1) // photos.held_out
        ):
            name = names[number % len(names)]
            _, view, degrees = photos.turned(index, name)
            if name == "none":  # Half are framed as tilted photos are.
                view = photos.turned(index, rng.choice([name, names[-1]]))[0]
            angles.append(degrees)
            views.append(view._replace(name=other_change(photos, turns, index, rng)))
        return list(zip(angles, photos.read(index, views), strict=True))

    return [x for _, some in readable(range(photos.held_out), read, skipped) for x in some]
