"""A `Turning` as named arrays. Its plan lies among them as JSON, safe from editing by mistake."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Host
from rcjax.hosts.importers.stored import NATIVE
from rcjax.hosts.network_host import NetworkHost
from rcjax.repairing import keys
from rcjax.repairing.turning.proposals import Turns
from rcjax.repairing.turning.sight import Sight
from rcjax.repairing.turning.turning import Plan, Turning

_build_vit, _VIT_FIELDS = NATIVE["vit"]


def as_arrays(turning: Turning) -> dict[str, Any]:
    turns, sight = turning.plan.turns, turning.plan.sight
    plan: dict[str, Any] = {
        "exact": turns.exact,
        "tilts": turns.tilts,
        "taps": [tap.name for tap in sight.taps],
        "views": sight.views,
        "round": sight.round,
        "fills": turning.plan.fills,
    }
    arrays = keys.named(keys.TURNING, turning)
    if turning.network and isinstance(own := sight.network, NetworkHost):
        fit = own.preprocessing
        fields = {name: getattr(own.network, name) for name in _VIT_FIELDS}
        plan["network"] = {"vit": fields, "side": fit.crop, "mean": fit.mean, "std": fit.std}
        arrays |= {keys.NETWORK + k: x for k, x in flatten_dict(turning.network, sep="/").items()}
    return arrays | {keys.PLAN: keys.as_json(plan)}


def from_arrays(arrays: Mapping[str, np.ndarray], host: Host) -> Turning:
    plan, variables = json.loads(arrays[keys.PLAN].tobytes()), None
    network = host if plan["taps"] else None
    if own := plan.get("network"):
        flat = {k.removeprefix(keys.NETWORK): x for k, x in arrays.items() if keys.NETWORK in k}
        fit = Preprocessing(own["side"], own["side"], tuple(own["mean"]), tuple(own["std"]))
        variables = unflatten_dict(flat, sep="/")
        network = NetworkHost(_build_vit(**own["vit"]), variables, fit)
    taps = {tap.name: tap for tap in network.taps} if network else {}
    keys.check_taps(plan["taps"], taps.values())
    sight = Sight(network, tuple(map(taps.__getitem__, plan["taps"])), plan["views"], plan["round"])
    turns = Turns(tuple(map(tuple, plan["exact"])), tuple(map(tuple, plan["tilts"])))
    return Turning(Plan(turns, sight, plan["fills"]), variables, **keys.read(keys.TURNING, arrays))
