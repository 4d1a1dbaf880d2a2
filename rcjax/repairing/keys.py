"""The key under which each array of a repair is stored."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from rcjax.repairing.judge import Judge
from rcjax.repairing.lenses.lens import Lens
from rcjax.repairing.lenses.lensing import Routing
from rcjax.repairing.lenses.router import Router
from rcjax.repairing.ridge import Linear
from rcjax.repairing.turning.guide import Guide, Head

# mypy: disable-error-code="arg-type"


def _linear(key: str) -> Linear:
    return Linear(kernel=f"{key}/kernel", bias=f"{key}/bias")


def _judge(key: str) -> Judge:
    return Judge(f"{key}/signs", f"{key}/usual", f"{key}/proposed", f"{key}/bias")


LENSING = {
    "lenses": Lens(
        pose="lenses/pose",
        basis="lenses/basis",
        correction=_linear("lenses/correction"),
        touch_up=_linear("lenses/touch_up"),
    ),
    "routing": Routing(
        router=Router(
            mean="routing/router/mean",
            spread="routing/router/spread",
            position="routing/router/position",
            reduce=_linear("routing/router/reduce"),
            context=_linear("routing/router/context"),
            vote=_linear("routing/router/vote"),
        ),
        direction="routing/direction",
        judge=_judge("routing/judge"),
        thresholds="routing/thresholds",
    ),
}

TURNING = {
    "guide": Guide(
        head=Head(
            mean="turning/head/mean",
            spread="turning/head/spread",
            position="turning/head/position",
            hidden=_linear("turning/head/hidden"),
            vote=_linear("turning/head/vote"),
        ),
        edges="turning/edges",
    ),
    "odds": "turning/odds",
    "direction": "turning/direction",
    "judge": _judge("turning/judge"),
    "thresholds": "turning/thresholds",
}

NETWORK = "turning/network/"  # DINOv2's variables follow this, under their own names.
PLAN = "turning/plan.json"


def named(keys: dict[str, Any], part: Any) -> dict[str, Any]:
    """The arrays in those fields of `part` that `keys` has. A None is left out."""
    arrays = jax.tree.leaves({name: getattr(part, name) for name in keys}, lambda x: x is None)
    return {key: x for key, x in zip(jax.tree.leaves(keys), arrays, strict=True) if x is not None}


def read(keys: dict[str, Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
    return jax.tree.map(lambda key: jnp.asarray(arrays[key]) if key in arrays else None, keys)
