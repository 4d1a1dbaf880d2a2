"""Runs the host once on every picture that a repair will learn from."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from rcjax.core.progress import progress_bar
from rcjax.core.trees import stacked
from rcjax.data.batching import batch_size, in_batches
from rcjax.data.images import Picture
from rcjax.data.streaming import SkippedImages, readable
from rcjax.hosts.host import Host, answer
from rcjax.models.finite import check_outputs
from rcjax.models.network import Features
from rcjax.repairing.grids import coarse
from rcjax.repairing.lenses.readings import Reading, Site, late_taps, to_bfloat16
from rcjax.repairing.lenses.router import GRID
from rcjax.repairing.photos import Photos, View, check_enough

_FOR_LENSES = 160  # At most. A lens has an example at every position of its map.


class Survey(NamedTuple):
    """The host's readings, by the name of the change. "none" is among them.

    Attributes:
      sites: the places where lenses might go.
      held_out: of the photos that nothing is trained on.
      for_lenses: of the photos that lenses are solved on.
      for_router: of those and all further photos, with coarse maps and no logits.
      clean_rows: for each row of `for_router`, the row of the same photo under "none".
    """

    sites: list[Site]
    held_out: dict[str, Reading]
    for_lenses: dict[str, Reading]
    for_router: dict[str, Reading]
    clean_rows: dict[str, np.ndarray]


def survey(host: Host, variables: Any, photos: Photos, skipped: SkippedImages) -> Survey:
    """The first photos are seen under every change, and the rest under one each, to save time."""
    held_out = photos.held_out
    complete = min(len(photos.pairs) or len(photos), held_out + _FOR_LENSES)

    def plan(index: int) -> list[str]:
        changes = photos.changes_of(index)
        some = changes if index < complete or not changes else [changes[index % len(changes)]]
        return ["none", *some]

    plans = [plan(index) for index in range(len(photos))]
    names, taps = plans[0], late_taps(host)
    groups: list[dict[str, list[Reading]]] = [{name: [] for name in names} for _ in range(3)]
    clean_rows: dict[str, list[int]] = {name: [] for name in names}
    rectified = {tap.name for tap in taps}

    def read(index: int) -> list[tuple[tuple[int, str], Picture]]:
        pictures = photos.read(index, [View(name) for name in plans[index]])
        return [((index, name), x) for name, x in zip(plans[index], pictures, strict=True)]

    pictures = (x for _, some in readable(range(len(plans)), read, skipped) for x in some)
    seen = in_batches(_looker(host), [variables], pictures, batch_size(host.preprocessing.size))
    for (index, name), row in progress_bar(seen, "Looking", sum(map(len, plans)), unit="image"):
        reading, grids, lowest = jax.tree.map(np.copy, row)  # A slice would pin its whole batch.
        check_outputs((reading.logits, reading.embedding), variables)
        rectified -= {tap for tap, value in lowest.items() if value < 0}
        if index < complete:
            groups[index >= held_out][name].append(reading)
        if index >= held_out:
            groups[2][name].append(reading._replace(values=grids, logits=None))
            clean_rows[name].append(len(groups[2]["none"]) - 1)
    counts = [len(group["none"]) for group in groups[:2]]
    check_enough(sum(counts) if all(counts) else 0, "photos can be read")
    sites = [Site(host, *pair, tuple(sorted(rectified))) for pair in itertools.pairwise(taps)]
    held, fit, routed = ({name: stacked(group.pop(name)) for name in names} for group in groups)
    return Survey(sites, held, fit, routed, {n: np.array(rows) for n, rows in clean_rows.items()})


@functools.lru_cache(maxsize=1)  # Repairs of one host compile it once.
def _looker(host: Host) -> Any:
    def look(variables: Any, images: Array, _: Array) -> tuple[Reading, Features, Features]:
        output = answer(host, variables, host.preprocessing.centre_crop(images))
        reading = Reading.of(output, late_taps(host))
        values = {tap: output.features[tap.name] for tap in late_taps(host)}
        # Tokens keep their layout, which their tap needs to find the grid.
        grids = {tap.name: x if tap.grid else coarse(x, GRID) for tap, x in values.items()}
        lowest = {tap.name: x.min(axis=range(1, x.ndim)) for tap, x in values.items()}
        return reading._replace(values=to_bfloat16(reading.values)), to_bfloat16(grids), lowest

    return jax.jit(look)
