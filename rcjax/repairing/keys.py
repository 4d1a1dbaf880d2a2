"""The key under which each array of a repair is stored."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.hosts.host import Tap
from rcjax.repairing.judge import Judge
from rcjax.repairing.lenses.lens import Lens
from rcjax.repairing.lenses.lensing import Routing
from rcjax.repairing.lenses.router import Router
from rcjax.repairing.ridge import Linear
from rcjax.repairing.stacks import pixel_lens, sorter
from rcjax.repairing.stacks.map_lens import MapLens, Sight
from rcjax.repairing.stacks.pixel_lens import PixelLens
from rcjax.repairing.stacks.sorter import Sorter
from rcjax.repairing.stacks.token_lens import TokenLens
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
STACKS = "stacks/plan.json"

SORTER = Sorter(
    mean="sorter/mean",
    spread="sorter/spread",
    layers=sorter.Layers(
        position="sorter/position",
        first=_linear("sorter/first"),
        second=_linear("sorter/second"),
        joint=_linear("sorter/joint"),
        last=_linear("sorter/last"),
    ),
    thresholds="sorter/thresholds",
)


def pixel_lens_at(key: str, depth: int) -> PixelLens:
    layers = pixel_lens.Layers(
        skip=_linear(f"{key}/skip"),
        first=_linear(f"{key}/first"),
        residual=[(_linear(f"{key}/spread{n}"), _linear(f"{key}/mix{n}")) for n in range(depth)],
        last=_linear(f"{key}/last"),
    )
    return PixelLens(whitening=_linear(f"{key}/whitening"), layers=layers)


def map_lens_at(key: str) -> MapLens:
    sight = Sight(floor=f"{key}/floor", knee=f"{key}/knee", basis=f"{key}/basis")
    return MapLens(sight=sight, centre=f"{key}/centre", around=_linear(f"{key}/around"))


def token_lens_at(key: str) -> TokenLens:
    return TokenLens(down=_linear(f"{key}/down"), up=_linear(f"{key}/up"))


def as_json(plan: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(plan).encode(), np.uint8)


def check_taps(names: Iterable[str], taps: Iterable[Tap]) -> None:
    if missing := set(names) - {tap.name for tap in taps}:
        raise RcjaxError(
            f"The repair reads the host's layer {min(missing)}, which this one doesn't show. Give "
            "rcjax.from_flax the same `layers` as when it was repaired."
        )


def named(keys: dict[str, Any], part: Any) -> dict[str, Any]:
    """The arrays in those fields of `part` that `keys` has. A None is left out."""
    arrays = jax.tree.leaves({name: getattr(part, name) for name in keys}, lambda x: x is None)
    return {key: x for key, x in zip(jax.tree.leaves(keys), arrays, strict=True) if x is not None}


def read(keys: Any, arrays: Mapping[str, Any]) -> Any:
    return jax.tree.map(lambda key: jnp.asarray(arrays[key]) if key in arrays else None, keys)
