"""Reads an ONNX graph's outputs as a detector's boxes, or as a segmenter's masks."""

import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import onnx

from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.probes import probe_scenes
from rcjax.hosts.importers.onnx.outputs import is_auxiliary
from rcjax.hosts.importers.onnx.stretches import PortedGraph
from rcjax.hosts.importers.onnx.survey import Survey
from rcjax.hosts.importers.settings import Resolved, Settings, SettingSources
from rcjax.hosts.spatial.boxes import Detection
from rcjax.hosts.spatial.layouts import LAYOUTS
from rcjax.hosts.spatial.masks import Segmentation
from rcjax.models.graph.wiring import Wiring

_MOST_BOXES = 300  # Of an output whose length depends on the picture.
_MOST_TENSORS, _PROBES = 3, 2
_LEAST_SPREAD = 0.25  # Of the picture, that a detector's candidates cover.

Read = tuple[list[str], Wiring, Resolved]  # With the names of the outputs that are used.


def as_boxes(
    model: onnx.ModelProto, outline: Survey, names: Sequence[str], sources: SettingSources
) -> Read:
    """Gives the port of an output whose length varies a fixed number of rows."""
    if not (kind := sources.box_layout):
        raise RcjaxError(
            "nothing says how its output holds the boxes. Give --boxes with one of these:\n"
            + "\n".join(f"  {name:<8}{layout.shape}" for name, layout in LAYOUTS.items())
        )
    layout, shapes = LAYOUTS[kind], {x: _table_shape(outline, x) for x in names}
    # Scores come before the classes, which are whole numbers.
    names = sorted(names, key=lambda x: not outline.holds_floats(outline.source(x)))
    choices = (x for n in range(_MOST_TENSORS) for x in itertools.permutations(names, n + 1))
    tables = {choice: tuple(shapes[x] for x in choice) for choice in choices}
    counts = {x: layout.class_count(own, outline.size) for x, own in tables.items() if all(own)}
    fitting = [choice for choice, count in counts.items() if count is not None]
    if len({frozenset(choice) for choice in fitting}) != 1:
        found = ", ".join(f"{x} {list(outline.ports[outline.source(x)].shape)}" for x in names)
        fix = "Say which to use, with --output" if fitting else "Check --boxes and --size"
        raise RcjaxError(f"the layout {kind} is {layout.shape}, and it gives {found}. {fix}")
    used = max(fitting, key=_is_in_order)
    values = [outline.source(name) for name in used]
    for value in outline.ragged.intersection(values):
        columns = shapes[used[values.index(value)]][1]
        outline.ports[value] = outline.ports[value].with_rows(_MOST_BOXES, columns)

    if not (count := counts[used] or sources.class_count):
        raise RcjaxError("its output doesn't say how many classes it has. Name them with --classes")
    usual = Settings(squash=layout.letterbox is None, pads_evenly=layout.pads_evenly)
    usual |= Settings(letterbox=layout.letterbox)
    sources = sources._replace(usual=usual | sources.usual)
    settings = sources.resolve(outline.image.channels, count)
    task = Detection(outline.size, tables[used], kind)
    _check_boxes(task, _probed(model, outline, values, settings.preprocessing), count)
    return [*used], outline.dense_wiring(values), settings._replace(task=task)


def as_masks(
    model: onnx.ModelProto, outline: Survey, names: Sequence[str], sources: SettingSources
) -> Read:
    grids = {x: _maps_shape(outline, outline.source(x)) for x in names}
    maps = [x for x in names if grids[x]]
    maps = [x for x in maps if not is_auxiliary(x)] or maps
    if len(maps) != 1:
        several = f"it has several maps: {', '.join(maps)}. Say which to use, with --output NAME"
        none = (
            "none of its outputs is a map of probabilities, or a map for each class. If it ends in "
            "an ArgMax, export it without that"
        )
        raise RcjaxError(several if maps else none)
    value = outline.source(maps[0])
    shape, channels_first = grids[maps[0]] or ((), True)
    channels, last = shape[0 if channels_first else -1], outline.structure([value]).activation()
    has_background = channels > 1 and not (last and last.operator == "Sigmoid")
    if not has_background:
        sources = sources.with_background(channels)
    sources = sources._replace(usual=Settings(squash=True) | sources.usual)
    settings = sources.resolve(outline.image.channels, channels + (not has_background))
    sample = _probed(model, outline, [value], settings.preprocessing)
    are_probabilities = bool(sample.min() > -1e-3 and sample.max() < 1 + 1e-3)
    task = Segmentation(outline.size, (shape,), channels_first, are_probabilities, has_background)
    return maps, outline.dense_wiring([value]), settings._replace(task=task)


