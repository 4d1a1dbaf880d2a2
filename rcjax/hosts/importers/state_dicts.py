"""Finds one network's tensors in a checkpoint, however it was wrapped."""

import collections
import hashlib
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from rcjax.core.errors import RcjaxError

State = Mapping[str, np.ndarray]  # Nested dicts are flattened, with dots between their keys.

# What DataParallel, torch.compile, FSDP and checkpointing put round a module, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_(fsdp|checkpoint)_wrapped_module)\.")
_AVERAGED = re.compile(r"ema|swa|averag|teacher|momentum", re.IGNORECASE)
_FOR_TRAINING = re.compile(
    r"optim|sched|loss|criteri|metric|scaler|callback|loops|rng|param(eter)?s|epoch|step|best"
    r"|acc(uracy)?(?![a-z])|(class|pos)_weight|tracked",
    re.IGNORECASE,
)
_UNKNOWN_LAYERS = (
    "and a checkpoint doesn't say how layers are joined. Export the whole model with "
    "torch.onnx.export and import that, or name just the network with --key"
)


class Part(NamedTuple):
    """One network in a checkpoint.

    Attributes:
      tensors: its own, without their prefix.
      beside: others that share its parent and may be part of the model, by their whole names.
      notes: a sentence on each choice that was made.
    """

    tensors: dict[str, np.ndarray]
    beside: dict[str, np.ndarray]
    notes: tuple[str, ...] = ()


def unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


def find_part(state: State, names: Collection[str], key: str | None) -> Part:
    """The tensors under the prefix that has the most of `names`. `key` says where to look."""
    names = set(map(unwrapped, names))
    wanted = f"{key.rstrip('.')}." if key else ""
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
        (p for p in found if len(found[p]) == most), key=lambda p: bool(_AVERAGED.search(p))
    )
    prefix, *others = copies or [wanted]

    def under(prefix: str) -> dict[str, np.ndarray]:
        rivals = tuple(other for other in copies if len(other) > len(prefix))
        own = (name for name in state if name.startswith(prefix) and not name.startswith(rivals))
        return {unwrapped(name.removeprefix(prefix)): state[name] for name in own}

    tensors, notes = under(prefix), []
    if rivals := [other.rstrip(".") for other in others if digest(under(other)) != digest(tensors)]:
        notes.append(
            f"It holds several copies of the network. Using {prefix.rstrip('.')!r} is a guess; for "
            f"another, give --key {' or '.join(rivals)}."
        )
    parent = unwrapped(prefix).rstrip(".").rpartition(".")[0]
    beside = {
        unwrapped(name): x
        for name, x in state.items()
        if name.startswith(wanted)
        and not name.startswith((prefix, *others))
        and unwrapped(name).startswith(parent and f"{parent}.")
        and not _FOR_TRAINING.search(unwrapped(name).removeprefix(parent))
    }
    return Part(tensors, beside, tuple(notes))


def with_head(part: Part, head: str, width: int) -> Part:
    """Finds the classifier, and calls it `head`. People wrap it with dropout, or keep it apart.

    `width` is the size of its input.
    """
    tensors, beside, notes = dict(part.tensors), dict(part.beside), part.notes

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
    if f"{head}.weight" in tensors:
        for layer in (
            layer for layer in inputs if inputs[layer] == tensors[f"{head}.weight"].shape[:1]
        ):
            raise RcjaxError(f"its {layer} seems to follow the network's {head}, {_UNKNOWN_LAYERS}")
    elif inputs:
        if list(inputs.values()) != [(width,)] or _modules(beside) != list(inputs):
            raise RcjaxError(
                f"beside the network it has {', '.join(_modules(beside))}, {_UNKNOWN_LAYERS}"
            )
        take(layer := min(inputs), beside)
        if not re.search(r"(^|\.)classifier(\.1)?$", layer):  # Where Transformers always has it.
            notes += (
                f"The layer {layer} lies beside the network. As a guess, it is the classifier.",
            )
    if f"{head}.weight" in tensors:
        tensors.setdefault(f"{head}.bias", np.zeros(len(tensors[f"{head}.weight"]), np.float32))
    return Part(tensors, {}, (*notes, *left_out(beside)))


def left_out(names: Collection[str]) -> list[str]:
    """A note on the tensors that aren't used, if there are any."""
    modules = ", ".join(_modules(names))
    return [f"These are not part of the network, and are left out: {modules}."] if names else []


def _modules(names: Collection[str]) -> list[str]:
    """The first few that these tensors belong to."""
    modules = (re.sub(r"\.(weight|bias|running_\w+)$", "", name) for name in names)
    return list(dict.fromkeys(modules))[:5]


def digest(state: State) -> str:
    """It becomes part of a fingerprint, so it must come out the same in every release."""
    hashed = hashlib.sha256()
    for name, array in sorted(state.items()):
        hashed.update(name.encode(errors="replace"))
        hashed.update(np.ascontiguousarray(array, "<f4").data)
    return hashed.hexdigest()
