"""An ONNX file as a host, checked against ONNX Runtime."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import onnx
from jaxtyping import Array

from rcjax.core.errors import RcjaxError
from rcjax.core.onnx_runtime import Run, RunError, session_of
from rcjax.core.sizes import Size
from rcjax.data.probes import probe_pictures
from rcjax.hosts.fingerprints import digest_of
from rcjax.hosts.graph_host import GraphHost
from rcjax.hosts.importers.checking import TOLERANCE, check_against
from rcjax.hosts.importers.heads import Activation, find_activation
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.onnx import files, metadata, outputs
from rcjax.hosts.importers.onnx.freezing import Frozen, freeze
from rcjax.hosts.importers.onnx.inputs import Input, possible_inputs
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.importers.settings import Settings, SettingSources
from rcjax.hosts.tasks import CLASSES, EMBEDDING, LABELS, TINY
from rcjax.models.graph.graph import assemble
from rcjax.models.graph.nodes import Node
from rcjax.models.graph.structure import Structure

_HALF_TOLERANCE = 3e-2  # We compute in float32 what the file does in float16.
_FLOOR = 1e-4  # Probabilities are compared by their logarithms, down to this.


def import_onnx(path: Path, options: ImportOptions, sources: SettingSources) -> Imported:
    model = files.read_onnx(path)
    inputs = possible_inputs(model.graph)
    sources = sources.updated(stated=metadata.stated_settings(model))
    if takes_bytes := inputs[0].dtype == np.uint8:
        if {"mean", "std"} & options.given.keys():
            raise RcjaxError("it normalises bytes itself, so it takes no --mean or --std")
        sources = sources.updated(stated=Settings(mean=[0], std=[1 / 255]))
    # Past 2 GB a model can't be passed as bytes. Its external data has been vetted by now.
    is_large = sum(len(x.raw_data) for x in model.graph.initializer) > 0.9 * files.MAX_BYTES
    run = session_of(path if is_large else model.SerializeToString())
    image, sources, names, frozen = _first_that_runs(path, model, inputs, run, options, sources)
    whole, *embedding = (
        Structure(frozen.nodes, frozen.shapes, sources.size, x) for x in frozen.outputs
    )

    def source(pictures: np.ndarray) -> np.ndarray:
        """Gives the chosen output for each normalised picture, as a vector."""
        rows = [run(names[:1], image.feed(x))[0] for x in pictures]
        ones = np.array(rows, np.float32).reshape(len(rows), image.batch, -1)[:, 0]
        maps = ones.reshape(len(rows), *frozen.shapes[whole.output])
        axes = tuple(axis + 1 for axis in whole.spatial_axes(whole.output))
        return maps.mean(axes).reshape(len(rows), -1)

    outputs.check_is_usable(whole, names[0], sources.task)
    probes = probe_pictures(3, sources.size, image.channels).astype(np.float32)
    probes = probes if takes_bytes else (probes / 64 - 2).astype(np.float32)
    width = (sample := source(probes)).shape[1]
    activation, last = _declared_activation(whole), whole.activation()
    if not activation and not whole.ends_without_activation():
        activation = find_activation(source, probes, sample)
    sources, has_head = _with_task(sources, whole, names[0], activation, width)
    fit, classes, task, origins = sources.resolve(image.channels, width * has_head)

    gives_scores = activation is not None and task.has_probabilities
    is_softmax = activation == "softmax" and task is CLASSES  # Otherwise each score is its own.
    graph, weights = assemble(
        _to_logits(whole, is_softmax=is_softmax) if gives_scores else whole,
        frozen.constants,
        image.name,
        channels_first=image.channels_first,
        has_head=has_head,
        embedding=embedding[0] if embedding else None,
    )
    host = GraphHost(
        *(graph, {"params": weights}, fit, classes, task),
        source_digest=files.weights_digest(model),
        architecture=digest_of(files.graph_digest(model), names[0]),
        exported_from=None if fit.bgr or options.output else metadata.exported_from(model),
    )

    def theirs(pictures: np.ndarray) -> np.ndarray:
        scores = source(pictures)
        scores = np.exp(scores) if last and last.operator == "LogSoftmax" else scores
        return np.log(scores + _FLOOR)

    def ours(logits: Array) -> Array:
        return jnp.log((CLASSES if is_softmax else LABELS).scores(logits) + _FLOOR)

    is_half = any(tensor.data_type in files.HALVES for tensor in model.graph.initializer)
    check = check_against(
        host,
        theirs if gives_scores else source,
        "ONNX Runtime",
        finish=ours if gives_scores else jnp.asarray,
        tolerance=_HALF_TOLERANCE if is_half else TOLERANCE,
    )
    unused = [x.name for x in model.graph.output if x.name not in names]
    note = f"It uses the output {names[0]!r}, and not {', '.join(map(repr, unused))}."
    return Imported(host, origins, [note] * bool(unused), check)


def _first_that_runs(
    path: Path,
    model: onnx.ModelProto,
    inputs: list[Input],
    run: Run,
    options: ImportOptions,
    sources: SettingSources,
) -> tuple[Input, SettingSources, list[str], Frozen]:
    """Freezes the graph for the first of the possible inputs that it runs on.

    Also names the chosen output and, for rcjax's own export, its embedding.
    """
    errors, declared = [], [value.name for value in model.graph.output]
    for image in inputs:
        sides = [side for side in image.sides if side]  # With only one, a square is the default.
        sized = sources.updated(stated={"size": (sides[0], sides[-1])} if sides else {})
        if any(own not in (None, side) for own, side in zip(image.sides, sized.size, strict=True)):
            own_size = Size(sides[0], sides[-1])
            errors.append(RcjaxError(f"it takes only pictures of {own_size} px, not {sized.size}"))
            continue
        shape, names = image.shape(sized.size), declared[:]
        try:
            if len(declared) > 1 or options.output:
                results = run(declared, image.feed(np.zeros((*sized.size, image.channels))))
                found = dict(zip(declared, results, strict=True))
                names = [outputs.choose_output(found, image.batch, options, sources.task)]
            has_embedding = model.producer_name == "rcjax" and "embedding" in {*declared} - {*names}
            names += ["embedding"] * (has_embedding and sources.task is not EMBEDDING)
            folded = files.read_folded(path, image.name, (image.batch, *shape))
            return image, sized, names, freeze(folded, image.name, (1, *shape), names, image.batch)
        except RunError as error:
            errors.append(error if sides else RunError(f"{error}. Is its --size {sized.size}?"))
    raise errors[0]


def _declared_activation(whole: Structure) -> Activation | None:
    """Reads the last operator. A Softmax doesn't tell, as it may be over several heads at once."""
    kinds: dict[str, Activation] = {"Sigmoid": "sigmoid", "LogSoftmax": "softmax"}
    return kinds.get(last.operator) if (last := whole.activation()) else None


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


