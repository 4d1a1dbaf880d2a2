"""An ONNX file as a host, checked against ONNX Runtime."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from rcjax.core.errors import RcjaxError
from rcjax.core.onnx_runtime import Run, session_of
from rcjax.core.sizes import Size
from rcjax.data.probes import probe_pictures
from rcjax.hosts.fingerprints import digest_of
from rcjax.hosts.graph_host import GraphHost
from rcjax.hosts.importers.checking import TOLERANCE, check_against
from rcjax.hosts.importers.heads import Activation, find_activation
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.onnx import metadata, outputs
from rcjax.hosts.importers.onnx.files import MAX_BYTES, graph_digest, read_onnx, weights_digest
from rcjax.hosts.importers.onnx.freezing import Frozen, freeze
from rcjax.hosts.importers.onnx.inputs import Input, Layout, input_of
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.importers.settings import Settings, SettingSources
from rcjax.hosts.tasks import CLASSES, EMBEDDING, LABELS, TINY, VALUES, Task
from rcjax.models.graph.graph import assemble
from rcjax.models.graph.nodes import Node
from rcjax.models.graph.structure import Structure

_HALF_TOLERANCE = 3e-2  # We compute in float32 what the file does in float16.
_FLOOR = 1e-4  # Probabilities are compared by their logarithms, down to this.
_FORWARD: dict[str, Callable[[Any], Any]] = {
    "Softmax": jax.nn.softmax,
    "LogSoftmax": jax.nn.log_softmax,
    "Sigmoid": jax.nn.sigmoid,
    "Exp": jnp.exp,
}


def import_onnx(path: Path, options: ImportOptions, sources: SettingSources) -> Imported:
    model = read_onnx(path)
    image = input_of(model.graph)
    stated = sources.stated | metadata.stated_settings(model) | _scale_of(image, options)
    sources = sources._replace(stated=stated)
    # Past 2 GB a model can't be passed as bytes. Its external data has been vetted by now.
    is_large = sum(len(x.raw_data) for x in model.graph.initializer) > 0.9 * MAX_BYTES
    session = functools.cache(lambda: session_of(path if is_large else model))
    layout, sources, names, frozen = _frozen(model, image, session, options, sources)
    whole = Structure(frozen.nodes, frozen.shapes, frozen.outputs[0])

    def source(pictures: np.ndarray) -> np.ndarray:
        """The chosen output for each normalised picture, as a vector."""
        rows = [session()(names[:1], _feed(image, layout, x))[0] for x in pictures]
        ones = np.array(rows, np.float32).reshape(len(rows), image.batch, -1)[:, 0]
        maps = ones.reshape(len(rows), *frozen.shapes[whole.output])
        axes = tuple(axis + 1 for axis in whole.spatial_axes(whole.output))
        return maps.mean(axes).reshape(len(rows), -1)

    outputs.check_is_usable(whole, names[0], [x.name for x in model.graph.output], sources.task)
    probes = probe_pictures(3, sources.size, layout.channels).astype(np.float32)
    probes = probes if image.dtype == np.uint8 else (probes / 64 - 2).astype(np.float32)
    sample = source(probes)
    activation = _activation(whole, source, probes, sample)
    sources, has_head = _with_task(sources, whole, names[0], activation, sample.shape[1])
    fit, classes, task, origins = sources.resolve(layout.channels, sample.shape[1] * has_head)

    structure, last = _to_logits(whole, activation, task, sample.shape[1])
    graph, weights = assemble(
        structure,
        frozen.constants,
        image.name,
        channels_first=layout.channels_first,
        has_head=has_head,
        embedding=Structure(frozen.nodes, frozen.shapes, frozen.outputs[1]) if names[1:] else None,
    )
    host = GraphHost(
        *(graph, {"params": weights}, fit, classes, task),
        source_digest=weights_digest(model),
        architecture=digest_of(graph_digest(model), names[0]),
        exported_from=None if fit.bgr or options.output else metadata.exported_from(model),
    )
    is_half = any(tensor.data_type in (10, 16) for tensor in model.graph.initializer)
    in_logs = (lambda x: jnp.log(x + _FLOOR)) if last not in (None, "LogSoftmax") else lambda x: x
    check = check_against(
        host,
        lambda x: np.asarray(in_logs(source(x))),
        "ONNX Runtime",
        finish=lambda x: in_logs(_FORWARD[last](x) if last else x),
        tolerance=_HALF_TOLERANCE if is_half else TOLERANCE,
    )
    unused = [x.name for x in model.graph.output if x.name not in names]
    note = f"It uses the output {names[0]!r}, and not {', '.join(map(repr, unused))}."
    return Imported(host, origins, [note] * bool(unused), check)


def _scale_of(image: Input, options: ImportOptions) -> Settings:
    if image.dtype != np.uint8:
        return Settings()
    if {"mean", "std"} & options.given.keys():
        raise RcjaxError(
            "it takes bytes and normalises them itself, so it takes no --mean or --std"
        )
    return Settings(mean=[0], std=[1 / 255])


def _feed(image: Input, layout: Layout, picture: np.ndarray) -> dict[str, np.ndarray]:
    x = picture.transpose(2, 0, 1) if layout.channels_first else picture
    return {image.name: x[None].repeat(image.batch, axis=0).astype(image.dtype)}


def _frozen(
    model: onnx.ModelProto,
    image: Input,
    session: Callable[[], Run],
    options: ImportOptions,
    sources: SettingSources,
) -> tuple[Layout, SettingSources, list[str], Frozen]:
    """With the first layout that runs, as a file need not declare its channels.

    The names are those of the chosen output and, for rcjax's own export, of its embedding.
    """
    errors = []
    for layout, size in image.layouts.items():
        if size and sources.given.get("size", Size.of(size)) != Size.of(size):
            errors.append(RcjaxError(f"it takes only pictures of {size} px, not {sources.size}"))
            continue
        sized = sources._replace(stated=sources.stated | {"size": size}) if size else sources
        try:
            found = _outputs(model, image, layout, sized.size, session)
            names = [outputs.choose_output(found, options, sources.task)]
            is_export = model.producer_name == "rcjax" and "embedding" in found.keys() - names
            if is_export and sources.task is not EMBEDDING:
                names.append("embedding")
            shape = layout.shape(sized.size)
            return layout, sized, names, freeze(model, image.name, shape, names, image.batch)
        except RcjaxError as error:
            is_open = not size and "can't run on" in str(error)
            errors.append(RcjaxError(f"{error}. Is its --size {sized.size}?") if is_open else error)
    raise errors[0]


def _outputs(
    model: onnx.ModelProto, image: Input, layout: Layout, size: int, session: Callable[[], Run]
) -> outputs.Outputs:
    """Those for a blank picture, if there is a choice. A file needn't declare their shapes."""
    names = [value.name for value in model.graph.output]
    found: list[Any] = [None] * len(names)
    if len(names) > 1:
        with contextlib.suppress(RcjaxError):  # Freezing the graph says more of why it can't run.
            found = session()(names, _feed(image, layout, np.zeros((*size, layout.channels))))
    tensors = (x if isinstance(x, np.ndarray) else None for x in found)
    is_batched = image.batch > 1
    return {
        name: x[:1] if is_batched and x is not None and x.ndim else x
        for name, x in zip(names, tensors, strict=True)
    }


