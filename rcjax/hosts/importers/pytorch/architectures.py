"""Builds timm's and torchvision's architectures to fit a checkpoint's channels and classes."""

import dataclasses
import re
import sys
from typing import Any, NamedTuple

import timm
import torch
import torchvision

from rcjax.core.errors import RcjaxError, suggestion
from rcjax.core.sizes import Size
from rcjax.hosts.importers.checking import first_line
from rcjax.hosts.importers.native import Native
from rcjax.hosts.importers.pytorch.loading import (
    MisfitError,
    TorchModel,
    as_tensors,
    load,
)
from rcjax.hosts.importers.saved import SavedModel
from rcjax.hosts.importers.settings import Settings
from rcjax.hosts.importers.state_dicts import Part, check_none_left, find_part, with_head
from rcjax.hosts.importers.timm_config import timm_settings

_MARK = 1237  # No layer is this wide, so a model built with this many classes shows its heads.
_READS_FILES = ("pretrained", "checkpoint_path", "cache_dir")
_TRANSFORM_INPUT = (
    "A model that started from torchvision's weights has transform_input on, which turns "
    "ImageNet's mean and std into --mean 0.5 --std 0.5, so give those for it."
)


class _Match(NamedTuple):
    """A checkpoint's part, the modules at an architecture's two ends, and the sizes they need."""

    part: Part
    first: str
    heads: list[str]
    channels: int
    classes: int


def build_by_name(library: str, name: str, model: SavedModel, native: Native | None) -> TorchModel:
    """Builds the architecture of this name. If both libraries have one, the weights choose."""
    known = {
        "torchvision": torchvision.models.list_models(torchvision.models),
        "timm": timm.list_models(),
    }
    if library and library not in known:
        raise RcjaxError(f"--arch can start with timm: or torchvision:, but not {library}:")
    given, misfits = model.options.given.get("size"), []
    size = Size.of(given) if given else None
    for each in [library] if library else known:
        try:
            if each == "torchvision" and name in known[each]:
                return _build_torchvision(name, model, size)
            if each == "timm" and timm.is_model(name):
                built = build_timm(name, {}, model, size, native)
                return dataclasses.replace(built, usual=timm_settings(built.module.pretrained_cfg))
        except MisfitError as error:
            misfits.append(error)
    if misfits:
        raise min(misfits, key=lambda error: error.count)
    nearest = suggestion(name, dict.fromkeys(n for names in known.values() for n in names))
    raise RcjaxError(
        f"there is no architecture {name!r} in {library or ' or '.join(known)}.{nearest}"
    )


def build_timm(
    name: str,
    arguments: dict[str, Any],
    model: SavedModel,
    size: Size | None,
    native: Native | None,
) -> TorchModel:
    if not timm.is_model(name):
        raise RcjaxError(
            f"timm {timm.__version__} has no architecture named {name!r}. Upgrade timm"
        )
    arguments = {k: v for k, v in arguments.items() if not k.startswith(_READS_FILES)}
    config = timm.get_pretrained_cfg(name.partition(".")[0])
    if native and (side := native.network.trained_size):
        arguments |= {"img_size": side, "dynamic_img_size": True}
        arguments["global_pool"] = "avg" if native.network.pooling == "mean" else "token"
    elif size and config and config.fixed_input_size and size != tuple(config.input_size[1:]):
        arguments["img_size"] = tuple(size)

    def create(**ends: int) -> Any:
        try:
            return timm.create_model(name, **arguments | ends)
        except Exception as error:  # The arguments come from a file, and can be anything.
            raise RcjaxError(f"timm can't build it ({first_line(error)})") from error

    match = _match(create(num_classes=_MARK, in_chans=3), model)
    module, tensors = (
        create(num_classes=match.classes, in_chans=match.channels),
        as_tensors(match.part.tensors),
    )
    try:
        load(module, tensors, what := f"timm's {name}")
    except MisfitError as misfit:
        # timm updates the files of its earlier releases, and resizes position embeddings.
        try:
            update = sys.modules[type(module).__module__].checkpoint_filter_fn
            load(module, update(tensors, module), what)
        except Exception:
            raise misfit from None
    return _built(module, "timm", match)


def _build_torchvision(name: str, model: SavedModel, size: Size | None) -> TorchModel:
    weights = torchvision.models.get_model_weights(name)
    steps = getattr(weights, "IMAGENET1K_V1", weights.DEFAULT).transforms()
    arguments: dict[str, Any] = (
        {"image_size": min(size)} if size and name.startswith("vit_") else {}
    )
    if has_switch := name in ("googlenet", "inception_v3"):
        arguments["init_weights"] = False
    module = torchvision.models.get_model(name, num_classes=_MARK, **arguments)
    match = _match(module, model)
    first = module.get_submodule(match.first)
    first.weight = torch.nn.Parameter(first.weight[:, :1].repeat(1, match.channels, 1, 1))
    for head in map(module.get_submodule, match.heads):
        for key, x in list(head.named_parameters()):
            setattr(head, key, torch.nn.Parameter(x.new_zeros(match.classes, *x.shape[1:])))
    if not match.classes:
        module.set_submodule(match.heads[-1], torch.nn.Identity())
    # torchvision's own DenseNet files have the names of its first release.
    old = re.compile(r"(denselayer\d+\.\w+)\.([12]\.)")
    load(
        module,
        {old.sub(r"\1\2", k): x for k, x in as_tensors(match.part.tensors).items()},
        f"torchvision's {name}",
    )
    built = _built(module, "torchvision", match)
    usual = Settings(
        size=steps.crop_size[0],
        resize=steps.resize_size[0],
        interpolation=steps.interpolation.value,
        mean=steps.mean,
        std=steps.std,
    )
    if not has_switch or match.channels != 3:
        return dataclasses.replace(built, usual=usual)
    if not {"mean", "std"} <= {*model.options.given, *model.options.may_guess}:
        raise RcjaxError(
            f"nothing says how its pixels are scaled. {_TRANSFORM_INPUT} If yours had it off, give "
            f"the mean and std of your training code. Its usual --size is {usual['size']}"
        )
    is_half = list(model.options.given.get("mean", [0.5]))[:1] == [0.5]
    usual |= {"mean": [0.5], "std": [0.5]}
    return dataclasses.replace(built, usual=usual, notes=[] if is_half else [_TRANSFORM_INPUT])


def _match(marked: torch.nn.Module, model: SavedModel) -> _Match:
    own = marked.state_dict()
    weights = {n.removesuffix(".weight"): x for n, x in own.items() if n.endswith(".weight")}
    heads = [name for name, x in weights.items() if x.ndim > 1 and len(x) == _MARK]
    first = next((n for n, x in weights.items() if x.ndim == 4 and x.shape[1] == 3), "")
    part, classes = find_part(model.state, own, model.options), 0
    if heads:
        part = with_head(part, heads[-1], weights[heads[-1]].shape[1], model.options)
        classes = len(part.tensors.get(f"{heads[-1]}.weight", ()))
        if f"{heads[-1]}.bias" not in own:
            part.tensors.pop(f"{heads[-1]}.bias", None)
    check_none_left(part.beside, part, model.options)
    stem = part.tensors.get(f"{first}.weight")
    return _Match(
        part, first, heads, stem.shape[1] if stem is not None and stem.ndim == 4 else 3, classes
    )


def _built(module: torch.nn.Module, library: str, match: _Match) -> TorchModel:
    return TorchModel(
        module,
        library,
        match.part.tensors,
        match.channels,
        match.classes > 0,
        Settings(),
        Settings(),
    )