def _to_logits(whole: Structure, *, is_softmax: bool) -> Structure:
    """Cuts off a graph's last activation or, if that is not one operator, appends its inverse."""
    node = whole.activation()
    if node and (node.operator == "Sigmoid" or is_softmax):
        return Structure(whole.nodes, whole.shapes, whole.size, node.inputs[0])
    if node and node.operator == "LogSoftmax":
        raise RcjaxError("it ends in a LogSoftmax, so its --task is classes or values, not labels")
    scores = whole.output
    nodes = _logarithm(scores)
    if not is_softmax:
        rest = Node("HardSigmoid", [scores], [f"{scores}[rest]"], {"alpha": -1.0, "beta": 1.0})
        nodes += [rest, *_logarithm(rest.outputs[0])]
        nodes.append(Node("Sub", [f"{scores}[log]", nodes[-1].outputs[0]], [f"{scores}[odds]"], {}))
    shapes = {**whole.shapes, **{node.outputs[0]: whole.shapes[scores] for node in nodes}}
    return Structure([*whole.nodes, *nodes], shapes, whole.size, nodes[-1].outputs[0])


def _logarithm(value: str) -> list[Node]:
    return [
        Node("Clip", [value], [f"{value}[floored]"], {"min": TINY}),
        Node("Log", [f"{value}[floored]"], [f"{value}[log]"], {}),
    ]
