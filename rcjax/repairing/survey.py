"""Runs the host once on every view that a repair will learn from."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import grain
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.errors import RcjaxError
from rcjax.core.progress import progress_bar
from rcjax.data.images import BrokenImageError, Picture
from rcjax.data.loader import SkippedImages, read_ahead
from rcjax.hosts.host import Host
from rcjax.hosts.predictor import network_apply
from rcjax.models.finite import check_outputs
from rcjax.repairing import readings as views
from rcjax.repairing.photos import Photos
from rcjax.repairing.readings import Site, View
from rcjax.repairing.router import coarse

MIN_PHOTOS, MAX_PHOTOS = 40, 1000
_HELD_OUT, _FOR_LENSES = 128, 160  # At most. A lens has an example at every position of its map.


class Survey(NamedTuple):
    """The host's views, by the name of the change. "none" is among them.

    Attributes:
      sites: the places where lenses might go.
      held_out: of the photos that nothing is trained on.
      for_lenses: of the photos that lenses are solved on.
      for_router: of those and all further photos, with coarse maps and no logits.
      clean_rows: for each row of `for_router`, the row of the same photo under "none".
    """

    sites: list[Site]
    held_out: dict[str, View]
    for_lenses: dict[str, View]
    for_router: dict[str, View]
    clean_rows: dict[str, np.ndarray]


def check_enough(count: int, what: str) -> None:
    if count < MIN_PHOTOS:
        raise RcjaxError(
            f"Too few {what}: a repair needs at least {MIN_PHOTOS}, and has {count}. It works best "
            f"with {MAX_PHOTOS:,}."
        )


def survey(host: Host, variables: Any, photos: Photos, skipped: SkippedImages) -> Survey:
    """The first photos are seen under every change, and the rest under one each, to save time."""
    complete = len(photos.pairs) or len(photos)
    held_out = min(_HELD_OUT, complete // 4)
    complete = min(complete, held_out + _FOR_LENSES)

    def plan(index: int) -> list[str]:
        changes = photos.changes_of(index)
        some = changes if index < complete or not changes else [changes[index % len(changes)]]
        return ["none", *some]

    plans = [plan(index) for index in range(len(photos))]
    names, layers = plans[0], views.late_maps(host)
    groups: list[dict[str, list[View]]] = [{name: [] for name in names} for _ in range(3)]
    clean_rows: dict[str, list[int]] = {name: [] for name in names}
    rectified = set(layers)
    seen = _run(host, variables, _pictures(photos, plans, skipped))
    total = sum(map(len, plans))
    for (index, name), (view, grids, lowest) in progress_bar(seen, "Looking", total, unit="image"):
        rectified -= {layer for layer in layers if lowest[layer] < 0}
        if index < complete:
            groups[index >= held_out][name].append(view)
        if index >= held_out:
            groups[2][name].append(View(grids, None, view.embedding))  # type: ignore[arg-type]
            clean_rows[name].append(len(groups[2]["none"]) - 1)
    readable = [len(group["none"]) for group in groups[:2]]
    check_enough(sum(readable) if all(readable) else 0, "photos can be read")
    sites = [Site(host, *pair, tuple(sorted(rectified))) for pair in itertools.pairwise(layers)]
    held, fit, routed = (
        {name: views.joined(group.pop(name)) for name in names} for group in groups
    )
    return Survey(sites, held, fit, routed, {n: np.array(rows) for n, rows in clean_rows.items()})


def _pictures(
    photos: Photos, plans: Sequence[list[str]], skipped: SkippedImages
) -> Iterator[tuple[tuple[int, str], Picture]]:
    def read(index: int) -> list[tuple[tuple[int, str], Picture]]:
        try:
            pictures = photos.read(index, plans[index])
        except BrokenImageError as error:
            skipped.add(error)
            return []
        return [((index, name), x) for name, x in zip(plans[index], pictures, strict=True)]

    return itertools.chain.from_iterable(read_ahead(grain.MapDataset.range(len(plans)), read))


def _run(host: Host, variables: Any, pictures: Iterator[tuple[Any, Picture]]) -> Iterator[Any]:
    """Each picture's key, with its results as a batch of one."""
    while batch := list(itertools.islice(pictures, views.BATCH_SIZE)):
        keys, images = zip(*batch, strict=True)
        results = views.over_rows(functools.partial(_look, host, variables), np.stack(images))
        check_outputs((results[0].logits, results[0].embedding), variables)
        for row, key in enumerate(keys):
            yield key, views.rows(results, [row])  # A list, to copy: a slice would pin the batch.


@functools.partial(jax.jit, static_argnums=0)
def _look(host: Host, variables: Any, images: Array) -> tuple[View, Any, Any]:
    pixels = host.preprocessing.centre_crop(images).astype(jnp.float32)
    output = network_apply(host.network, host.preprocessing)(variables, pixels)
    layers = views.late_maps(host)
    view = View.of(output, layers)
    grids = {layer: coarse(output.features[layer]) for layer in layers}
    lowest = {layer: output.features[layer].min(axis=(1, 2, 3)) for layer in layers}
    return view._replace(maps=views.shrunk(view.maps)), views.shrunk(grids), lowest
