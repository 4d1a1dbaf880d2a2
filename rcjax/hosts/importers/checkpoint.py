"""Weights that come without a config: a .safetensors file, or a checkpoint in PyTorch's format."""

from typing import Any

from rcjax.core.model_files import CONFIG, PICKLE_SUFFIXES
from rcjax.hosts.importers import detectors, timm
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.native import Native, NotNativeError
from rcjax.hosts.importers.resnet_weights import import_resnet, resnet_name
from rcjax.hosts.importers.saved import SavedModel
from rcjax.hosts.importers.settings import IMAGENET_SETTINGS, Settings
from rcjax.hosts.importers.weights import from_weights


def open_checkpoint(model: SavedModel) -> Imported | None:
    options = model.options
    has_suffix = model.name.lower().endswith((".safetensors", *PICKLE_SUFFIXES))
    if not options.arch and not (
        has_suffix if model.file else not model.find(CONFIG) and model.find("model.safetensors")
    ):
        return None
    library, _, architecture = (options.arch or "").rpartition(":")
    if not model.options.legacy:
        detectors.check_tensors(model.state)

    def natively() -> Native:
        if not architecture:
            return import_resnet(model.state, options)
        name = architecture.partition(".")[0]  # What follows names timm's pretrained weights.
        native = timm.natively(name, {}, model)
        if name.startswith("resnet") and name != (found := resnet_name(native.network)):
            raise NotNativeError(f"its weights are a {found}'s, not a {name}'s")
        return native

    def build(native: Native | None) -> Any:
        from rcjax.hosts.importers.pytorch.architectures import build_by_name

        return build_by_name(library, architecture, model, native)

    sources = model.sources(Settings(), IMAGENET_SETTINGS)
    return from_weights(model, sources, natively, build if architecture else None)
