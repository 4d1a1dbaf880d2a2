"""A server that batches its requests may well call a model with none."""

import threading

import numpy as np
import onnxruntime
import pytest

import rcjax
from tests.helpers import ROOT
from tests.onnx_graphs import session


@pytest.mark.parametrize("name", ["repair-2", "repair-3-vit"])
def test_an_exported_repair_gives_empty_outputs(name, tmp_path):
    rcjax.export(ROOT / "tests/stored" / name, tmp_path / "model.onnx")
    served, options = session(tmp_path / "model.onnx"), onnxruntime.RunOptions()
    timeout = threading.Timer(20, setattr, (options, "terminate", True))
    timeout.start()
    try:
        nothing = np.zeros((0, *served.get_inputs()[0].shape[1:]), np.uint8)
        outputs = served.run(None, {"image": nothing}, options)
    finally:
        timeout.cancel()
    assert [x.shape for x in outputs] == [(0, *end.shape[1:]) for end in served.get_outputs()]
