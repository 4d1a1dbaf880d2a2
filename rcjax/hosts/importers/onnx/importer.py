"""An ONNX file as a host: works out its input, its output, and what that means."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx

from rcjax.core.errors import RcjaxError
from rcjax.core.onnx_runtime import RunError, session_of
from rcjax.core.sizes import Size
from rcjax.data.probes import probe_pictures
from rcjax.hosts.fingerprints import digest_of
from rcjax.hosts.importers.checking import check_against
from rcjax.hosts.importers.detectors import WITH_TASK
from rcjax.hosts.importers.heads import Activation, find_activation
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.onnx import files, metadata, outputs, spatial
from rcjax.hosts.importers.onnx.host import OnnxHost
from rcjax.hosts.importers.onnx.inputs import Input, possible_inputs
from rcjax.hosts.importers.onnx.stretches import PortedGraph
from rcjax.hosts.importers.onnx.survey import Survey, survey
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.importers.settings import Resolved, Settings, SettingSources
from rcjax.hosts.tasks import BOXES, CLASSES, EMBEDDING, LABELS, MASKS, RAW
from rcjax.models.graph.structure import Structure
from rcjax.models.graph.wiring import Wiring


def import_onnx(file: files.OnnxFile, options: ImportOptions, sources: SettingSources) -> Imported:
    model = file.model
    options = dataclasses.replace(options, output=options.output or metadata.noted_output(model))
    session_of(model, plain=True)  # If it is refused, that is for none of our changes.
    inputs = possible_inputs(model.graph)
    stated = metadata.labels_of(model) | metadata.stated_settings(model, sources.task)
    sources = sources.updated(stated=stated)
    if inputs[0].dtype == onnx.TensorProto.UINT8:
        if {"mean", "std"} & options.given.keys():
            raise RcjaxError("it normalises bytes itself, so it takes no --mean or --std")
        sources = sources.updated(stated=Settings(mean=[0], std=[1 / 255]))
    outline, sources = _first_that_runs(model, inputs, sources)

    samples = {value.name: outline.sample(value.name) for value in model.graph.output}
    if sources.task in (RAW, BOXES, MASKS) and not options.output:
        names = [name for name, sample in samples.items() if sample is not None]
        names = [RAW.output] if model.producer_name == "rcjax" and RAW.output in names else names
    else:
        names = [outputs.choose_output(samples, options, sources.task)]
    if sources.task in (BOXES, MASKS):
        read = spatial.as_boxes if sources.task is BOXES else spatial.as_masks
        names, wiring, settings = read(model, outline, names, sources)
    elif sources.task is RAW:
        wiring, settings = _as_raw(outline, names, sources)
    else:
        wiring, settings = _as_vector(model, outline, names[0], sources)
    fit, classes, task, origins = settings
    host = OnnxHost(
        *(file, wiring, outline.ports_for(wiring), fit, classes, task),
        source_digest=files.weights_digest(model),
        architecture=digest_of(files.graph_digest(model), *names),
        exported_from=None if fit.bgr or options.output else metadata.exported_from(model),
        outputs=tuple(names),
    )
    check = check_against(host, host.uncut, "ONNX Runtime", tolerance=host.tolerance)
    unused = [name for name in samples if name not in names]
    note = f"It uses the output {_quoted(names)}, and not {_quoted(unused)}."
    return Imported(host, origins, [note] * bool(unused), check)


def _first_that_runs(
    model: onnx.ModelProto, inputs: list[Input], sources: SettingSources
) -> tuple[Survey, SettingSources]:
    """Surveys the graph with the first of the possible inputs that it runs on."""
    errors = []
    for image in inputs:
        sides = [side for side in image.sides if side]  # With only one, a square is the default.
        is_told = len(sides) == 2 or (sides and "size" not in sources.stated)
        sized = sources.updated(stated={"size": (sides[0], sides[-1])} if is_told else {})
        if any(own not in (None, side) for own, side in zip(image.sides, sized.size, strict=True)):
            own_size = Size(sides[0], sides[-1])
            errors.append(RcjaxError(f"it takes only pictures of {own_size} px, not {sized.size}"))
            continue
        try:
            return survey(model, image, sized.size), sized
        except RunError as error:
            is_fixed = all(image.sides)
            errors.append(error if is_fixed else RunError(f"{error}. Is its --size {sized.size}?"))
    raise errors[0]


def _as_raw(outline: Survey, names: list[str], sources: SettingSources) -> tuple[Wiring, Resolved]:
    if "classes" in sources.given:
        raise RcjaxError("raw outputs have no classes, so it takes no --classes")
    if not (values := outline.raw_values(names)):
        raise RcjaxError("none of its outputs is a tensor of numbers")
    sources = sources.updated(stated=Settings(classes=values))
    settings = sources.resolve(outline.image.channels, len(values))
    return outline.dense_wiring(values), settings


def _as_vector(
    model: onnx.ModelProto, outline: Survey, name: str, sources: SettingSources
) -> tuple[Wiring, Resolved]:
    """Reads an output as scores, values or an embedding."""
    image, value = outline.image, outline.source(name)
    if not outline.holds_floats(value) or value in outline.ragged:
        raise RcjaxError(f"its output {name!r} is not a fixed number of scores{WITH_TASK}")
    whole = outline.structure([value])
    outputs.check_is_usable(whole, name, sources.task)
    graph = PortedGraph(model, {x: outline.ports[x] for x in (image.name, value)})

    def source(pictures: np.ndarray) -> np.ndarray:
        x = pictures.transpose(0, 3, 1, 2) if image.channels_first else pictures
        (rows,) = graph.run(x, image.name, (value,))
        return graph.flattened(rows, whole.vector(value))

    pixels = probe_pictures(3, sources.size, image.channels)
    probes = (pixels if image.dtype == onnx.TensorProto.UINT8 else pixels / 64 - 2).astype(
        "float32"
    )
    width = (sample := source(probes)).shape[1]
    activation = _declared_activation(whole)
    if not activation and not whole.ends_without_activation():
        activation = find_activation(source, probes, sample)
    sources, has_head = _with_task(sources, whole, name, activation, width)
    settings = sources.resolve(image.channels, width * has_head)

    inverse: Activation | None = None
    if activation and settings.task.has_probabilities:
        is_softmax = activation == "softmax" and settings.task is CLASSES
        whole, inverse = _up_to_logits(outline, whole, is_softmax=is_softmax)
    has_embedding = model.producer_name == "rcjax" and "embedding" in outline.ports and has_head
    embedding = outline.structure([outline.source("embedding")]) if has_embedding else None
    wiring = outline.wiring(whole, [whole.vector(whole.output)] * has_head, embedding)
    return wiring._replace(inverse=inverse), settings


def _declared_activation(whole: Structure) -> Activation | None:
    """Reads the last operator. A Softmax of a table doesn't tell, as that has several heads."""
    last = whole.activation()
    if not last or (last.operator == "Softmax" and whole.spatial_axes(last.inputs[0])):
        return None
    return "sigmoid" if last.operator == "Sigmoid" else "softmax"