def _is_in_order(names: Sequence[str]) -> bool:
    """For tensors that their shapes don't tell apart, such as DETR's with three classes."""
    order = ("logit", "box", "score", "label", "class")
    places = [next((i for i, x in enumerate(order) if x in name.lower()), 0) for name in names]
    return places == sorted(places)


def _table_shape(outline: Survey, name: str) -> tuple[int, ...]:
    """One picture's rows and columns, or nothing if the output is no table."""
    value, batch = outline.source(name), outline.image.batch
    shape = outline.ports[value].shape
    if value in outline.ragged:  # Its length is that of the one picture that was tried.
        has_columns = len(shape) == 3 or (len(shape) == 2 and shape[1] in (4, 5, 6))
        is_scores = not outline.holds_floats(value) or not has_columns
        return (_MOST_BOXES, 1 if is_scores else shape[-1]) if batch == 1 else ()
    shape = shape[1:] if shape[:1] == (batch,) else shape if batch == 1 else ()
    return (*shape, 1)[:2] if len(shape) in (1, 2) else ()


def _maps_shape(outline: Survey, value: str) -> tuple[tuple[int, ...], bool] | None:
    """One picture's shape, and whether its channels come first. A map has the input's form."""
    shape = outline.ports[value].shape[1:]
    shape = (1, *shape) if len(shape) == 2 else shape
    if len(shape) != 3 or value in outline.ragged or not outline.holds_floats(value):
        return None

    def misfit(grid: Size) -> float:
        return abs(math.log(grid.height / grid.width * outline.size.width / outline.size.height))

    first, last = misfit(Size(*shape[1:])), misfit(Size(*shape[:2]))
    channels_first = outline.image.channels_first if first == last else first < last
    return (shape, channels_first) if min(first, last) < 0.2 else None


def _probed(
    model: onnx.ModelProto, outline: Survey, values: list[str], fit: Preprocessing
) -> np.ndarray:
    """The head, for a few made-up pictures."""
    image = outline.image
    x = np.asarray(fit.normalise(probe_scenes(fit.input_size, fit.channels)[:_PROBES]))
    graph = PortedGraph(model, {name: outline.ports[name] for name in (image.name, *values)})
    parts = graph.run(
        x.transpose(0, 3, 1, 2) if image.channels_first else x, image.name, (*values,)
    )
    return np.hstack([part.reshape(len(x), -1) for part in parts])


def _check_boxes(task: Detection, head: np.ndarray, count: int) -> None:
    """Layouts share shapes, so this refuses one whose numbers make no sense as boxes."""
    table = np.asarray(task.logits(jnp.asarray(head))).reshape(len(head), 6, -1)
    left, top, right, bottom, scores, classes = np.hstack([*table])
    centres = np.quantile([left + right, top + bottom], [0.1, 0.5, 0.9], axis=1) / 2
    is_dense = LAYOUTS[task.layout].overlap is not None
    faults = {
        "scores that are not from 0 to 1": scores.min() < -1e-3 or scores.max() > 1 + 1e-3,
        "boxes outside the picture": abs(centres[1] - 0.5).max() > 1,
        "boxes that all lie in one place": is_dense and np.ptp(centres, 0).min() < _LEAST_SPREAD,
        "boxes with corners the wrong way round": np.mean((right < left) | (bottom < top)) > 0.2,
        f"classes that are not among its {count}": classes.max() >= count or (classes % 1).any(),
    }
    for fault in filter(faults.get, faults):
        raise RcjaxError(
            f"in the layout {task.layout}, which is {LAYOUTS[task.layout].shape}, it would give "
            f"{fault}. Check --boxes"
        )
