"""Builds today's parts from the arrays of an older repair. Their sizes follow from the shapes."""

import json
import math
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from rcjax.core.schemas import edited_error, mismatch
from rcjax.hosts.host import Host, Tap
from rcjax.models.vit import ViT
from rcjax.repairing.older.tried_lenses import RepairWithTries, Site, TriedLenses
from rcjax.repairing.orienting.angles import Turns
from rcjax.repairing.orienting.encoder import Backbone, Encoder
from rcjax.repairing.orienting.guide import Guide, GuideHead
from rcjax.repairing.orienting.judge import Judge
from rcjax.repairing.orienting.orienter import Averager, Orienter
from rcjax.repairing.parts import Arrays, Bound, nested
from rcjax.repairing.repair import Repair
from rcjax.repairing.restoring.gate import Gate, GateNetwork
from rcjax.repairing.restoring.lenses import MapLens, PixelLens, TokenLens
from rcjax.repairing.restoring.restorer import Restorer, Stack


class _Site(TypedDict):
    first: str
    second: str
    rectified: list[str]


class _Record(TypedDict):
    site: _Site | None
    averages: Literal[0, 4, 8]
    changes: list[str]
    restored: list[str]
    sums: list[tuple[str, str]]


def open_older(file: Path, record: dict[str, Any], arrays: Arrays, host: Host) -> Repair:
    record = {"averages": 0, "restored": [], "sums": [], **record}  # Formats 1 and 2 lack these.
    if fault := mismatch(record, _Record):
        raise edited_error(file, fault)
    turning = nested(arrays, "turning/")
    plan = json.loads(bytes(arrays.get("stacks/plan.json", b"[]")))
    tried = len(arrays.get("lenses/pose", ()))
    misfit = edited_error(file, "its changes are not those of its lenses")
    if len(plan) != len(record["restored"]):
        raise misfit

    orienter: Any = Averager(record["averages"]) if record["averages"] else None
    orienter = _orienter(turning, host) if turning else orienter
    stacks = tuple(
        _stack(change, arrays, f"stacks/{n}", plan[n]["taps"], host.preprocessing.channels)
        for n, change in enumerate(record["restored"])
    )
    restorer = Restorer(_gate(nested(arrays, "sorter/")), stacks) if stacks else None
    repair = Repair(host, orienter, restorer, tuple(map(tuple, record["sums"])))
    if tried:
        names = record["changes"][len(repair.turns) :][:tried]
        lenses, routing = nested(arrays, "lenses/"), nested(arrays, "routing/")
        routing["judge"] = _judge(routing["judge"])
        lensing = TriedLenses(_site(file, record["site"], host), tuple(names), lenses, **routing)
        repair = RepairWithTries(host, orienter, restorer, repair.sums, tried=lensing)
    if list(repair.changes) != record["changes"] or (tried and len(names) != tried):
        raise misfit
    return repair


def _orienter(old: Arrays, host: Host) -> Orienter:
    plan, head, backbone = json.loads(old["plan.json"].tobytes()), old["head"], None
    if own := plan.get("network"):
        network = Bound(ViT(**own["vit"]), old["network"])
        backbone = Backbone(network, own["side"], tuple(own["mean"]), tuple(own["std"]))
    known = {tap.name: tap for tap in (backbone or host).taps}
    taps = tuple(known.get(name, Tap(name)) for name in plan["taps"])
    module = GuideHead(head["position"].shape[2], *head["vote"]["kernel"].shape)
    encoder = Encoder(backbone, taps, plan["views"], plan["round"])
    return Orienter(
        Turns(tuple(map(tuple, plan["exact"])), tuple(map(tuple, plan["tilts"]))),
        Guide(encoder, _classifier(module, head), edge_weights=old.get("edges")),
        _judge(old["judge"]),
        old["direction"],
        old["thresholds"],
        old["odds"],
        plan["fills"],
    )


def _judge(old: Arrays) -> Judge:
    """The weights of a router's cue came first, and now come last."""
    cues, usual = (np.roll(old[name], 2 - len(old[name])) for name in ("signs", "usual"))
    return Judge(cues, usual, old["proposed"], old["bias"])


def _gate(old: Arrays) -> Gate:
    thresholds = old.pop("thresholds")
    return Gate(
        _classifier(GateNetwork(len(thresholds), old["position"].shape[-1]), old), thresholds
    )


def _classifier(module: Any, old: Arrays) -> Bound:
    scale = {name: old.pop(name) for name in ("mean", "spread")}
    return Bound(module, {"constants": {"input": scale}, "params": old})


def _stack(change: str, arrays: Arrays, key: str, taps: Arrays, channels: int) -> Stack:
    olds = (nested(arrays, f"{key}/taps/{name}/") for name in taps)
    lenses = tuple(_map_lens(old) if "knee" in old else _token_lens(old) for old in olds)
    return Stack(
        change, _pixel_lens(nested(arrays, f"{key}/pixels/"), channels), tuple(taps), lenses
    )


def _pixel_lens(old: Arrays, channels: int) -> Bound:
    whitening = old.pop("whitening")
    params = {
        name.replace("spread", "conv"): x if name.startswith(("skip", "mix")) else _as_3x3(x)
        for name, x in old.items()
    }
    block, depth = math.isqrt(len(whitening["bias"]) // channels), (len(old) - 3) // 2
    constants = {"whitening": whitening["kernel"], "offset": whitening["bias"]}
    module = PixelLens(block, len(old["first"]["bias"]), depth)
    return Bound(module, {"constants": constants, "params": params})


def _map_lens(old: Arrays) -> Bound:
    around = _as_3x3(old["around"])
    components, channels = around["kernel"].shape[2:]
    constants = {name: old[name] for name in ("knee", "basis") if name in old}
    params = {"centre": {"kernel": old["centre"]}, "around": around}
    module = MapLens(channels, components, rectified=bool(old["floor"] == 0))
    return Bound(module, {"constants": constants, "params": params})


def _token_lens(old: Arrays) -> Bound:
    return Bound(TokenLens(len(old["down"]["bias"])), {"params": old})


def _as_3x3(layer: Arrays) -> Arrays:
    return layer | {"kernel": layer["kernel"].reshape(3, 3, -1, len(layer["bias"]))}


def _site(file: Path, site: Any, host: Host) -> Site:
    taps = [tap for tap in host.taps if site and tap.name in (site["first"], site["second"])]
    if len(taps) != 2 or taps[0].name != site["first"]:
        raise edited_error(file, "its site is not two of the host's layers, in order")
    if not set(site["rectified"]) <= {tap.name for tap in host.taps}:
        raise edited_error(file, "its site's rectified layers are not the host's")
    return Site(taps[0], taps[1], tuple(site["rectified"]))