def _with_task(
    sources: SettingSources, whole: Structure, name: str, activation: Activation | None, width: int
) -> tuple[SettingSources, bool]:
    """Adds what the graph shows of its task. Also says whether the output is a head's."""
    is_named = "classes" in sources.given
    if activation:
        shown = LABELS if activation == "sigmoid" and width > 1 else CLASSES
        sources = sources._replace(stated=Settings(task=shown.name) | sources.stated)
    elif outputs.names_features(name) and not is_named:
        sources = sources._replace(stated=Settings(task=EMBEDDING.name) | sources.stated)
    if sources.task:
        return sources, sources.task is not EMBEDDING
    if is_named or "classes" in sources.stated or outputs.names_scores(name):
        return sources, True
    has_head = whole.ends_linearly() or width in (1, 1000)
    if has_head and width > 1 and "task" not in sources.may_guess:
        outputs.check_could_be_logits(name)
    return sources, has_head


def _up_to_logits(
    outline: Survey, whole: Structure, *, is_softmax: bool
) -> tuple[Structure, Activation | None]:
    """Cuts off a graph's last activation or, if that is not one operator, says what to undo."""
    node = whole.activation()
    if node and (node.operator == "Sigmoid" or is_softmax):
        return outline.structure(node.inputs[:1]), None
    if node and node.operator == "LogSoftmax":
        raise RcjaxError("it ends in a LogSoftmax, so its --task is classes or values, not labels")
    return whole, "softmax" if is_softmax else "sigmoid"


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
