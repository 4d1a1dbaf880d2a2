"""The files that a model was opened from, which no output may replace."""

import re
from collections.abc import Iterator
from pathlib import Path

from rcjax.core.model_files import ATTACHMENT, files_of, is_import
from rcjax.core.paths import as_path
from rcjax.hosts.importers import stored
from rcjax.hosts.predictor import Predictor, host_name


def source_files(*models: Predictor) -> Iterator[Path]:
    """Those of each model or of its host, with the external data of an ONNX file."""
    for name in filter(None, map(host_name, models)):
        if re.fullmatch(ATTACHMENT, (path := as_path(name)).name) and is_import(path):
            yield as_path(stored.FOLDER.read_record(path)["source"])  # The original of a copy.
        for file in files_of(path):
            yield file
            if file.suffix.lower() == ".onnx" and file.is_file():
                yield from _external_data(file)


def _external_data(file: Path) -> Iterator[Path]:
    import onnx

    from rcjax.hosts.importers.onnx.files import _tensors

    for tensor in _tensors(onnx.load_model_from_string(file.read_bytes())):
        yield from (file.parent / x.value for x in tensor.external_data if x.key == "location")
