"""A lens: two linear corrections that take a changed picture's maps to the clean picture's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rcjax.hosts.host import Output, Tap, output_of
from rcjax.models.network import Features
from rcjax.repairing.grids import with_neighbours
from rcjax.repairing.lenses.readings import Reading, Site
from rcjax.repairing.ridge import Linear

POSES = 8  # Four quarter turns, each with or without a mirroring.


class Lens(NamedTuple):
    """The parameters of one lens, or of several stacked.

    Attributes:
      pose: how maps are turned back, before anything else; see `posed`.
      basis: the principal components in which `correction` sees a position's neighbours.
      correction: a 3x3 convolution on the site's first map.
      touch_up: a 1x1 convolution on its second map, which also sees that map without the lens.
    """

    pose: Int[Array, ""]
    basis: Float[Array, "channels components"]
    correction: Linear
    touch_up: Linear


def posed(x: Float[Array, "side side channels"], pose: Array) -> Array:
    """Turns a map counter-clockwise by `pose` quarters, and from 4 on mirrors it too."""
    grid = np.arange(x.shape[0] * x.shape[1]).reshape(x.shape[:2])
    turns = [np.rot90(grid, quarters) for quarters in range(4)]
    sources = jnp.asarray(np.stack([*turns, *map(np.fliplr, turns)]))
    return x.reshape(grid.size, -1)[sources[pose]]


def correction_input(pose: Array, basis: Array, first: Array) -> Array:
    """For one image."""
    x = posed(first, pose)
    return with_neighbours(x, x @ basis)


def corrected(site: Site, variables: Any, lenses: Lens, reading: Reading) -> tuple[Array, Features]:
    """Runs a batch, with a lens for each image, as far as the touch-up.

    Returns the touch-up's input, and the features on the way.
    """

    def correct(lens: Lens, x: Array) -> Array:
        return lens.correction(correction_input(lens.pose, lens.basis, x))

    first, second = site.first, site.second
    new = jax.vmap(correct)(lenses, reading.map_at(first))
    features = _resumed(site, variables, first, reading.values[first.name], new, second.name)
    unlensed = jax.vmap(posed)(reading.map_at(second), lenses.pose)
    return jnp.concatenate([second.as_map(second.read(features)), unlensed], axis=-1), features


def touched_up(site: Site, variables: Any, new: Array, features: Features) -> Output:
    """The host's output, had the site's second tap held the map `new`."""
    later = _resumed(site, variables, site.second, site.second.read(features), new, None)
    return output_of(site.host, features | later)


def look_through(site: Site, variables: Any, lenses: Lens, reading: Reading) -> Output:
    """The host's output for a batch, with a lens for each image."""
    inputs, features = corrected(site, variables, lenses, reading)
    return touched_up(site, variables, jax.vmap(Linear.__call__)(lenses.touch_up, inputs), features)


def _resumed(
    site: Site, variables: Any, tap: Tap, value: Array, new: Array, until: str | None
) -> Features:
    """The features from a tap on, with the map in its `value` replaced."""
    value = tap.with_map(value, new)
    x = site.activate(tap, value)
    return tap.features(value, x) | site.host.run(variables, x, after=tap.name, until=until)
