"""A predictor as an ONNX model that takes pixels, and gives all that the predictor does."""

import importlib.metadata
import json
from typing import Any

import jax
import numpy as np
import onnx
from jaxtyping import Array
from onnx import helper

from rcjax.core.errors import RcjaxError
from rcjax.exporting.builder import BATCH, OPSET, Builder, Value, tensor_type
from rcjax.exporting.jaxprs import write
from rcjax.exporting.splicing import Splicer
from rcjax.hosts.classes import Numbers
from rcjax.hosts.host import Host
from rcjax.hosts.importers.onnx.files import graph_digest
from rcjax.hosts.importers.onnx.host import OnnxHost
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.hosts.spatial.boxes import Detection
from rcjax.hosts.spatial.task import SpatialTask

_IR_VERSION, _FORMAT_VERSION = 8, 1
_MAX_BYTES = 2_100_000_000  # A protocol buffer ends at 2**31.


def onnx_host(model: Predictor) -> OnnxHost | None:
    return model.host.onnx if model.host else None


def rebuilt(model: Predictor, host: Host | None = None, *, static: bool = False) -> Predictor:
    """The model to trace, with `host` inside it. By default that is in JAX, if it can be."""
    own = model.host
    if not host and own and own.onnx and own.onnx.has_translation:
        host = own.in_jax()
    if own and model.rebuilt:
        model = model.rebuilt(host or own, static)
    elif host and not model.has_lenses:
        model = predictor_of(host)
    weights = sum(map(np.size, jax.tree.leaves(model.variables)))
    stored = inside.file.contents.values() if (inside := onnx_host(model)) else ()
    if 4 * weights + sum(map(len, stored)) > _MAX_BYTES:
        raise RcjaxError("its weights are over 2 GB, which is the limit of one ONNX file")
    return model


def new_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def to_onnx(predictor: Predictor) -> onnx.ModelProto:
    """A host that only ONNX Runtime runs keeps its own nodes, its opset and any fixed batch."""
    if isinstance(predictor.task, SpatialTask):
        raise RcjaxError("a detector or a segmenter keeps its own outputs, so give --drop-in")
    fit, own = predictor.preprocessing, onnx_host(predictor)
    is_fixed = bool(own and not own.has_translation and own.graph.batch > 1)
    model = rebuilt(predictor, static=is_fixed)
    host = onnx_host(model)
    splicer = Splicer(host.graph, "image") if host else None
    builder, weights = (
        splicer.builder if splicer else Builder("image"),
        jax.tree.leaves(model.variables),
    )
    batch = (host and host.fixed_batch) or "batch"
    if splicer:
        splicer.reserved |= {"embedding", model.task.output, "change", "angle"}
    shape = (BATCH, *fit.fitted_size, fit.channels)
    jaxpr, outputs = jax.make_jaxpr(lambda *inputs: answers_of(model, *inputs), return_shape=True)(
        model.variables, jax.ShapeDtypeStruct(shape, np.float32)
    )
    image = Value.of(builder.cast("image", np.float32), shape, np.float32)
    written = write(builder, jaxpr, [*map(Value.constant, weights), image])
    views = dict(zip(sorted(outputs), written, strict=True))
    ends = []
    for name in dict.fromkeys(["embedding", model.task.output, "change", "angle"]):
        if view := views.get(name):
            kind, axes = tensor_type(view.dtype), [batch, *view.shape[1:]]
            ends.append((helper.make_tensor_value_info(name, kind, axes), builder.emit(view)))
    start = helper.make_tensor_value_info("image", onnx.TensorProto.UINT8, [batch, *shape[1:]])
    graph = builder.graph([start], ends)
    exported = splicer.model(graph) if splicer else new_model(graph)
    exported.producer_name = "rcjax"
    exported.producer_version = importlib.metadata.version("rcjax")
    metadata = {
        "format_version": _FORMAT_VERSION,
        **settings_of(model),
        "mode": "L" if fit.channels == 1 else "RGB",
        "fingerprint": model.fingerprint,
        "network": model.identity and model.identity.networks[0],
        "graph": graph_digest(exported),
        **({"changes": model.changes} if model.changes else {}),
    }
    helper.set_model_props(exported, {key: json.dumps(value) for key, value in metadata.items()})
    return exported


def settings_of(model: Predictor) -> dict[str, Any]:
    """What it takes to open a file as a model again."""
    fit = model.preprocessing
    padding = {"letterbox": fit.letterbox, "pads_evenly": fit.pads_evenly}
    return {
        "task": model.task.name,
        "classes": model.classes,
        "named": not isinstance(model.classes, Numbers),
        "size": fit.size,
        "resize": fit.scaled_side,
        "squash": fit.squash,
        "interpolation": fit.interpolation,
        "round_margin": fit.round_margin,
        "exif": fit.exif,
        **({} if fit.letterbox is None else padding),
        **({"boxes": model.task.layout} if isinstance(model.task, Detection) else {}),
    }


def answers_of(model: Predictor, variables: Any, pictures: Array) -> dict[str, Any]:
    output = model.apply(variables, model.preprocessing.centre_crop(pictures))
    scores = {model.task.output: output.predictions(model.task)} if model.classes else {}
    answers: dict[str, Any] = {"embedding": output.embedding, **scores}
    answers |= {"change": output.findings.change} if model.changes else {}
    return answers | ({"angle": output.findings.angle} if model.finds_angles else {})
