"""The files that a model was opened from, which no output may replace."""

from collections.abc import Iterator
from pathlib import Path

from rcjax.hosts.predictor import Predictor, host_name


def source_files(*models: Predictor) -> Iterator[str]:
    """Each model's own file or its host's, and the external data of an ONNX file.

    `core.model_files` knows the parts of a folder.
    """
    for name in filter(None, map(host_name, models)):
        yield name
        if (file := Path(name)).suffix.lower() == ".onnx" and file.is_file():
            yield from _external_data(file)


def _external_data(file: Path) -> Iterator[str]:
    import onnx

    from rcjax.hosts.importers.onnx.files import _tensors

    for tensor in _tensors(onnx.load_model_from_string(file.read_bytes())):
        yield from (str(file.parent / x.value) for x in tensor.external_data if x.key == "location")
