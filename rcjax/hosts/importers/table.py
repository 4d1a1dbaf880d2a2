"""Finds the importer for a model that was made elsewhere."""

from collections.abc import Callable
from pathlib import Path

from rcjax.core.errors import RcjaxError, explained
from rcjax.core.model_files import CONFIG
from rcjax.hosts.importers import detectors
from rcjax.hosts.importers.checkpoint import open_checkpoint
from rcjax.hosts.importers.hub import PREFIX
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.onnx import open_onnx
from rcjax.hosts.importers.saved import FineTuned, SavedModel
from rcjax.hosts.importers.timm import open_timm
from rcjax.hosts.importers.transformers import open_transformers

# Each gives None for what is not its own, and raises an RcjaxError for what is but won't load.
IMPORTERS: list[Callable[[SavedModel], Imported | None]] = [
    open_onnx,
    open_checkpoint,
    open_timm,
    open_transformers,
]


def run_importer(model: SavedModel) -> Imported:
    """Opens a hub name, a folder or a file."""
    with explained(f"Can't load {model.name}"):
        described = _with_base(model)
        for importer in IMPORTERS:
            if imported := importer(described):
                return imported._replace(revision=model.hub.commit if model.hub else None)
        raise RcjaxError(_why_not(described))


def _with_base(model: SavedModel) -> SavedModel:
    """Adds the config of the base model, if `--arch` names one. Refuses most detectors."""
    arch = model.options.arch or ""
    is_base = "/" in arch or arch.startswith(PREFIX) or (arch and Path(arch, CONFIG).is_file())
    if not model.options.legacy and (arch or not detectors.spatial_head(model.config)):
        detectors.check_names(model.config, None if is_base else arch)
    if not is_base:
        return model
    detectors.check_names((base := FineTuned(arch, model)).config, None)
    if not base.config:
        raise RcjaxError(f"--arch {arch} has no {CONFIG}")
    detectors.check_tensors(base.state)
    return base


def _why_not(model: SavedModel) -> str:
    if model.file:
        return (
            "a model in one file must be an .onnx graph, or a state dict in a .safetensors, .pt, "
            ".pth or .ckpt file. Export a Keras or TensorFlow model to ONNX first"
        )
    if not model.find(CONFIG):
        return (
            "it has no config.json. Give the workdir of a run, a model's folder in the hub's "
            "layout, or the model's own file"
        )
    return "its architecture is not stated in its config.json. Give it as --arch to `rcjax import`"
