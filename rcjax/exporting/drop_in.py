"""A repair as a file that takes its original's place, with the same inputs and outputs."""

import importlib.metadata
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jaxtyping import Array
from onnx import TensorProto, helper

from rcjax.core.errors import RcjaxError
from rcjax.data.preprocessing import Preprocessing
from rcjax.exporting import model as exports
from rcjax.exporting.builder import BATCH, Builder, Value
from rcjax.exporting.jaxprs import write
from rcjax.exporting.splicing import Splicer
from rcjax.hosts.graph_host import GraphHost
from rcjax.hosts.host import Output
from rcjax.hosts.importers.checking import TOLERANCE
from rcjax.hosts.importers.onnx import metadata, protos
from rcjax.hosts.importers.onnx.host import OnnxHost
from rcjax.hosts.importers.onnx.inputs import possible_inputs
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.hosts.tasks import CLASSES, LABELS, RAW

_ROUNDING = 1e-3  # Of a pixel's level, on its way out of the host's scale and back.
_DESCRIPTION = "producer_name", "producer_version", "domain", "model_version", "doc_string"

Read = Callable[[Output], Array]


def original_of(model: Predictor) -> OnnxHost | None:
    """The file whose signature a drop-in has. Without one, it has that of PyTorch's export."""
    if isinstance(model.host, GraphHost) and isinstance(model.host.architecture, str):
        raise RcjaxError(
            "an earlier release imported it, and didn't keep its ONNX file. Run `rcjax import` "
            "again as before, and give a repair that folder as --host"
        )
    host = exports.onnx_host(model)
    is_rewritten = host and host.is_converted and not isinstance(host.task, SpatialTask)
    return None if not host or (is_rewritten and host.has_translation) else host


def to_drop_in(model: Predictor, *, static: bool = False) -> onnx.ModelProto:
    """With `static`, a repair against turns has no loop either."""
    if model.changes and not model.rebuilt:
        raise RcjaxError("its lenses are of a kind from release 0.1. Repair the model again")
    host = original_of(model)
    # A loop would run the host on only some of a fixed batch.
    static = static or not model.finds_angles or bool(host and host.graph.batch > 1)
    if host:
        exported = _spliced(exports.rebuilt(model, host, static=static), host)
    else:
        exported = _as_from_pytorch(exports.rebuilt(model, static=static))
    fit, outputs = model.preprocessing, host.outputs if host else ()
    settings = exports.settings_of(model) | {
        "size": fit.crop,
        "mean": [x / 255 for x in fit.mean],
        "std": [x / 255 for x in fit.std],
        "bgr": fit.bgr,
        "output": outputs[0] if len(outputs) == 1 else None,
    }
    metadata.add_note(exported, settings)
    return exported


def _as_from_pytorch(model: Predictor) -> onnx.ModelProto:
    """It takes normalised floats with channels first, and gives logits."""
    fit, builder = model.preprocessing, Builder("input")
    width = model.host.layer_shapes["logits"][0] if model.host and model.classes else None
    name = "embedding" if not model.classes else "logits"
    read = _head_of(width) if model.classes else lambda output: output.embedding
    (view,) = _written(builder, model, "input", 1, [read])
    shape: list[Any] = ["batch", fit.channels, *fit.input_size]
    start = helper.make_tensor_value_info("input", TensorProto.FLOAT, shape)
    end = helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *view.shape[1:]])
    exported = exports.new_model(builder.graph([start], [(end, builder.emit(view))]))
    exported.producer_name = "rcjax"
    exported.producer_version = importlib.metadata.version("rcjax")
    return exported


def _spliced(model: Predictor, host: OnnxHost) -> onnx.ModelProto:
    original, image = host.file.model, host.graph.image
    splicer = Splicer(host.graph, image)
    builder, names = splicer.builder, [value.name for value in original.graph.output]
    is_float = host.ports[image].dtype == TensorProto.FLOAT
    floats = image if is_float else builder.cast(image, np.float32)
    start = onnx.ValueInfoProto()
    start.CopyFrom(next(value for value in original.graph.input if value.name == image))
    if model.finds_angles:
        _write_passes(splicer, model, host, floats, names)
        _fix_size(start, host)
    else:
        builder.has_free_size = not all(possible_inputs(original.graph)[0].sides)
        splicer.reserved |= {place.value for place in host.wiring.taps} & {*names}
        if host.tolerance > TOLERANCE:  # Quantising may magnify the least difference.
            splicer.exact = floats, _ROUNDING / min(model.preprocessing.std)
        _written(builder, model, floats, host.wiring.image.channel_axis, [_everything])
    ends = zip(original.graph.output, splicer.finish(names), strict=True)
    exported = splicer.model(builder.graph([start], list(ends)))
    for field in (field for field in _DESCRIPTION if original.HasField(field)):
        setattr(exported, field, getattr(original, field))
    exported.metadata_props.extend(original.metadata_props)
    exported.graph.name, exported.graph.doc_string = original.graph.name, original.graph.doc_string
    return exported


