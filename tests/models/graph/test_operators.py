"""Each operator against ONNX Runtime, with the channels first, and then last, in memory."""

import jax
import numpy as np
import pytest

from rcjax import RcjaxError
from rcjax.hosts.importers.onnx.freezing import freeze
from rcjax.models.graph.operators import OPERATORS
from rcjax.models.graph.running import evaluate
from tests.onnx_graphs import Sketchpad, run

X = np.random.default_rng(1).normal(size=(1, 4, 6, 8)).astype(np.float32)


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def case(operator, *constants, opset=18, before=None, **attributes):
    """`before` is an operator, with its constants, that makes the input fit."""
    return pytest.param(operator, constants, attributes, opset, before, id=operator)


UNARY = """Abs Atan Ceil Celu Cos Elu Erf Exp Floor GlobalAveragePool GlobalMaxPool HardSigmoid
HardSwish IsNaN LeakyRelu LogSoftmax Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin
Softmax Softplus Softsign Tanh ThresholdedRelu Transpose Trilu Squeeze Flatten LpNormalization"""
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Sub Sum"
REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare"
POSITIVE, MASK = ("Exp",), ("Greater", 0.0)
CASES = [
    *map(case, UNARY.split()),
    *(case(name, normal(4, 1, 1)) for name in BINARY.split()),
    *(case(name, before=POSITIVE) for name in ("Log", "Sqrt", "ReduceLogSum")),
    *(case(name, normal(8) > 0, before=MASK) for name in ("And", "Or", "Xor")),
    *(case(f"Reduce{name}", [1, -1], keepdims=0) for name in REDUCTIONS.split()),
    case("ReduceMean", axes=[2, 3], opset=11),
    case("Not", before=MASK),
    case("Where", normal(6, 1), 2.0, before=MASK),
    case("Div", -2, before=("Cast", 7)),
    case("Mod", 0.7, fmod=1),
    case("Pow", 3.0),
    case("Pow", 0.5, before=POSITIVE),
    case("Cast", to=7),
    case("CastLike", 1),
    case("Clip", "", 0.5),
    case("Clip", min=-0.2, max=0.5, opset=9),
    case("Gelu", opset=20),
    case("Gelu", approximate="tanh", opset=20),
    case("Swish", opset=24, alpha=1.5),
    case("Softmax", axis=1),
    case("Softmax", axis=2, opset=11),
    case("Concat", normal(1, 2, 6, 8), axis=1),
    case("Split", [1, 3], axis=1, outputs=2),
    case("Split", axis=-1, outputs=3, num_outputs=3),
    case("Split", axis=2, outputs=2, opset=11),
    case("Slice", [1, -1], [2**62, -(2**62)], [1, 3], [2, -3]),
    case("Slice", [-20], [-(2**63)], [3], [-1]),
    case("Slice", [-2], [2**63 - 1], [3], [-2]),
    case("Slice", starts=[0, 1], ends=[1, 3], opset=9),
    case("Pad", [0, 0, 1, -1, 0, 1, 2, 0], 3.0),
    case("Pad", [2, 1], "", [3], mode="reflect"),
    case("Pad", pads=[0, 0, 1, 1] * 2, value=2.0, opset=9),
    case("Reshape", [0, 2, -1]),
    case("Unsqueeze", [0, -1]),
    case("Expand", [2, 1, 1, 1]),
    case("Tile", [1, 2, 1, 3]),
    case("Gather", -1, axis=2),
    case("Gather", [[0, -1], [2, 2]], axis=1),
    case("GatherElements", [[[[0, -1, 3]] * 2] * 4], axis=3),
    case("GatherND", [[[3, 1], [0, -1]]], batch_dims=1),
    case("ScatterND", [[0, 1], [0, 3]], normal(2, 6, 8)),
    case("DepthToSpace", blocksize=2),
    case("DepthToSpace", blocksize=2, mode="CRD", before=("Tile", [1, 2, 1, 1])),
    case("SpaceToDepth", blocksize=2),
    case("MatMul", normal(8, 3)),
    case("Einsum", normal(4, 5), equation="bchw,cd->bdw"),
    case("Gemm", normal(3, 192), normal(3), transB=1, alpha=0.5, beta=2.0, before=("Flatten",)),
    case("Attention", normal(1, 4, 5, 8), normal(1, 4, 5, 2), normal(6, 5), opset=23),
    case("BatchNormalization", normal(4), normal(4) + 1, normal(4) / 2, np.exp(normal(4))),
    case("InstanceNormalization", normal(4), normal(4) + 1),
    case("GroupNormalization", normal(4), normal(4) + 1, num_groups=2, opset=21),
    case("LayerNormalization", normal(6, 8), axis=2, epsilon=0.1),
    case("RMSNormalization", normal(8), opset=23),
    case("LRN", size=3, alpha=0.5),
    case("Conv", normal(5, 4, 3, 2), normal(5), strides=[2, 1], pads=[1, 0, 2, 1]),
    case("Conv", normal(5, 4, 1, 1), strides=[2, 2]),
    case("Conv", normal(5, 4, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    case("Conv", normal(5, 4, 2, 2), auto_pad="SAME_LOWER"),
    case("Conv", normal(8, 1, 3, 3), group=4, dilations=[2, 1], strides=[1, 2], pads=[2] * 4),
    case("Conv", normal(6, 2, 3, 3), group=2),
    case("Conv", normal(12, 16, 1, 1), group=6, before=("Tile", [1, 24, 1, 1])),
    case("Conv", normal(2, 4, 3), pads=[1, 1], before=("Reshape", [1, 4, -1])),
    case(
        "ConvTranspose",
        normal(4, 3, 3, 2),
        normal(6),
        group=2,
        strides=[2, 3],
        pads=[1, 0, 1, 1],
        output_padding=[1, 0],
    ),
    case(
        "Col2Im", [8, 6], [2, 2], strides=[2, 2], pads=[0, 1, 0, 0], before=("Reshape", [1, 16, 12])
    ),
    case("MaxPool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    case("MaxPool", kernel_shape=[2, 2], strides=[3, 3], pads=[1] * 4, ceil_mode=1),
    case("MaxPool", kernel_shape=[2, 2], dilations=[2, 3]),
    case("AveragePool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    case(
        "AveragePool",
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1] * 4,
        count_include_pad=1,
        ceil_mode=1,
        opset=19,
    ),
    case("AveragePool", kernel_shape=[6, 6]),
    case(
        "Resize",
        "",
        [1, 1, 2, 1.5],
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    ),
    case("Resize", "", "", [1, 4, 9, 5], mode="linear"),
    case("Resize", "", "", [1, 4, 4, 11], mode="cubic"),
    case(
        "Resize",
        "",
        "",
        [1, 4, 4, 3],
        mode="cubic",
        antialias=1,
        exclude_outside=1,
        cubic_coeff_a=-0.5,
    ),
    case(
        "Resize",
        "",
        "",
        [1, 4, 9, 5],
        mode="linear",
        coordinate_transformation_mode="align_corners",
    ),
    case("Resize", [1, 1, 0.6, 1.7], opset=10),
    case("Resize", [1, 1, 0.6, 1.7], mode="linear", opset=10),
    case("Upsample", [1.0, 1, 2, 2], opset=9),
]


@pytest.mark.parametrize(("operator", "constants", "attributes", "opset", "before"), CASES)
def test_an_operator_computes_what_onnx_runtime_does(
    operator, constants, attributes, opset, before
):
    pad, outputs = Sketchpad(opset), {}
    for name, x in {"first": "x", "last": pad("MaxPool", "x", kernel_shape=[1, 1])}.items():
        if before:
            x = (
                pad("Cast", x, to=before[1])
                if before[0] == "Cast"
                else pad(before[0], x, *before[1:])
            )
        made = pad(operator, x, *constants, **attributes)
        outputs[name] = made if isinstance(made, str) else made[-1]
    model = pad.model(X.shape, outputs)
    graphs = [freeze(model, "x", X.shape, [name]) for name in outputs]
    ours = jax.jit(
        lambda x: [evaluate(g.nodes, g.constants | {"x": x}, g.outputs)[0] for g in graphs]
    )
    for found, wanted in zip(ours(X), run(model, X), strict=True):
        assert found.shape == wanted.shape
        np.testing.assert_allclose(np.float32(found), np.float32(wanted), rtol=1e-4, atol=2e-5)


@pytest.mark.every_jax
def test_the_layers_that_are_written_out_for_a_cpu_have_gradients():
    pad = Sketchpad()
    x = pad("Conv", "x", normal(4, 1, 3, 3), group=4, pads=[1] * 4)
    x = pad(
        "MaxPool", pad("Conv", x, normal(4, 2, 2, 2), group=2), kernel_shape=[2, 2], pads=[1] * 4
    )
    model = pad.model(
        X.shape, {"y": pad("ReduceMean", pad("Tanh", pad("Div", x, 9.0)), keepdims=0)}
    )
    graph = freeze(model, "x", X.shape, ["y"])
    gradient = jax.jit(
        jax.grad(lambda x: evaluate(graph.nodes, graph.constants | {"x": x}, graph.outputs)[0])
    )(X)
    step = 1e-3 * np.sign(gradient)
    slope = (run(model, X + step)[0] - run(model, X - step)[0]) / 2
    assert np.vdot(gradient, step) == pytest.approx(slope, rel=0.02)


def test_a_constant_is_sliced_as_a_picture_is():
    pad = Sketchpad()
    backwards = pad("Slice", normal(8), [-20], [-(2**63)], [0], [-1])
    model = pad.model(X.shape, {"y": pad("Add", "x", backwards)})
    graph = freeze(model, "x", X.shape, ["y"])
    (found,) = evaluate(graph.nodes, graph.constants | {"x": X}, graph.outputs)
    np.testing.assert_allclose(found, run(model, X)[0])


def test_a_crop_is_refused_even_if_it_keeps_the_size():
    pad, mode = Sketchpad(), {"coordinate_transformation_mode": "tf_crop_and_resize"}
    crop = pad("Resize", "x", [0, 0, 0.2, 0.2, 1, 1, 0.8, 0.8], "", X.shape, **mode)
    with pytest.raises(RcjaxError, match="uses the mode tf_crop_and_resize"):
        freeze(pad.model(X.shape, {"y": crop}), "x", X.shape, ["y"])


def test_every_operator_is_tested():
    assert set(OPERATORS) <= {each.id for each in CASES}
