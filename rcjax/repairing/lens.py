"""A lens: two linear corrections that take a changed picture's maps to the clean picture's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rcjax.hosts.predictor import Output, run_network, to_output
from rcjax.repairing.readings import Site, View, map_of, with_neighbours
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


def corrected(site: Site, variables: Any, lenses: Lens, view: View) -> tuple[Array, Array, Any]:
    """Runs a batch, with a lens for each image, as far as the touch-up.

    Returns the corrected first map, the touch-up's input, and the features on the way.
    """

    def correct(lens: Lens, x: Array) -> Array:
        return lens.correction(correction_input(lens.pose, lens.basis, x))

    first = jax.vmap(correct)(lenses, view.maps[site.first])
    x = site.activate(site.first, first)
    _, features = run_network(site.host.network, variables, x, after=site.first, until=site.second)
    unlensed = jax.vmap(posed)(view.maps[site.second], lenses.pose)
    return first, jnp.concatenate([map_of(features, site.second), unlensed], axis=-1), features


def finish(site: Site, variables: Any, second: Array, features: Any) -> Output:
    """The host's output, had its site's second layer computed the map `second`."""
    x = site.activate(site.second, second)
    logits, later = run_network(site.host.network, variables, x, after=site.second)
    replaced = {site.second: x, f"{site.second}/before_relu": second}
    return to_output(site.host.network, logits, {**features, **replaced, **later})


def look_through(site: Site, variables: Any, lenses: Lens, view: View) -> Output:
    """The host's output for a batch, with a lens for each image."""
    first, inputs, features = corrected(site, variables, lenses, view)
    second = jax.vmap(Linear.__call__)(lenses.touch_up, inputs)
    replaced = {site.first: site.activate(site.first, first), f"{site.first}/before_relu": first}
    return finish(site, variables, second, replaced | features)
