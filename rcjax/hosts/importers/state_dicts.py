"""Finds one network's tensors in a checkpoint, however it was wrapped."""

import collections
import hashlib
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from rcjax.core.errors import RcjaxError
from rcjax.hosts.importers.options import ImportOptions

State = Mapping[str, np.ndarray]  # Nested dicts are flattened, with dots between their keys.

# What DataParallel, torch.compile, FSDP and checkpointing put round a module, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_(fsdp|checkpoint)_wrapped_module)\.")
_AVERAGED = re.compile(r"ema|swa|averag|teacher|momentum", re.IGNORECASE)
_FOR_TRAINING = re.compile(
    r"optim|sched|loss|criteri|metric|scaler|callback|loops|rng|param(eter)?s|epoch|step|best"
    r"|acc(uracy)?(?![a-z])|(class|pos)_weight|tracked",
    re.IGNORECASE,
)
_HEADS = re.compile(r"(^|\.)(fc|head|classifier|(last_)?linear|logits)(\.\d)?$")
_TOP = "."  # The key of the tensors that have no prefix.
_UNKNOWN_LAYERS = (
    "and a checkpoint doesn't say how layers are joined. Export the whole model with "
    "torch.onnx.export and import that"
)


class Part(NamedTuple):
    """One network in a checkpoint.

    Attributes:
      tensors: its own, without their prefix.
      beside: others that may be part of the model, by their whole names.
      key: what `--key` would be for just this network.
    """

    tensors: dict[str, np.ndarray]
    beside: dict[str, np.ndarray]
    key: str


def unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


def find_part(state: State, names: Collection[str], options: ImportOptions) -> Part:
    """Takes the tensors under the prefix that has the most of `names`, within `options.key`."""
    names, key = set(map(unwrapped, names)), options.key
    wanted = f"{key.rstrip('.')}." if key and key != _TOP else ""
    if key and not any(name.startswith(wanted) for name in state):
        tops = dict.fromkeys(name.partition(".")[0] for name in state)
        raise RcjaxError(
            f"it has nothing under the key {key!r}. It has {', '.join(list(tops)[:8])}"
        )
    found: dict[str, set[str]] = collections.defaultdict(set)
    for name in (name for name in state if name.startswith(wanted)):
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
            if (rest := name[start:]) in names or (
                not _WRAPPERS.match(rest) and unwrapped(rest) in names
            ):
                found[name[:start]].add(rest)
    most = max(map(len, found.values()), default=0)
    copies = sorted(
        (p for p in found if len(found[p]) == most),
        key=lambda p: (not key or p != wanted, bool(_AVERAGED.search(p))),
    )
    prefix, *others = copies or [wanted]

    def under(prefix: str) -> dict[str, np.ndarray]:
        rivals = tuple(other for other in copies if len(other) > len(prefix))
        own = (name for name in state if name.startswith(prefix) and not name.startswith(rivals))
        return {unwrapped(name.removeprefix(prefix)): state[name] for name in own}

    tensors, is_named = under(prefix), bool(key) and prefix == wanted
    rivals = [other for other in others if digest(under(other)) != digest(tensors)]
    own_key, *keys = (each.rstrip(".") or _TOP for each in (prefix, *rivals))
    if rivals and not (is_named or options.legacy):
        raise RcjaxError(
            "it holds several copies of the network, with different weights. Say which to use, "
            f"with `rcjax import` and --key {' or --key '.join([own_key, *keys])}"
        )
    parent = unwrapped(prefix).rstrip(".").rpartition(".")[0]

    def is_beside(name: str) -> bool:
        """A head may lie further out than the network's parent, but is then plainly a layer."""
        is_near = name.startswith(parent and f"{parent}.")
        is_layer = name.endswith((".weight", ".bias")) and not options.legacy
        return (is_near or is_layer) and not _FOR_TRAINING.search(name.removeprefix(parent))

    beside = {
        unwrapped(name): x
        for name, x in state.items()
        if name.startswith(wanted)
        and not name.startswith((prefix, *others))
        and is_beside(unwrapped(name))
    }
    return Part(tensors, beside, own_key)


def with_head(part: Part, head: str, width: int, options: ImportOptions) -> Part:
    """Finds the classifier, and calls it `head`. People wrap it with dropout, or keep it apart.

    `width` is the size of its input.
    """
    tensors, beside = dict(part.tensors), dict(part.beside)

    def take(layer: str, source: dict[str, np.ndarray]) -> None:
        for leaf in ("weight", "bias"):
            if f"{layer}.{leaf}" in source:
                tensors[f"{head}.{leaf}"] = source.pop(f"{layer}.{leaf}")

    inner = [
        m[1] for name in tensors if (m := re.fullmatch(rf"({re.escape(head)}\.\w+)\.weight", name))
    ]
    if len(inner) > 1:
        raise RcjaxError(f"its {head} has several layers, {_UNKNOWN_LAYERS}")
    if inner:
        take(inner[0], tensors)
    inputs = {
        name.removesuffix(".weight"): x.shape[1:]
        for name, x in beside.items()
        if x.ndim > 1 and name.endswith(".weight")
    }
    if f"{head}.weight" not in tensors and list(inputs.values()) == [(width,)]:
        is_said = {"task", "classes"} & options.given.keys() or options.legacy
        if _modules(beside) == [layer := min(inputs)] and not (is_said or _HEADS.search(layer)):
            raise RcjaxError(
                f"nothing says what its last layer, {layer}, gives. Give `rcjax import` --task "
                "classes, labels, values or embedding"
            )
        take(layer, beside)
    if f"{head}.weight" in tensors:
        tensors.setdefault(f"{head}.bias", np.zeros(len(tensors[f"{head}.weight"]), np.float32))
    check_none_left(beside and part.beside, part, options)
    return Part(tensors, {}, part.key)


def check_none_left(names: Collection[str], part: Part, options: ImportOptions) -> None:
    """Refuses tensors that have no place, since they might change the model's answers."""
    if names and not options.legacy:
        alone = f", or give --key {part.key} for just the network" * (options.key != part.key)
        raise RcjaxError(
            f"beside the network it has {', '.join(_modules(names))}, {_UNKNOWN_LAYERS}{alone}"
        )


def _modules(names: Collection[str]) -> list[str]:
    """Names the first few modules that these tensors belong to."""
    modules = (re.sub(r"\.(weight|bias|running_\w+)$", "", name) for name in names)
    return list(dict.fromkeys(modules))[:5]


def digest(state: State) -> str:
    """Hashes the tensors. This is part of a fingerprint, so no release may change it."""
    hashed = hashlib.sha256()
    for name, array in sorted(state.items()):
        hashed.update(name.encode(errors="replace"))
        hashed.update(np.ascontiguousarray(array, "<f4").data)
    return hashed.hexdigest()
