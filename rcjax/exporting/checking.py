"""Runs an exported file in ONNX Runtime, and refuses it unless it answers as it should."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from rcjax.core.errors import RcjaxError
from rcjax.core.onnx_runtime import RunError, Session, session_of
from rcjax.core.sizes import Size
from rcjax.data.probes import probe_pictures, probe_scenes
from rcjax.exporting.drop_in import original_of
from rcjax.exporting.model import answers_of, onnx_host
from rcjax.hosts.host import Output, answer
from rcjax.hosts.importers.checking import TOLERANCE
from rcjax.hosts.importers.onnx.files import OnnxFile
from rcjax.hosts.importers.onnx.importer import import_onnx
from rcjax.hosts.importers.onnx.inputs import possible_inputs
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.importers.settings import Settings, SettingSources
from rcjax.hosts.predictor import Predictor
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.models.finite import check_outputs

_COARSE_TOLERANCE = 5e-2  # For half precision and int8.
_JITTER = 0.1  # Of a pixel's level.
_FAINTEST = 1e-3  # An empty mask holds nothing but a sigmoid's rounding.
_PICTURES, _REPAIRED_PICTURES = 3, 8
_OTHER_SIZE = 32  # Pixels more. Most networks that take any size want multiples of this.


class Checked(NamedTuple):
    """How far a drop-in file is from each reference, as a share of an output's largest value.

    Attributes:
      from_original: on the `unchanged` ones among its made-up `pictures`.
    """

    from_predict: float
    from_original: float
    unchanged: int
    pictures: int


def check_export(exported: onnx.ModelProto, model: Predictor) -> float:
    """Returns how far ONNX Runtime is from `predict`, as a share of an output's largest value."""
    fit, count = model.preprocessing, _REPAIRED_PICTURES if model.changes else _PICTURES
    pictures = probe_pictures(count, fit.fitted_size, fit.channels)
    wanted, tolerance = _computed(model, lambda *inputs: answers_of(model, *inputs), pictures)
    session, gaps = session_of(exported), np.zeros(count)
    for batch in _batches(exported, count):
        found = _served(session, list(wanted), "image", pictures, batch)
        gaps = np.max([gaps, *map(_gaps, found, wanted.values())], axis=0)
    return _accepted(gaps, tolerance, "`predict`", decides=bool(model.changes))


def check_drop_in(exported: onnx.ModelProto, model: Predictor) -> Checked:
    """Opens the file as any other model is opened, and also runs it as a server would."""
    fit = model.preprocessing
    pixels = probe_scenes(fit.input_size, fit.channels).astype(np.float32)

    def kept(output: Output) -> dict[str, Any]:
        if isinstance(model.task, SpatialTask):  # A tie can tip the classes in its logits.
            return {"answers": [output.features["logits"]], "found": output.findings.change}
        answers = [output.logits, output.predictions(model.task)] if model.classes else []
        return {"answers": answers or [output.embedding], "found": output.findings.change}

    ours, tolerance = _computed(model, lambda *inputs: kept(model.apply(*inputs)), pixels)
    sources = SettingSources(Settings(), Settings(), Settings())
    opened = import_onnx(OnnxFile({}, exported), ImportOptions(), sources).host
    theirs = kept(answer(opened, opened.variables, jnp.asarray(pixels)))
    # A file of probabilities has lost the least logits, and in int8 a logit's step is a large one.
    gaps = np.min([*map(_gaps, theirs["answers"], ours["answers"])], axis=0)
    from_predict = _accepted(gaps, tolerance, "`predict`", decides=bool(model.changes))

    unchanged = np.ones(len(pixels), bool) if ours["found"] is None else ours["found"] == 0
    if model.finds_angles and not any(name.startswith("rot") for name in model.changes):
        unchanged[:] = False  # It averages over turns.
    gaps = _from_original(exported, model, np.asarray(fit.normalise(pixels)), theirs["answers"])
    from_original = _accepted(gaps[unchanged], tolerance, "the original", decides=False)
    return Checked(from_predict, from_original, int(unchanged.sum()), len(pixels))


