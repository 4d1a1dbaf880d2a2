"""Exports a model that is given by name."""

import logging

from rcjax.api.models import load
from rcjax.core import outputs
from rcjax.core.errors import RcjaxError, explained
from rcjax.core.paths import PathLike, as_path
from rcjax.data.files import has_image_suffix
from rcjax.exporting.model import checked_difference, to_onnx
from rcjax.hosts.predictor import Model, Predictor
from rcjax.hosts.source_files import source_files

logger = logging.getLogger(__name__)


def _kind(model: Model) -> str:
    """Identifies an export. Another model's may be in use, so it is backed up before it goes."""
    if isinstance(model, Predictor):
        return f"export {model.fingerprint} {model.has_lenses} {model.changes}"
    return f"export {as_path(model).resolve()}"


def export(model: Model, out: PathLike, *, host: Model | None = None) -> None:
    """Writes a model as an ONNX file, if ONNX Runtime gives the same answers with it.

    The graph takes `image`, uint8 [batch, height, width, channels], and normalises it. It gives
    `embedding`, [batch, dimensions], and what `predict` gives: `probabilities` for classes,
    `scores` for labels, or `values`. A repair also gives `change` and, against turns, `angle`, each
    [batch]. The metadata has the names, and says how to resize a picture.

    Args:
      model: what `load` takes, or a predictor.
      out: the file to write.
      host: as for `load`.

    Raises:
      RcjaxError: the model is a black box, is over 2 GB, or its export doesn't match.
    """
    file = as_path(out)
    if has_image_suffix(file.name):
        raise RcjaxError(f"--out names the ONNX file to write, and {file} is an image's.")
    predictor = model if isinstance(model, Predictor) else load(model, host=host)
    outputs.check_output(file, {"the model": source_files(predictor)})
    with explained("Can't export this model"):
        exported = to_onnx(predictor)
        difference = checked_difference(exported, predictor)
    with outputs.writing(file, _kind(model)) as stream:
        stream.write(exported.SerializeToString())
    shape = *predictor.preprocessing.fitted_size, predictor.preprocessing.channels
    *others, last = (f"`{x.name}`" for x in exported.graph.output)
    logger.info(
        "Wrote %s. It takes `image`, uint8 [batch, %d, %d, %d], and gives %s.\nIn ONNX Runtime it "
        "is within %.1e of `predict`.",
        *(file, *shape, " and ".join(filter(None, [", ".join(others), last]))),
        difference,
    )
