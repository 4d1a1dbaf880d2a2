"""A predictor as an ONNX model, and the check that ONNX Runtime agrees with it."""

import importlib.metadata
import json
from typing import Any

import jax
import numpy as np
import onnx
from jaxtyping import Array
from onnx import helper

from rcjax.core.errors import RcjaxError
from rcjax.core.onnx_runtime import session_of
from rcjax.data.probes import probe_pictures
from rcjax.exporting.builder import BATCH, Builder, Value, tensor_type
from rcjax.exporting.jaxprs import write
from rcjax.hosts.classes import Numbers
from rcjax.hosts.importers.onnx.files import graph_digest
from rcjax.hosts.predictor import Predictor
from rcjax.models.finite import check_outputs

_OPSET, _IR_VERSION, _FORMAT_VERSION = 17, 8, 1
_MAX_BYTES = 2_100_000_000  # A protocol buffer ends at 2**31.
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 5e-2
_PICTURES, _REPAIRED_PICTURES = 3, 8


def to_onnx(model: Predictor) -> onnx.ModelProto:
    weights = jax.tree.leaves(model.variables)
    if sum(4 * np.size(x) for x in weights) > _MAX_BYTES:
        raise RcjaxError("its weights are over 2 GB, which is the limit of one ONNX file")
    fit, builder = model.preprocessing, Builder("image")
    shape = (BATCH, *fit.fitted_size, fit.channels)
    jaxpr, outputs = jax.make_jaxpr(lambda *inputs: _answers(model, *inputs), return_shape=True)(
        model.variables, jax.ShapeDtypeStruct(shape, np.float32)
    )
    image = Value.of(builder.cast("image", np.float32), shape, np.float32)
    written = write(builder, jaxpr, [*map(Value.constant, weights), image])
    views = dict(zip(sorted(outputs), written, strict=True))
    ends = []
    for name in dict.fromkeys(["embedding", model.task.output, "change", "angle"]):
        if view := views.get(name):
            kind, axes = tensor_type(view.dtype), ["batch", *view.shape[1:]]
            ends.append((helper.make_tensor_value_info(name, kind, axes), builder.emit(view)))
    start = helper.make_tensor_value_info("image", onnx.TensorProto.UINT8, ["batch", *shape[1:]])
    exported = helper.make_model(
        builder.graph([start], ends),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="rcjax",
        producer_version=importlib.metadata.version("rcjax"),
    )
    metadata = {
        "format_version": _FORMAT_VERSION,
        "task": model.task.name,
        "classes": model.classes,
        "named": not isinstance(model.classes, Numbers),
        "mode": "L" if fit.channels == 1 else "RGB",
        "size": fit.size,
        "resize": fit.scaled_side,
        "squash": fit.squash,
        "interpolation": fit.interpolation,
        "round_margin": fit.round_margin,
        "exif": fit.exif,
        "fingerprint": model.fingerprint,
        "network": model.identity and model.identity.networks[0],
        "graph": graph_digest(exported),
        **({"changes": model.changes} if model.changes else {}),
    }
    helper.set_model_props(exported, {key: json.dumps(value) for key, value in metadata.items()})
    return exported


def _answers(model: Predictor, variables: Any, pictures: Array) -> dict[str, Any]:
    output = model.apply(variables, model.preprocessing.centre_crop(pictures))
    scores = {model.task.output: model.task.scores(output.logits)} if model.classes else {}
    answers: dict[str, Any] = {"embedding": output.embedding, **scores}
    answers |= {"change": output.findings.change} if model.changes else {}
    return answers | ({"angle": output.findings.angle} if model.finds_angles else {})


def checked_difference(exported: onnx.ModelProto, model: Predictor) -> float:
    """Returns how far ONNX Runtime is from `predict`, as a share of an output's largest value.

    Rounding can tip a repair's decision where it is close, so one of its pictures may differ.
    """
    fit, size = model.preprocessing, _REPAIRED_PICTURES if model.changes else _PICTURES
    pictures = probe_pictures(size, fit.fitted_size, fit.channels)
    with jax.default_matmul_precision("highest"):  # An accelerator's default is too coarse.
        traced = jax.jit(lambda *inputs: _answers(model, *inputs)).trace(model.variables, pictures)
        wanted = jax.device_get(traced.lower().compile()(model.variables, pictures))
    check_outputs(wanted, model.variables)
    run, gaps = session_of(exported.SerializeToString()), np.zeros(size)
    for count in (1, size):
        for name, found in zip(wanted, run(list(wanted), {"image": pictures[:count]}), strict=True):
            ours = np.float32(wanted[name][:count])
            gap = np.abs(found - ours) if found.shape == ours.shape else np.full(count, np.inf)
            gap = gap.reshape(count, -1).max(axis=1) / max(np.abs(ours).max(), 1e-6)
            gaps[:count] = np.maximum(gaps[:count], gap)
    worst = np.sort(gaps)[-2 if model.changes else -1]
    # The file computes in float32 even what the model does in half precision.
    is_half = "f16[" in str(traced.jaxpr)
    if not worst <= (_HALF_TOLERANCE if is_half else _TOLERANCE):
        raise RcjaxError(
            f"in ONNX Runtime its outputs differ from rcjax's by {worst:.2g} of their size"
        )
    return float(worst)
