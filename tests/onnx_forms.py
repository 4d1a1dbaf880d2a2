"""One small classifier in each form that people deploy, and repairs of it with random weights."""

import functools
import logging
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization
from scipy.special import softmax

import rcjax
from rcjax.repairing.parts import Bound
from rcjax.repairing.repair import Repair
from rcjax.repairing.restoring.gate import Gate, GateNetwork
from rcjax.repairing.restoring.lenses import LinearLens, MapLens, PixelLens, TokenLens
from rcjax.repairing.restoring.restorer import Restorer, Stack
from rcjax.repairing.restoring.textures import textures
from tests.helpers import scenes
from tests.onnx_graphs import Sketchpad, residual_features, session

PICTURES = scenes(6)[:, :, :16]
SCALE = {"mean": 0.5, "std": 0.5}
NAMES = ["e", "d", "c", "b", "a"]


def normalised(pictures):
    return (np.float32(pictures) / 127.5 - 1).transpose(0, 3, 1, 2)


def classifier(shape=("batch", 3, 16, 16), opset=17, before=None, ends=None):
    """`before` changes the input. `ends` makes the outputs from the pad, logits and maps."""
    pad = Sketchpad(opset)
    pooled, maps = residual_features(pad, before(pad) if before else "x")
    logits = pad("Gemm", pooled, pad.weights(5, 12), pad.weights(5), transB=1)
    model = pad.model(list(shape), ends(pad, logits, maps) if ends else {"logits": logits})
    helper.set_model_props(model, {"owner": "the night shift"})
    model.producer_name, model.doc_string, model.model_version = "sketchpad", "A test.", 7
    return onnx.shape_inference.infer_shapes(model)


def _softmax(pad, x, _):
    return {"scores": pad("Softmax", x)}


def quantised(form, ends=_softmax, **options):
    class Pictures(quantization.CalibrationDataReader):
        get_next = functools.partial(next, ({"x": x[None]} for x in normalised(PICTURES)), None)

    with tempfile.TemporaryDirectory() as folder:
        logging.disable(logging.WARNING)
        if form == "dynamic":
            options["weight_type"] = quantization.QuantType.QUInt8
            quantization.quantize_dynamic(classifier(), file := Path(folder, "m.onnx"), **options)
        else:
            model = classifier(ends=ends)
            options["quant_format"] = quantization.QuantFormat[form]
            quantization.quantize_static(
                model, file := Path(folder, "m.onnx"), Pictures(), **options
            )
        logging.disable(logging.NOTSET)
        return onnx.load(file)


def in_half_precision():
    model = classifier()
    for tensor in model.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(np.float16(numpy_helper.to_array(tensor)), tensor.name)
        )
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    return model


def unsorted():
    model = classifier()
    model.graph.node.reverse()
    return model


def oldest():
    """Until IR version 4, the weights were inputs too."""
    model = classifier(opset=7)
    model.ir_version = 3
    model.graph.input.extend(
        helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in model.graph.initializer
    )
    return model


def _branching(pad, x, maps):
    branches = {
        f"{name}_branch": helper.make_graph(
            [helper.make_node(operator, [x], [name])],
            name,
            [],
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)],
        )
        for name, operator in {"then": "Neg", "else": "Sinh"}.items()
    }
    is_bright = pad("Greater", pad("ReduceMean", maps[-1], keepdims=0), 0.532)
    return {"logits": pad("If", is_bright, **branches)}


def _mapped(pad, x, _):
    scores = pad("Softmax", x)
    return {"label": pad("ArgMax", scores, axis=1), "by_name": scores}


def with_zip_map():
    model = classifier(ends=_mapped)
    zip_map = helper.make_node(
        "ZipMap", model.graph.node[-1].input, ["by_name"], domain="ai.onnx.ml"
    )
    zip_map.attribute.append(helper.make_attribute("classlabels_strings", NAMES))
    model.graph.node[-1].CopyFrom(zip_map)
    model.graph.output[1].ClearField("type")
    del model.graph.value_info[:]
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return onnx.shape_inference.infer_shapes(model)


def _measuring(pad, x, maps):
    """Its end reads the shapes of the input and of an early map."""
    batch, side = (pad("Slice", pad("Shape", y), [i], [i + 1]) for y, i in [("x", 0), (maps[0], 3)])
    x = pad("Reshape", x, pad("Concat", batch, [5], axis=0))
    return {"logits": pad("Mul", x, pad("Div", pad("Cast", side, to=1), 16.0))}


def _with_others(pad, x, maps):
    early = pad("Flatten", pad("GlobalAveragePool", maps[1]))
    return {"aux_logits": pad("Gemm", early, pad.weights(8, 5)), "output": x, "features": maps[1]}