def _everything(output: Output) -> Array:
    """Something that takes the whole pass."""
    return output.features.get("logits", output.embedding)


def _write_passes(
    splicer: Splicer, model: Predictor, host: OnnxHost, floats: str, outputs: list[str]
) -> None:
    """Writes the orienter's passes, and hands their verdict to the graph's last nodes."""
    if obstacle := host.obstacle_to_turns:
        way_out = ", or export it without --drop-in" * (model.task is RAW)
        raise RcjaxError(f"{obstacle}. Repair it without turns{way_out}")
    graph, reads = splicer.graph, _verdict(host)
    rest = protos.needed(graph.nodes, outputs, reads)
    if stray := protos.downstream(rest, [graph.image]) & {*outputs}:
        raise RcjaxError(
            f"its output {min(stray)!r} comes from no layer that a repair against turns keeps. "
            "Export it without --drop-in"
        )
    used = {*outputs, *(name for node in rest for name in protos.reads(node))}
    reads = {port: read for port, read in reads.items() if port in used}
    splicer.reserved |= {*outputs}
    views = _written(
        splicer.builder, model, floats, host.wiring.image.channel_axis, [*reads.values()]
    )
    splicer.reserved -= {*outputs}
    splicer.start_pass(graph.image)
    for port, view in zip(reads, views, strict=True):
        shape = graph.ports[port].shape
        shape = (-1, *shape[1:]) if shape[:1] == (graph.batch,) else shape
        splicer.write(port, splicer.builder.add("Reshape", splicer.builder.emit(view), shape))


def _verdict(host: OnnxHost) -> dict[str, Read]:
    """How to read, off a repair's output, each of the graph's values that it has."""
    wiring = host.wiring
    if isinstance(task := host.task, SpatialTask):
        return {
            part.value: lambda x, n=n: task.tensors(x.features["logits"])[n]  # type: ignore[misc]
            for n, part in enumerate(wiring.head)
        }
    reads: dict[str, Read] = {
        place.value: lambda output, stage=stage: host.in_graphs_form(  # type: ignore[misc]
            output.features[stage], stage
        )[1]
        for stage, place in wiring.stages.items()
    }
    if not wiring.pooled.averaged:
        reads[wiring.pooled.value] = lambda output: output.embedding
    if wiring.head and not wiring.head[0].averaged:
        head = _head_of(host.head_sizes[0])
        scores = (CLASSES if wiring.inverse == "softmax" else LABELS).scores
        reads[wiring.head[0].value] = (lambda x: scores(head(x))) if wiring.inverse else head
    return reads


def _head_of(width: int | None) -> Read:
    """Undoes `Task.logits`, which makes a pair of a single logit and samples raw outputs."""

    def read(output: Output) -> Array:
        if width and width > output.logits.shape[1]:
            return output.features["logits"]
        return output.logits[:, -(width or 0) :]

    return read


def _written(
    builder: Builder, model: Predictor, floats: str, channel_axis: int, reads: Sequence[Read]
) -> list[Value]:
    """Writes the model, for a tensor that is normalised as its host wants."""
    fit = model.preprocessing
    order = (0, 3, 1, 2) if channel_axis == 1 else None
    x = Value.of(floats, (BATCH, *fit.input_size, fit.channels), np.float32, order)

    def run(variables: Any, x: Array) -> list[Array]:
        output = model.apply(variables, _to_pixels(fit, x))
        return [read(output) for read in reads]

    jaxpr = jax.make_jaxpr(run)(model.variables, jax.ShapeDtypeStruct(x.shape, np.float32))
    return write(builder, jaxpr, [*map(Value.constant, jax.tree.leaves(model.variables)), x])


def _to_pixels(fit: Preprocessing, x: Array) -> Array:
    """Undoes `Preprocessing.normalise`."""
    mean, std = jnp.array([fit.mean, fit.std], jnp.float32).reshape(2, 1, 1, 1, -1)
    return jnp.flip(x * std + mean, -1) if fit.bgr else x * std + mean


def _fix_size(start: onnx.ValueInfoProto, host: OnnxHost) -> None:
    """The orienter turns pictures of only one size, so the file says which."""
    sides, shape = start.type.tensor_type.shape.dim, host.ports[host.graph.image].shape
    first = 2 if host.wiring.image.channel_axis == 1 else 1
    for side, length in list(zip(sides, shape, strict=False))[first : first + 2]:
        side.dim_value = length
