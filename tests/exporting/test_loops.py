"""Loops whose length depends on the picture, and work on only some rows."""

import json

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

from rcjax.repairing.scheduling import while_unfinished
from tests.exporting.test_jaxprs import SHAPE, as_onnx, assert_exports, normal

pytestmark = pytest.mark.every_jax


def halved_until_small(x):
    """Each row takes its own number of steps. One carry is empty, and one is never read."""

    def advance(state, scale):
        y, steps, nothing, unread = state
        return y @ np.eye(4, dtype=np.float32) / scale, steps + 1, nothing * 2, jnp.sin(unread)

    def unfinished(state, _):
        return abs(state[0]).max(axis=1) > 0.5

    start = x[:, 0, 0], jnp.zeros(len(x), int), x[:, 0, 0, :0], x
    return while_unfinished(unfinished, advance, start, 2 + abs(x[:, 1, 1]), None, 8)[:2]


def test_each_row_loops_as_long_as_it_needs():
    assert_exports(halved_until_small)


def test_what_is_never_read_is_not_carried():
    (loop,) = (x for x in as_onnx(halved_until_small).graph.node if x.op_type == "Loop")
    assert "Sin" not in {node.op_type for node in loop.attribute[0].g.node}


def test_finished_rows_are_not_computed(tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(as_onnx(halved_until_small).SerializeToString(), options)
    x = normal(5, *SHAPE) * np.float32([0, 1, 10, 100, 0]).reshape(5, 1, 1, 1)
    _, steps = session.run(None, {"x": x})
    assert not session.run(None, {"x": x[:1]})[1].any()
    events = json.loads((tmp_path / session.end_profiling()).read_text())
    products = [e["args"] for e in events if e.get("args", {}).get("op_name") == "MatMul"]
    computed = sum(each["input_type_shape"][0]["float"][0] for each in products)
    assert computed == steps.sum() < 5 * steps.max()
