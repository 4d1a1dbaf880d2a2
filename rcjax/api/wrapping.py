"""Makes a predictor of a model that lives in the user's own Python process."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import numpy as np
from flax.errors import ScopeParamShapeError

from rcjax.core.counts import MAX_SIDE, as_count
from rcjax.core.errors import RcjaxError
from rcjax.data.preprocessing import Preprocessing, check_scale
from rcjax.hosts.host import layer_shapes, map_taps
from rcjax.hosts.importers.flax import (
    FlaxHost,
    check_nothing_bypasses,
    is_nnx,
    linen_forward,
    nnx_forward,
    with_head,
)
from rcjax.hosts.importers.function import function_host
from rcjax.hosts.importers.heads import Said
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.hosts.tasks import EMBEDDING
from rcjax.models.finite import check_weights

if TYPE_CHECKING:
    from flax import nnx


def from_flax(
    module: "nn.Module | nnx.Module",
    variables: Any = None,
    *,
    layers: Sequence[str] = (),
    size: int,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 255.0,
    classes: Sequence[str] | None = None,
    task: str | None = None,
    probabilities: bool | None = None,
    **call_arguments: Any,
) -> Predictor:
    """Wraps a trained Flax model, Linen or NNX, to predict with, repair, audit or export.

    Args:
      module: takes images, [batch, size, size, channels], and returns a row for each: logits,
        probabilities, values or an embedding.
      variables: what a Linen module's `apply` takes. An NNX module holds its own.
      layers: the submodules whose outputs rcjax may read and correct, by their paths, such as
        "encoder/block3". A repair needs two or three that give NHWC maps. Everything later must
        depend on the image only through them. The last one, averaged over space, is a
        classifier's embedding. With none, its logits are.
      size: the side of the model's input. Pictures are scaled to it and cropped centrally.
      mean, std: per channel, on the scale of 0 to 255. A list of one value means a grey
        model, and a plain number serves every channel.
      classes: a name for each output, or two for a classifier's single logit. An empty list says
        that the model returns an embedding.
      task: "classes", "labels" (several for a picture), "values" or "embedding". By default, a
        model that ends in sigmoids gives labels, and any other gives classes.
      probabilities: whether the model ends in a softmax or in sigmoids. By default, that is found
        by running it on made-up pictures, some of them far beyond the range of real ones.
      **call_arguments: passed on to the module, such as `train=False`.

    Returns:
      A `Predictor` that runs the module.
    """
    size = as_count(size, "The size in pixels", high=MAX_SIDE)
    if isinstance(layers, str):
        raise RcjaxError('Give the layers as a list of names, such as ["block2", "block3"].')
    if is_nnx(module) and variables is None:
        forward, variables = nnx_forward(module, call_arguments)
    elif hasattr(module, "apply") and variables is not None and not is_nnx(module):
        forward = linen_forward(module, call_arguments)
    else:
        raise RcjaxError(
            "Give a Linen module with its variables, or an NNX module by itself. For any other "
            "model, use rcjax.from_function."
        )
    check_weights(variables)
    said = Said.of(task, classes, probabilities)
    last = "embedding" if said.task is EMBEDDING else "logits"
    # NNX has no error of its own for weights of the wrong shape.
    misfits = (TypeError, ValueError) if is_nnx(module) else ScopeParamShapeError
    errors = []
    for scale in _scales(mean, std):
        host = FlaxHost(forward, variables, Preprocessing(size, size, *scale), tuple(layers), last)
        try:
            *order, _ = layer_shapes(host)
            break
        except RcjaxError:
            raise
        except misfits as error:
            errors.append(error)
    else:
        raise RcjaxError(
            f"The model's weights don't fit pictures of {size} px. Check the size, and that mean "
            "and std have a value for each of its channels."
        ) from errors[0]
    host = dataclasses.replace(host, layers=order, taps=map_taps(host))
    if order:
        check_nothing_bypasses(host)
    return predictor_of(with_head(host, said))


def from_function(
    function: Callable[[np.ndarray], Any],
    *,
    size: int,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 255.0,
    classes: Sequence[str] | None = None,
    resize: int | None = None,
    task: str | None = None,
    probabilities: bool | None = None,
) -> Predictor:
    """Wraps any function from pictures to scores or vectors, to predict with, search or audit.

    It is a black box: its output is also its embedding. It can be repaired in the pixels, and
    can't be exported.

    Args:
      function: takes a float32 NumPy array, [batch, size, size, channels], of (pixel - mean) / std.
        By default that runs from 0 to 1. It returns a row for each picture, as the module of
        `from_flax` does. It is never called from two threads at once.
      size, mean, std, classes, task, probabilities: as for `from_flax`.
      resize: what a picture's short side is scaled to, before the central `size` is kept.

    Returns:
      A `Predictor` that calls the function.
    """
    if not callable(function):
        raise RcjaxError(
            f"Give a function of a batch of pictures, not a {type(function).__name__}."
        )
    size = as_count(size, "The size in pixels", high=MAX_SIDE)
    resize = as_count(resize or size, "The resize in pixels", low=size, high=MAX_SIDE)
    fit = Preprocessing(size, size, *_scales(mean, std)[0], short_side=resize, round_margin=True)
    return predictor_of(function_host(function, fit, Said.of(task, classes, probabilities)))


def _scales(mean: Any, std: Any) -> list[tuple[tuple[float, ...], tuple[float, ...]]]:
    """The mean and std for each number of channels that they allow, colour first."""
    wanted = "mean and std need one number each, or three each."
    try:
        mean, std = np.array(mean, float), np.array(std, float)
    except (TypeError, ValueError) as error:
        raise RcjaxError(wanted) from error
    counts = [c for c in (3, 1) if all(x.ndim == 0 or x.size == c for x in (mean, std))]
    if not counts:
        raise RcjaxError(wanted)
    check_scale(mean.flatten().tolist(), std.flatten().tolist())
    if 0 < mean.max() < 1 and std.max() in (1, 255):  # The std was left as it is, on either scale.
        raise RcjaxError("mean is on the scale of 0 to 255, as std is. Multiply it by 255.")
    return [
        (tuple(np.resize(mean, count).tolist()), tuple(np.resize(std, count).tolist()))
        for count in counts
    ]
