"""Weights that come without a config: a .safetensors file, or a checkpoint in PyTorch's format."""

from typing import Any

from rcjax.core.model_files import CONFIG, PICKLE_SUFFIXES
from rcjax.hosts.importers import detectors, timm
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.native import Native, NotNativeError
from rcjax.hosts.importers.resnet_weights import import_resnet, resnet_name
from rcjax.hosts.importers.routes import from_weights
from rcjax.hosts.importers.saved import SavedModel
from rcjax.hosts.importers.settling import IMAGENET, Parties, Setup


def open_checkpoint(model: SavedModel) -> Imported | None:
    choices = model.choices
    has_suffix = model.name.lower().endswith((".safetensors", *PICKLE_SUFFIXES))
    if not choices.arch and not (
        has_suffix if model.file else not model.find(CONFIG) and model.find("model.safetensors")
    ):
        return None
    library, _, architecture = (choices.arch or "").rpartition(":")
    if not model.as_before:
        detectors.check_tensors(model.state)

    def natively() -> Native:
        if not architecture:
            return import_resnet(model.state, choices)
        name = architecture.partition(".")[0]  # What follows names timm's pretrained weights.
        native = timm.natively(name, {}, model)
        if name.startswith("resnet") and name != (found := resnet_name(native.network)):
            raise NotNativeError(f"its weights are a {found}'s, not a {name}'s")
        return native

    def build(parties: Parties, native: Native | None) -> Any:
        from rcjax.hosts.importers.pytorch.architectures import build_by_name

        return build_by_name(library, architecture, model, native)

    parties = model.parties(Setup(), IMAGENET)
    return from_weights(choices, parties, natively, build if architecture else None)
