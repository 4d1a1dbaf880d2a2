"""ONNX's own tests of single nodes. Each must give the right values, or be refused."""

import warnings

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from rcjax import RcjaxError
from rcjax.hosts.importers.onnx.freezing import freeze
from rcjax.models.graph.operators import OPERATORS
from rcjax.models.graph.running import evaluate

FEWEST_RIGHT = 600  # With onnx 1.24, 613 are.


def as_array(x):
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def frozen(case, inputs):
    """The first input is made from a picture of floats, and the others are constants."""
    model, (first, *others) = case.model, case.model.graph.input
    constants = (numpy_helper.from_array(np.asarray(x)) for x in inputs[1:])
    for value, constant in zip(others, constants, strict=True):
        constant.name = value.name
        model.graph.initializer.append(constant)
    to = first.type.tensor_type.elem_type
    model.graph.node.insert(0, helper.make_node("Cast", ["picture"], [first.name], to=to))
    return freeze(model, "picture", inputs[0].shape, [value.name for value in model.graph.output])


def is_close(found, wanted):
    rtol = 1e-2 if wanted.dtype.name in ("float16", "bfloat16") else 1e-3
    return found.shape == wanted.shape and np.allclose(
        np.float64(found), wanted.astype(np.float64), rtol, rtol / 100, equal_nan=True
    )


def test_each_case_of_our_operators_is_right_or_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    right, wrong = [], []
    for case in cases:
        inputs, outputs = (list(map(as_array, values)) for values in case.data_sets[0])
        operators = [node.op_type for node in case.model.graph.node]
        if (
            len(operators) > 1
            or operators[0] not in (*OPERATORS, "Dropout", "Upsample")
            or inputs[0].dtype == object
        ):
            continue
        try:
            graph = frozen(case, inputs)
        except RcjaxError:
            continue
        found = jax.jit(
            lambda x, g=graph: evaluate(g.nodes, g.constants | {"picture": x}, g.outputs)
        )(inputs[0].astype(np.float32))
        (right if all(map(is_close, found, outputs)) else wrong).append(case.name)
    assert not wrong, " ".join(wrong)
    assert len(right) >= FEWEST_RIGHT