FORMS = {
    "plain": classifier,
    "batch of 1": lambda: classifier((1, 3, 16, 16), opset=11),
    "batch of 4": lambda: classifier((4, 3, 16, 16), opset=21),
    "free size": lambda: classifier(("n", 3, "h", "w"), ends=_measuring),
    "free width": lambda: classifier((1, 3, 16, "w")),
    "channels last": lambda: classifier(
        ("n", 16, 16, 3), before=lambda pad: pad("Transpose", "x", perm=[0, 3, 1, 2])
    ),
    "opset 7": oldest,
    "unsorted": unsorted,
    "float16": in_half_precision,
    "QDQ": lambda: quantised("QDQ", per_channel=True),
    "QOperator": lambda: quantised("QOperator", activation_type=quantization.QuantType.QUInt8),
    "dynamic int8": lambda: quantised("dynamic"),
    "control flow": lambda: classifier((1, 3, 16, 16), ends=_branching),
    "ZipMap": with_zip_map,
    "several outputs": lambda: classifier(ends=_with_others),
}
# Quantised probabilities come in steps of 1/255, where rcjax gives the softmax of their logits.
TOLERANCES = dict.fromkeys(["float16", "QDQ", "QOperator", "dynamic int8"], 5e-3)


def served(model, pictures):
    """Each output by name, with a row for a picture, as a server of the original would get it."""
    opened = session(model)
    (image,), x = opened.get_inputs(), normalised(pictures)
    x = x.transpose(0, 2, 3, 1) if image.shape[-1] == 3 else x
    x = np.float16(x) if "16" in image.type else x
    batch = image.shape[0] if isinstance(image.shape[0], int) else 1
    runs = [opened.run(None, {"x": row[None].repeat(batch, 0)}) for row in x]

    def as_row(value):
        return [value[0][name] for name in NAMES] if isinstance(value, list) else value[0]

    columns = zip(opened.get_outputs(), zip(*runs, strict=True), strict=True)
    return {output.name: np.float32([*map(as_row, values)]) for output, values in columns}


def probabilities(outputs):
    if name := next((x for x in ("scores", "by_name") if x in outputs), None):
        return outputs[name]
    return softmax(outputs.get("logits", outputs.get("output")), axis=1)


def bring(model, folder, **options):
    onnx.save(model, folder / "model.onnx")
    rcjax.import_model(folder / "model.onnx", folder / "mine", **{"size": 16} | SCALE | options)
    return rcjax.load(folder / "mine")


@functools.cache
def _random(module, seed, shape):
    rng = np.random.default_rng(seed)
    like = jax.eval_shape(module.init, jax.random.key(0), jnp.zeros((1, *shape)))

    def draw(x):
        return np.float32(rng.normal(size=x.shape) * 0.5 / np.prod(x.shape[:-1] or 99) ** 0.5)

    return Bound(module, jax.tree.map(draw, like))


def random_restorer(host, stacks=1, linear=False):
    """Its gate goes by brightness: it leaves the darkest of `PICTURES` alone, and so on up."""
    shapes, picture = host.layer_shapes, host.preprocessing.blank_input().shape[1:]

    def lens(tap, seed):
        channels = shapes[tap.name][-1]
        module = TokenLens(4) if tap.grid else MapLens(channels, 4, rectified=True)
        leading = int(bool(tap.grid))
        module = LinearLens(channels, 1, not tap.grid, leading) if linear else module
        return _random(module, seed, shapes[tap.name])

    def stack(seed):
        module = LinearLens(picture[-1], 3) if linear else PixelLens(4, 8, 1, rank=6)
        taps = host.taps[:2]
        lenses = tuple(lens(tap, seed) for tap in taps)
        return Stack(
            f"change{seed}", _random(module, seed, picture), (*(x.name for x in taps),), lenses
        )

    return Restorer(_gate_by_brightness(stacks, picture), tuple(map(stack, range(stacks))))


def _gate_by_brightness(stacks, picture):
    module, seen = GateNetwork(stacks, 1), jax.eval_shape(textures, jnp.zeros((1, *picture)))
    like = jax.eval_shape(module.init, jax.random.key(0), seen)
    variables = jax.tree.map(lambda x: np.zeros(x.shape, np.float32), like)
    variables["constants"]["input"]["spread"] += 1
    for name in ("first", "second", "joint"):
        variables["params"][name]["kernel"][0] = 1
    steps = np.arange(1, stacks + 1)
    variables["params"]["last"]["kernel"][0, 1:] = 50 * np.arange(1, stacks + 1)
    variables["params"]["last"]["bias"][1:] = -50 * np.cumsum(steps)
    return Gate(Bound(module, variables), np.zeros(stacks, np.float32))


def of_brightness(pictures, stacks):
    """Pictures that the gate of `random_restorer` gives each of these stacks, or 0 for none."""
    return np.uint8([x // 5 + 64 * n + 4 for x, n in zip(pictures, stacks, strict=False)])


def repaired(host, orienter=None, **options):
    return Repair(host, orienter, random_restorer(host, **options)).predictor({})
