"""A finished repair, and the model that it makes of its host."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.errors import RcjaxError
from rcjax.hosts.predictor import Output, Predictor
from rcjax.models.network import Features
from rcjax.repairing.lens import Lens, look_through
from rcjax.repairing.readings import Site, View, rows
from rcjax.repairing.scheduling import Routing, cascade, first_pass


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
        site, plain = self.site, self.site.host.predictor()
        layers = list(site.host.shapes())
        later = layers[layers.index(site.first) :]
        poses = self.parameters.lenses.pose.tolist() if self.parameters else []
        turns_undone = [0, *(-pose % 4 for pose in poses)]

        def apply(variables: Any, pixels: Array) -> Output:
            if pixels.shape[1] != plain.preprocessing.crop:
                raise RcjaxError(
                    f"A repaired model takes only {plain.preprocessing.crop} px input."
                )
            output, active = first_pass(functools.partial(plain.apply, variables["host"]), pixels)
            view = View.of(output, (site.first, site.second))
            features = {name: output.features[name] for name in later}
            repaired = repaired_output(
                site, variables["host"], variables["repair"], view, features, active
            )
            features = {name: output.features[name] for name in layers} | repaired.features
            turn = jnp.array(turns_undone)[features["change"]]  # As the paper's lenses report it.
            return repaired._replace(features=features | {"turn": turn})

        variables = {"host": plain.variables, "repair": self.parameters}
        parts = plain.classes, plain.preprocessing, apply, variables, plain.fingerprint
        return Predictor(*parts, self.changes, self.report)


def repaired_output(
    site: Site,
    variables: Any,
    parameters: Parameters | None,
    view: View,
    features: Features,
    active: Array,
) -> Output:
    """What the cascade makes of the host's own view of a batch."""
    if parameters is None:
        none = jnp.zeros(len(active), int)
        return Output(view.logits, view.embedding, features | {"change": none, "tries": none})

    def attempt(chosen: Array, candidate: Array) -> Output:
        lenses = rows(parameters.lenses, candidate - 1)
        return look_through(site, variables, lenses, rows(view, chosen))

    return cascade(site, parameters.routing, view, features, attempt, active)