def _from_original(
    exported: onnx.ModelProto, model: Predictor, inputs: np.ndarray, answers: list[Any]
) -> np.ndarray:
    """Compares every output, at each size of batch that the original runs at."""
    if not (host := original_of(model)):
        if not model.host or (model.has_lenses and not model.changes) or model.resized_to:
            return np.zeros(len(inputs))
        features = jax.jit(model.host.run)(model.host.variables, inputs)
        head = model.task.logits(features["logits"]) if model.classes else None
        return _gaps(answers[0], model.host.embedding(features) if head is None else head)
    image = next(x for x in possible_inputs(exported.graph) if x.channels == inputs.shape[-1])
    x = np.asarray(host.in_graphs_form(jnp.asarray(inputs), None)[1])
    x = x.astype(onnx.helper.tensor_dtype_to_np_dtype(image.dtype))
    sessions, gaps = [session_of(host.file.model), session_of(exported)], np.zeros(len(x))
    for batch in _batches(exported, len(x)):
        for start in range(0, len(x), batch):
            rows = np.arange(start, start + batch) % len(x)
            if pair := _run_both(sessions, {image.name: x[rows]}):
                np.maximum.at(gaps, rows, _gaps_of_outputs(pair, batch))
    if not all(image.sides):
        sides = zip(image.sides, inputs.shape[1:3], strict=True)
        size = Size(*(own or side + _OTHER_SIZE for own, side in sides))
        _run_both(sessions, image.feed(np.zeros((*size, image.channels))))
    return gaps


def _run_both(sessions: Sequence[Session], feed: dict[str, np.ndarray]) -> list[Any] | None:
    """What the original and the drop-in give. None if the original can't take this input."""
    with contextlib.suppress(RunError):
        names = [output.name for output in sessions[0].outputs]
        wanted = sessions[0].run(names, feed)
        try:
            return [wanted, sessions[1].run(names, feed)]
        except RunError as error:
            raise RcjaxError(
                f"the file fails on an input that its original takes: {error}"
            ) from None
    return None


def _gaps_of_outputs(outputs: list[Any], batch: int) -> np.ndarray:
    """Leaves out labels, which a tie can tip, and outputs that don't have a row for a picture."""
    gaps = np.zeros(batch)
    for wanted, found in zip(*(map(_as_tensor, each) for each in outputs), strict=True):
        if isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f" and wanted.size:
            if batch == 1:
                gaps = np.maximum(gaps, _gaps(found[None], wanted[None]))
            elif wanted.shape[:1] == (batch,) and wanted.shape == found.shape:
                gaps = np.maximum(gaps, _gaps(found, wanted))
    return gaps


def _as_tensor(output: Any) -> Any:
    is_zip_map = isinstance(output, list) and all(isinstance(row, dict) for row in output)
    return np.array([[*row.values()] for row in output]) if is_zip_map else output


def _computed(model: Predictor, function: Any, pictures: np.ndarray) -> tuple[Any, float]:
    """`function(variables, pictures)`, and how near to that a file must come."""
    pixels = pictures.astype(np.float32)
    with jax.default_matmul_precision("highest"):  # An accelerator's default is too coarse.
        traced = jax.jit(function).trace(model.variables, pixels)
        run = traced.lower().compile()
    results = jax.device_get(run(model.variables, pixels))
    check_outputs(results, model.variables)
    if (host := onnx_host(model)) and host.tolerance > TOLERANCE:
        # One value that rounds the other way can move an int8 model by all of its rounding noise.
        jitter = np.random.RandomState(0).uniform(-_JITTER, _JITTER, pixels.shape)
        moved = jax.tree.map(_gaps, run(model.variables, pixels + np.float32(jitter)), results)
        return results, max(_COARSE_TOLERANCE, 2 * np.median(jax.tree.leaves(moved), axis=1).max())
    # A file from JAX computes in float32 even what the model does in half precision.
    return results, _COARSE_TOLERANCE if "f16[" in str(traced.jaxpr) else TOLERANCE


def _batches(exported: onnx.ModelProto, count: int) -> list[int]:
    sides = exported.graph.input[0].type.tensor_type.shape.dim
    return [sides[0].dim_value] if sides and sides[0].dim_value > 0 else [1, count]


def _served(session: Session, names: list[str], image: str, x: np.ndarray, batch: int) -> list[Any]:
    rows = [np.arange(start, start + batch) % len(x) for start in range(0, len(x), batch)]
    parts = zip(*(session.run(names, {image: x[each]}) for each in rows), strict=True)
    return [np.concatenate(part)[: len(x)] for part in parts]


def _gaps(found: Any, wanted: Any) -> np.ndarray:
    """The largest difference in each row, as a share of the largest wanted value."""
    found, wanted = np.asarray(found, np.float32), np.asarray(wanted, np.float32)
    if found.shape != wanted.shape:
        return np.full(len(wanted), np.inf)
    gaps = np.abs(found - wanted).reshape(len(wanted), -1).max(axis=1)
    return gaps / max(np.abs(wanted).max(), _FAINTEST)


def _accepted(gaps: np.ndarray, tolerance: float, reference: str, *, decides: bool) -> float:
    """Rounding can tip a decision where it is close, so one of a repair's pictures may differ."""
    worst = np.sort([0, *gaps])[-2 if decides else -1]
    if not worst <= tolerance:
        raise RcjaxError(
            f"in ONNX Runtime its outputs differ from those of {reference} by {worst:.2g} of their "
            "size"
        )
    return float(worst)
