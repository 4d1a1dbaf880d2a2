"""ONNX files. The `onnx` package is imported only when one is read."""

from rcjax.core.errors import RcjaxError
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.saved import SavedModel
from rcjax.hosts.importers.settling import Setup
from rcjax.hosts.importers.tensor_files import check_is_fetched
from rcjax.hosts.importers.transformers import transformers_parties


def open_onnx(model: SavedModel) -> Imported | None:
    """A file, or a folder that has one and no other weights, as Optimum writes it."""
    if model.path.is_file():
        file, parties = model.path, model.parties(Setup(), Setup())
    else:
        file = model.path / "model.onnx"
        if not file.is_file() or model.find("model.safetensors"):
            return None
        parties = transformers_parties(model)
    if file.suffix.lower() != ".onnx":
        return None
    if model.choices.arch or model.choices.key:
        raise RcjaxError("an ONNX file is one whole network, so it takes no --arch or --key")
    check_is_fetched(file)
    from rcjax.hosts.importers.onnx.importer import import_onnx

    return import_onnx(file, model.choices, parties)
