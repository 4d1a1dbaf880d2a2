"""ONNX's own tests of single nodes. Each must give the right values, or be refused."""

import contextlib
import importlib
import pkgutil
import warnings

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases

from rcjax import RcjaxError
from rcjax.hosts.importers.onnx.freezing import freeze
from rcjax.models.graph.operators import OPERATORS
from rcjax.models.graph.running import evaluate

FEWEST_RIGHT = 600  # With onnx 1.24, 613 are.
TESTED = {*OPERATORS, "Dropout", "Upsample"}


def cases():
    """ONNX makes its cases as their modules are imported, and some others take seconds."""
    wanted = {name.lower() for name in TESTED}
    for module in pkgutil.iter_modules(node_cases.__path__):
        if module.name.replace("_", "") in wanted:
            with warnings.catch_warnings(action="ignore"):
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    return [
        case
        for case in node_cases._NodeTestCases
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in TESTED
    ]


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
    graphs, pictures, wanted = {}, {}, {}
    for case in cases():
        inputs, wanted[case.name] = (list(map(as_array, values)) for values in case.data_sets[0])
        if inputs[0].dtype != object:
            with contextlib.suppress(RcjaxError):
                graphs[case.name] = frozen(case, inputs)
                pictures[case.name] = inputs[0].astype(np.float32)

    @jax.jit
    def run_all(pictures):
        return {
            name: evaluate(g.nodes, g.constants | {"picture": pictures[name]}, g.outputs)
            for name, g in graphs.items()
        }

    found = run_all(pictures)
    wrong = [name for name in found if not all(map(is_close, found[name], wanted[name]))]
    assert not wrong, " ".join(wrong)
    assert len(found) >= FEWEST_RIGHT
