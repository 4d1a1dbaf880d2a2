"""Exports a model that is given by name."""

import logging
from pathlib import Path

import onnx

from rcjax.api.models import load
from rcjax.core import outputs
from rcjax.core.errors import RcjaxError, explained
from rcjax.core.paths import PathLike, as_path
from rcjax.data.files import has_image_suffix
from rcjax.exporting.checking import check_drop_in, check_export
from rcjax.exporting.drop_in import original_of, to_drop_in
from rcjax.exporting.model import onnx_host, to_onnx
from rcjax.hosts.importers.conventions import numbers
from rcjax.hosts.predictor import Model, Predictor
from rcjax.hosts.source_files import source_files

logger = logging.getLogger(__name__)


def _kind(model: Model, drop_in: bool) -> str:
    """Identifies an export. Another one may be in use, so it is backed up before it goes."""
    job = "drop-in" if drop_in else "export"
    if isinstance(model, Predictor):
        return f"{job} {model.fingerprint} {model.has_lenses} {model.changes}"
    return f"{job} {as_path(model).resolve()}"


def export(
    model: Model,
    out: PathLike,
    *,
    drop_in: bool = False,
    static: bool = False,
    host: Model | None = None,
) -> None:
    """Writes a model as an ONNX file, if ONNX Runtime gives the same answers with it.

    By default the graph takes `image`, uint8 [batch, height, width, channels], and normalises it.
    It gives `embedding`, [batch, dimensions], and what `predict` gives: `probabilities` for
    classes, `scores` for labels, `values` or `raw`. A repair also gives `change` and, against
    turns, `angle`, each [batch]. The metadata has the names, and says how to resize a picture.

    Args:
      model: what `load` takes, or a predictor.
      out: the file to write.
      drop_in: writes the ONNX file that was imported, with the repair spliced in, and with its own
        inputs, outputs and metadata. Any other model takes normalised floats and gives logits.
      static: leaves the loop out of a drop-in repair against turns, which then tries every turn
        on every picture. Other drop-in files never have one.
      host: as for `load`.

    Raises:
      RcjaxError: the model is a black box, is over 2 GB, or its export doesn't match.
    """
    file = as_path(out)
    if has_image_suffix(file.name):
        raise RcjaxError(f"--out names the ONNX file to write, and {file} is an image's.")
    if static and not drop_in:
        raise RcjaxError("Only a drop-in file can be static. Give --drop-in too.")
    predictor = model if isinstance(model, Predictor) else load(model, host=host)
    outputs.check_output(file, {"the model": source_files(predictor)})
    _check_is_not_original(file, predictor)
    with explained("Can't export this model"):
        exported, checks = _drop_in(predictor, static) if drop_in else _plain(predictor)
    with outputs.writing(file, _kind(model, drop_in)) as stream:
        stream.write(exported.SerializeToString())
    *others, last = (f"`{x.name}`" for x in exported.graph.output)
    gives = " and ".join(filter(None, [", ".join(others), last]))
    takes = _described(exported.graph.input[0])
    logger.info("Wrote %s. It takes %s, and gives %s.\n%s", file, takes, gives, checks)


def _check_is_not_original(file: Path, model: Predictor) -> None:
    """An import knows its source's bytes, wherever the file or the command is by now."""
    original = onnx_host(model)
    if original and file.is_file() and file.read_bytes() in original.file.contents.values():
        raise RcjaxError(f"Writing {file} would overwrite the original model. Give another name.")


def _plain(model: Predictor) -> tuple[onnx.ModelProto, str]:
    exported = to_onnx(model)
    return (
        exported,
        f"In ONNX Runtime it is within {check_export(exported, model):.1e} of `predict`.",
    )


def _drop_in(model: Predictor, static: bool) -> tuple[onnx.ModelProto, str]:
    exported, original = to_drop_in(model, static=static), original_of(model)
    found = check_drop_in(exported, model)
    lines = [
        f"On {found.pictures} made-up pictures it is within {found.from_predict:.1e} of `predict`."
    ]
    if found.unchanged:
        lines.append(
            f"On the {found.unchanged} that it leaves alone, it is within "
            f"{found.from_original:.1e} of the original."
        )
    if not model.has_lenses:
        lines.append("It holds no repair.")
    if not original:
        fit = model.preprocessing
        mean, std = (numbers(round(x / 255, 9) for x in each) for each in (fit.mean, fit.std))
        lines.append(f"Scale its pixels from 0 to 1, subtract {mean}, and divide by {std}.")
    if original and exported.graph.input[0] not in original.file.model.graph.input:
        logger.warning(
            "A repair against turns takes only pictures of %s px, unlike its original.",
            model.preprocessing.input_size,
        )
    return exported, "\n".join(lines)


def _described(value: onnx.ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    sides = (x.dim_value if x.dim_value > 0 else x.dim_param or "?" for x in tensor.shape.dim)
    kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return f"`{value.name}`, {kind} [{', '.join(map(str, sides))}]"
