"""The files that a model was opened from, which no output may replace."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from rcjax.core.model_files import ATTACHMENT, files_of, is_import
from rcjax.core.paths import as_path
from rcjax.hosts.importers import stored
from rcjax.hosts.predictor import Predictor


def source_files(*models: Predictor) -> Iterator[Path]:
    """Yields the files of each model or of its host, with the external data of an ONNX file."""
    for name in (model.host.name for model in models if model.host and model.host.name):
        yield from _with_external_data(path := as_path(name))
        if re.fullmatch(ATTACHMENT, path.name) and is_import(path):  # The original of a copy.
            yield from _with_external_data(as_path(stored.FOLDER.read_record(path)["source"]))


def _with_external_data(model: Path) -> Iterator[Path]:
    for file in files_of(model):
        yield file
        if file.suffix.lower() == ".onnx" and file.is_file():
            yield from _external_data(file)


def _external_data(file: Path) -> Iterator[Path]:
    import onnx
    from google.protobuf.message import DecodeError

    from rcjax.hosts.importers.onnx.files import tensors_in

    with contextlib.suppress(DecodeError, OSError):  # A copy's original may be anything by now.
        for tensor in tensors_in(onnx.load_model_from_string(file.read_bytes())):
            yield from (file.parent / x.value for x in tensor.external_data if x.key == "location")
