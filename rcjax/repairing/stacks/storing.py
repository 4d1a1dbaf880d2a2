"""A `Restoring` as named arrays. Which lenses each stack has lies among them as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from rcjax.hosts.host import Host
from rcjax.repairing import keys
from rcjax.repairing.stacks.restoring import Restoring, Stack
from rcjax.repairing.stacks.token_lens import TokenLens


def as_arrays(restoring: Restoring) -> dict[str, Any]:
    plan = [
        {
            "depth": len(stack.pixels.layers.residual),
            "taps": {
                name: "tokens" if isinstance(x, TokenLens) else "map"
                for name, x in stack.taps.items()
            },
        }
        for stack in restoring.stacks
    ]
    arrays = keys.named(_keys(plan)._asdict(), restoring)
    return arrays | {keys.STACKS: keys.as_json(plan)}


def from_arrays(arrays: Mapping[str, np.ndarray], host: Host) -> Restoring:
    plan = json.loads(arrays[keys.STACKS].tobytes())
    keys.check_taps([name for stack in plan for name in stack["taps"]], host.taps)
    return keys.read(_keys(plan), arrays)


def _keys(plan: list[Any]) -> Restoring:
    def stack(key: str, depth: int, taps: dict[str, str]) -> Stack:
        kinds: Any = {"map": keys.map_lens_at, "tokens": keys.token_lens_at}
        lenses = {name: kinds[kind](f"{key}/taps/{name}") for name, kind in taps.items()}
        return Stack(keys.pixel_lens_at(f"{key}/pixels", depth), lenses)

    return Restoring(keys.SORTER, [stack(f"stacks/{n}", **each) for n, each in enumerate(plan)])