def _activation(
    whole: Structure,
    source: Callable[[np.ndarray], np.ndarray],
    probes: np.ndarray,
    sample: np.ndarray,
) -> Activation | None:
    """It may be one operator, or be spelled out, or be several heads' that are joined."""
    node = whole.activation()
    if node and node.operator != "Softmax":  # That may be over several heads at once.
        return "sigmoid" if node.operator == "Sigmoid" else "softmax"
    if whole.ends_linearly() or whole.ends_in_unit_vector() or whole.spatial_axes(whole.output):
        return None
    return find_activation(source, probes, sample)


def _with_task(
    sources: SettingSources, whole: Structure, name: str, activation: Activation | None, width: int
) -> tuple[SettingSources, bool]:
    """Adds what the graph shows of its task. Also says whether the output is a head's."""
    is_named = "classes" in sources.given
    shown: Task | None = None
    if activation:
        shown = LABELS if activation == "sigmoid" and width > 1 else CLASSES
    elif outputs.names_features(name) and not is_named:
        shown = EMBEDDING
    if shown:
        sources = sources._replace(stated=Settings(task=shown.name) | sources.stated)
    if sources.task:
        return sources, sources.task is not EMBEDDING
    if is_named or "classes" in sources.stated or outputs.names_scores(name):
        return sources, True
    has_head = whole.ends_linearly() or width in (1, 1000)
    if has_head and width > 1 and "task" not in sources.may_guess:
        outputs.check_could_be_logits(name)
    return sources, has_head


def _to_logits(
    whole: Structure, activation: Activation | None, task: Task, width: int
) -> tuple[Structure, str | None]:
    """The graph up to its logits, and the operator that makes the file's output of those."""
    if not activation or task in (VALUES, EMBEDDING):
        return whole, None
    node = whole.activation()
    is_whole = activation == "softmax" and task is CLASSES
    if node and (is_whole or node.operator == "Sigmoid"):
        return Structure(whole.nodes, whole.shapes, node.inputs[0]), node.operator
    if node and node.operator == "LogSoftmax":
        raise RcjaxError("it ends in a LogSoftmax, so its --task is classes or values, not labels")
    scores = whole.output
    nodes = _logarithm(scores)
    if is_separate := task is LABELS or width == 1:
        rest = Node("HardSigmoid", [scores], [f"{scores}[rest]"], {"alpha": -1.0, "beta": 1.0})
        nodes += [rest, *_logarithm(rest.outputs[0])]
        nodes.append(Node("Sub", [f"{scores}[log]", nodes[-1].outputs[0]], [f"{scores}[odds]"], {}))
    shapes = {**whole.shapes, **{node.outputs[0]: whole.shapes[scores] for node in nodes}}
    structure = Structure([*whole.nodes, *nodes], shapes, nodes[-1].outputs[0])
    return structure, "Sigmoid" if is_separate else "Exp"


def _logarithm(value: str) -> list[Node]:
    return [
        Node("Clip", [value], [f"{value}[floored]"], {"min": TINY}),
        Node("Log", [f"{value}[floored]"], [f"{value}[log]"], {}),
    ]
