"""ONNX files. The `onnx` package is imported only when one is read."""

from pathlib import Path

from rcjax.core.errors import RcjaxError
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.processors import check_is_followed, processor_settings
from rcjax.hosts.importers.saved import FineTuned, SavedModel
from rcjax.hosts.importers.settings import Settings
from rcjax.hosts.importers.tensor_files import check_is_fetched
from rcjax.hosts.importers.transformers import transformers_sources

_OPTIMUM, _WEIGHTS = "model.onnx", "model.safetensors"


def open_onnx(model: SavedModel) -> Imported | None:
    """Opens a file, or a folder that has one and no other weights, as Optimum writes it."""
    if not model.path or isinstance(model, FineTuned):
        return None
    file = model.file or model.path / _OPTIMUM
    if file.suffix.lower() != ".onnx" or not file.is_file() or model.find(_WEIGHTS):
        return None
    if model.options.arch or model.options.key:
        raise RcjaxError("an ONNX file is one whole network, so it takes no --arch or --key")
    check_is_fetched(file)
    sources = model.sources(Settings(), Settings())
    if folder := _folder_of(model, file):
        sources = transformers_sources(folder)
        check_is_followed(folder, processor_settings(folder))
    from rcjax.hosts.importers.onnx.files import OnnxFile
    from rcjax.hosts.importers.onnx.importer import import_onnx

    return import_onnx(OnnxFile.read(file), model.options, sources)


def _folder_of(model: SavedModel, file: Path) -> SavedModel | None:
    """Finds Optimum's configs, which describe its graph even when that is named alone."""
    if not model.file:
        return model
    folder = SavedModel(str(file.absolute().parent), model.options)
    is_optimums = file.name == _OPTIMUM and not (model.options.legacy or folder.find(_WEIGHTS))
    return folder if is_optimums and "model_type" in folder.config else None
