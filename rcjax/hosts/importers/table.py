"""Finds the importer for a model that was made elsewhere."""

from collections.abc import Callable
from pathlib import Path

from rcjax.core.errors import RcjaxError, explained
from rcjax.core.model_files import CONFIG
from rcjax.hosts.importers.checkpoint import open_checkpoint
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.onnx import open_onnx
from rcjax.hosts.importers.saved import Borrowing, SavedModel, is_hub_name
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
    arch = model.choices.arch
    with explained(f"Can't load {model.name}"):
        if arch and (is_hub_name(arch) or Path(arch, CONFIG).is_file()):
            model = Borrowing(arch, model)
        for importer in IMPORTERS:
            if imported := importer(model):
                return imported
        raise RcjaxError(_why_not(model))


def _why_not(model: SavedModel) -> str:
    if model.path.is_file():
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
