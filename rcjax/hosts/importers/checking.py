"""Compares an imported model's output with that of its source."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.errors import RcjaxError
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.probes import probe_pictures
from rcjax.hosts.host import Host
from rcjax.models.finite import check_outputs

TOLERANCE, HALF_TOLERANCE = 1e-3, 3e-2
_PICTURES = 3


def probe_inputs(steps: Preprocessing) -> np.ndarray:
    """Makes up a few normalised pictures, which are always the same."""
    return np.array(steps.normalise(probe_pictures(_PICTURES, steps.input_size, steps.channels)))


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def check_against(
    host: Host,
    source: Callable[[Float[np.ndarray, "1 height width channels"]], np.ndarray],
    library: str,
    *,
    tolerance: float = TOLERANCE,
) -> str:
    """Returns a sentence on how close they are, or raises an RcjaxError if they aren't.

    Args:
      host: its logits are compared or, if it has none, its embedding. It stops at each tap.
      source: takes one normalised picture.
      library: the name of what runs the source.
      tolerance: as a share of the source's largest value.
    """

    def run(variables: object, x: Array) -> Array:
        features, after = dict[str, Array](), None
        for tap in host.taps:
            features |= host.run(variables, x, after=after, until=tap.name)
            x, after = features[tap.name], tap.name
        features |= host.run(variables, x, after=after)
        return features["logits"] if host.classes else host.embedding(features)

    inputs = probe_inputs(host.preprocessing)
    theirs = np.stack([np.ravel(source(x[None])) for x in inputs]).astype(np.float32)
    check_outputs(theirs)
    with jax.default_matmul_precision("highest"):  # An accelerator's default is too coarse.
        ours = np.asarray(jax.jit(run)(host.variables, inputs))
    difference = np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
    if not difference <= tolerance * np.abs(theirs).max() + 1e-6:
        raise RcjaxError(
            f"rcjax's output doesn't match {library}'s: they differ by {difference:.2g}, in values "
            f"of up to {np.abs(theirs).max():.2g}. rcjax.from_function can still use the model, as "
            "a black box"
        )
    return f"Checked against {library} on {_PICTURES} pictures: within {difference:.1e}."
