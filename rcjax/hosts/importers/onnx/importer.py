"""An ONNX file as a host, checked against ONNX Runtime."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from rcjax.core.errors import RcjaxError
from rcjax.core.onnx_runtime import session_of
from rcjax.core.schemas import mismatch
from rcjax.hosts.classes import are_probabilities
from rcjax.hosts.graph_host import GraphHost
from rcjax.hosts.importers.checking import TOLERANCE, check_against
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.onnx import ends
from rcjax.hosts.importers.onnx.files import MAX_BYTES, read_onnx, weights_digest
from rcjax.hosts.importers.onnx.freezing import Frozen, freeze
from rcjax.hosts.importers.saved import Choices
from rcjax.hosts.importers.settling import Origin, Parties, Setup
from rcjax.models.graph.graph import assemble
from rcjax.models.graph.nodes import Node
from rcjax.models.graph.structure import Structure

_HALF_TOLERANCE = 3e-2  # We compute in float32 what the file does in float16.
_FLOOR = 1e-4  # Probabilities are compared by their logarithms, down to this.
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "": lambda x: x,
    "Softmax": lambda x: jnp.log(jax.nn.softmax(x) + _FLOOR),
    "Sigmoid": lambda x: jnp.log(jax.nn.sigmoid(x) + _FLOOR),
    "LogSoftmax": jax.nn.log_softmax,
}


def import_onnx(path: Path, choices: Choices, parties: Parties) -> Imported:
    model = read_onnx(path)
    image = ends.input_of(model.graph)
    output = ends.output_of(model.graph, embedding=choices.embedding)
    stated = parties.stated | _from_metadata(model) | _scale_of(image, choices)
    layout, parties, frozen = _frozen(model, image, output, parties._replace(stated=stated))
    whole = Structure(frozen.nodes, frozen.shapes, frozen.outputs[0])
    # Past 2 GB a model can't be passed as bytes. Its external data has been vetted by now.
    is_large = sum(x.nbytes for x in frozen.constants.values()) > 0.9 * MAX_BYTES
    run = session_of(path if is_large else model)

    def source(x: np.ndarray) -> np.ndarray:
        x = x.transpose(0, 3, 1, 2) if layout.channels_first else x
        (y,) = run([output], {image.name: x.repeat(image.batch, axis=0).astype(image.dtype)})
        y = (
            y.astype(np.float32)
            .reshape(image.batch, -1)[0]
            .reshape(frozen.shapes[frozen.outputs[0]])
        )
        return y.mean(tuple(whole.spatial_axes(frozen.outputs[0]))).reshape(1, -1)

    _check_is_vector(whole, output, choices)
    sample = source(np.zeros((1, parties.size, parties.size, layout.channels)))
    has_head, origin = _has_head(whole, output, sample, choices, stated)
    preprocessing, classes, origins = parties.settle(layout.channels, sample.size * has_head)
    structure, activation = _to_logits(whole, sample) if has_head else (whole, "")
    graph, weights = assemble(
        structure,
        frozen.constants,
        image.name,
        channels_first=layout.channels_first,
        has_head=has_head,
    )
    host = GraphHost(graph, {"params": weights}, preprocessing, classes, weights_digest(model))

    is_half = any(tensor.data_type in (10, 16) for tensor in model.graph.initializer)
    check = check_against(
        host,
        (lambda x: np.log(source(x) + _FLOOR)) if activation in ("Softmax", "Sigmoid") else source,
        "ONNX Runtime",
        finish=_ACTIVATIONS[activation],
        tolerance=_HALF_TOLERANCE if is_half else TOLERANCE,
    )
    notes = ["It gives each class a sigmoid of its own. rcjax takes a softmax of the same logits."]
    is_multilabel = activation == "Sigmoid" and sample.size > 1
    return Imported(host, origins | {"output": origin}, notes * is_multilabel, check)


def _scale_of(image: ends.Input, choices: Choices) -> Setup:
    if image.dtype != np.uint8:
        return Setup()
    if {"mean", "std"} & choices.setup.keys():
        raise RcjaxError(
            "it takes bytes and normalises them itself, so it takes no --mean or --std"
        )
    return Setup(mean=[0], std=[1 / 255])


def _to_logits(whole: Structure, scores: np.ndarray) -> tuple[Structure, str]:
    """The graph without its last activation, and that operator. `scores` are one of its outputs."""
    if node := whole.activation():
        return Structure(whole.nodes, whole.shapes, node.inputs[0]), node.operator
    if not are_probabilities(scores):
        return whole, ""
    # A softmax that is spelled out, or the mean of several.
    floored, logits = f"{whole.output}[floored]", f"{whole.output}[log]"
    nodes = (
        Node("Clip", [whole.output], [floored], {"min": 1e-30}),
        Node("Log", [floored], [logits], {}),
    )
    shapes = {**whole.shapes, **dict.fromkeys((floored, logits), whole.shapes[whole.output])}
    return Structure([*whole.nodes, *nodes], shapes, logits), "Softmax"


def _frozen(
    model: onnx.ModelProto, image: ends.Input, output: str, parties: Parties
) -> tuple[ends.Layout, Parties, Frozen]:
    """With the first layout that runs, as a file need not declare its channels."""
    errors = []
    for layout, size in image.layouts.items():
        if size and parties.given.get("size", size) != size:
            errors.append(RcjaxError(f"it takes only pictures of {size} px, not {parties.size}"))
            continue
        sized = parties._replace(stated=parties.stated | {"size": size}) if size else parties
        try:
            return (
                layout,
                sized,
                freeze(model, image.name, layout.shape(sized.size), [output], image.batch),
            )
        except RcjaxError as error:
            is_open = not size and "can't run on" in str(error)
            errors.append(RcjaxError(f"{error}. Is its --size {sized.size}?") if is_open else error)
    raise errors[0]


def _check_is_vector(whole: Structure, output: str, choices: Choices) -> None:
    is_named = ends.names_scores(output) is False and "classes" not in choices.setup
    if whole.spatial_axes(whole.output) and not (choices.embedding or is_named):
        raise RcjaxError(
            f"its output {output!r} has the shape {whole.shapes[whole.output]} for one picture, so "
            "it is neither scores nor a vector. If it is a map of features, give --embedding to "
            "average it"
        )


def _has_head(
    whole: Structure, output: str, sample: np.ndarray, choices: Choices, stated: Setup
) -> tuple[bool, Origin]:
    """Whether the output is scores. A last linear layer may as well project an embedding."""
    if choices.embedding or "classes" in choices.setup:
        return not choices.embedding, "given"
    if whole.activation() or are_probabilities(sample):
        return True, "stated"
    if (named := ends.names_scores(output)) is not None:
        return named, "stated"
    return "classes" in stated or whole.ends_linearly() or sample.size == 1000, "guessed"


def _from_metadata(model: onnx.ModelProto) -> Setup:
    """What `rcjax export` wrote there."""
    texts = {entry.key: entry.value for entry in model.metadata_props}
    try:
        setup: Any = {key: json.loads(texts[key]) for key in Setup.__annotations__ if key in texts}
    except ValueError:
        return Setup()
    return setup if model.producer_name == "rcjax" and not mismatch(setup, Setup) else Setup()
