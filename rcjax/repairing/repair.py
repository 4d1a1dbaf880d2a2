"""A finished repair, and the model that it makes of its host."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.errors import RcjaxError
from rcjax.core.trees import rows
from rcjax.hosts.host import Findings, Output, layer_shapes
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.models.network import Features
from rcjax.repairing.cascade import Routing, cascade
from rcjax.repairing.lens import Lens, look_through
from rcjax.repairing.readings import Reading, Site
from rcjax.repairing.scheduling import where_wanted


class Parameters(NamedTuple):
    lenses: Lens  # Stacked, in the order of the changes after "none".
    routing: Routing


class Repair(NamedTuple):
    """`changes` starts with "none". If it holds no more, there are no `parameters`."""

    site: Site
    changes: tuple[str, ...]
    parameters: Parameters | None
    report: dict[str, Any]

    def predictor(self) -> Predictor:
        site, plain = self.site, predictor_of(self.site.host)
        layers = list(layer_shapes(site.host))
        later = layers[layers.index(site.first.name) :]
        poses = self.parameters.lenses.pose.tolist() if self.parameters else []
        turns_undone = [0, *(-pose % 4 for pose in poses)]

        def apply(variables: Any, pixels: Array, mask: Array | None = None) -> Output:
            if pixels.shape[1] != plain.preprocessing.crop:
                raise RcjaxError(
                    f"A repaired model takes only {plain.preprocessing.crop} px input."
                )
            mask = jnp.ones(len(pixels), bool) if mask is None else mask
            own = where_wanted(functools.partial(plain.apply, variables["host"]), pixels, mask)
            features = {name: own.features[name] for name in later}
            logits, embedding, features, found = repaired_output(
                site, variables["host"], variables["repair"], site.reading(own), features, mask
            )
            features = {name: own.features[name] for name in layers} | features
            found = found._replace(turn=jnp.array(turns_undone)[found.change])
            return Output(logits, embedding, features, found)

        variables = {"host": plain.variables, "repair": self.parameters}
        parts = plain.classes, plain.preprocessing, apply, variables, plain.fingerprint
        return Predictor(*parts, self.changes, self.report)


def repaired_output(
    site: Site,
    variables: Any,
    parameters: Parameters | None,
    reading: Reading,
    features: Features,
    mask: Array,
) -> Output:
    """What the cascade makes of the host's own reading of a batch."""
    if parameters is None:
        none = jnp.zeros(len(mask), int)
        return Output(reading.logits, reading.embedding, features, Findings(none, none))

    def attempt(chosen: Array, candidate: Array) -> Output:
        lenses = rows(parameters.lenses, candidate - 1)
        return look_through(site, variables, lenses, rows(reading, chosen))

    return cascade(site, parameters.routing, reading, features, attempt, mask)
