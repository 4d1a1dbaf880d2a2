"""Makes a predictor of a model that lives in the user's own Python process."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import numpy as np
from flax.errors import ScopeParamShapeError

from rcjax.core.errors import RcjaxError, explained
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import map_taps
from rcjax.hosts.importers import flax as flax_hosts
from rcjax.hosts.importers.function import FunctionHost
from rcjax.hosts.importers.options import given_settings
from rcjax.hosts.importers.settings import Settings, SettingSources
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.models.finite import check_weights

if TYPE_CHECKING:
    from flax import nnx


def from_flax(
    module: "nn.Module | nnx.Module",
    variables: Any = None,
    *,
    layers: Sequence[str] = (),
    size: int | tuple[int, int],
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    task: str | None = None,
    probabilities: bool | None = None,
    **call_arguments: Any,
) -> Predictor:
    """Wraps a trained Flax model, Linen or NNX, to predict with, repair, audit or export.

    Args:
      module: takes images, [batch, height, width, channels], and returns a row for each:
        logits, probabilities, values or an embedding.
      variables: what a Linen module's `apply` takes. An NNX module holds its own.
      layers: the submodules whose outputs rcjax may read and correct, by their paths, such as
        "encoder/block3". A repair needs two or three that give NHWC maps. Everything later must
        depend on the image only through them. The last one, averaged over space, is a
        classifier's embedding. With none, its logits are.
      size: the model's input: a square's side, or (height, width). Pictures are scaled to cover it,
        and cropped centrally.
      mean, std: per channel, on the scale of 0 to 1, as in torchvision. Without them, the model
        gets pixels from 0 to 1. A plain number serves every channel, and a list of one means grey.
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
    if isinstance(layers, str):
        raise RcjaxError('Give the layers as a list of names, such as ["block2", "block3"].')
    if (is_nnx := flax_hosts.is_nnx(module)) and variables is None:
        forward, variables = flax_hosts.nnx_forward(module, call_arguments)
    elif hasattr(module, "apply") and variables is not None and not is_nnx:
        forward = flax_hosts.linen_forward(module, call_arguments)
    else:
        raise RcjaxError(
            "Give a Linen module with its variables, or an NNX module by itself. For any other "
            "model, use rcjax.from_function."
        )
    check_weights(variables)
    head = _head_settings(task, classes)
    last = "embedding" if head.get("task") == "embedding" else "logits"
    # NNX has no error of its own for weights of the wrong shape.
    misfits = (TypeError, ValueError) if is_nnx else ScopeParamShapeError
    errors = []
    for steps in _preprocessings(size=size, mean=mean, std=std, round_margin=False):
        host = flax_hosts.FlaxHost(forward, variables, steps, tuple(layers), last)
        try:
            *order, _ = host.layer_shapes
            break
        except RcjaxError:
            raise
        except misfits as error:
            errors.append(error)
    else:
        raise RcjaxError(
            f"The model's weights don't fit pictures of {steps.input_size} px. Check the size, and "
            "that mean and std have a value for each of its channels."
        ) from errors[0]
    host = dataclasses.replace(host, layers=order, taps=map_taps(host))
    if order:
        flax_hosts.check_nothing_bypasses(host)
    return predictor_of(flax_hosts.with_head(host, head, probabilities))


def from_function(
    function: Callable[[np.ndarray], Any],
    *,
    size: int | tuple[int, int],
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    resize: int | None = None,
    task: str | None = None,
    probabilities: bool | None = None,
) -> Predictor:
    """Wraps any function from pictures to scores or vectors, to predict with, search or audit.

    It is a black box: its output is also its embedding. It can be repaired in the pixels, and
    can't be exported.

    Args:
      function: takes a float32 NumPy array, [batch, height, width, channels], of
        (pixel / 255 - mean) / std. It returns a row for each picture, as the module of `from_flax`
        does. It is never called from two threads at once.
      size, mean, std, classes, task, probabilities: as for `from_flax`.
      resize: what a picture's short side is scaled to, before the central `size` is kept.

    Returns:
      A `Predictor` that calls the function.
    """
    if not callable(function):
        raise RcjaxError(
            f"Give a function of a batch of pictures, not a {type(function).__name__}."
        )
    steps, *_ = _preprocessings(size=size, resize=resize, mean=mean, std=std)
    return predictor_of(FunctionHost(function, steps, _head_settings(task, classes), probabilities))


def _head_settings(task: str | None, classes: Sequence[str] | None) -> Settings:
    if isinstance(classes, str):
        raise RcjaxError('Give the classes as a list of names, such as ["cat", "dog"].')
    if classes is not None and not len(classes):
        return given_settings(task=task or "embedding")
    return given_settings(task=task, classes=None if classes is None else list(classes))


def _preprocessings(**arguments: Any) -> list[Preprocessing]:
    """Returns the preprocessing for each number of channels that fits, colour first."""
    given = given_settings(**arguments)
    # Release 0.2 took only a mean over 1 or a std from 1 up, so this refuses all of its programs.
    if max(given.get("std", [0])) >= 1 or max(given.get("mean", [0])) > 1:
        raise RcjaxError(
            "mean and std are now on the scale of 0 to 1, and must be under 1. For pixels from 0 "
            "to 255 give std=1/255, and for pixels from 0 to 1 leave std out."
        )
    lengths = [np.size(arguments[name]) for name in ("mean", "std") if np.ndim(arguments[name])]
    sources = SettingSources(given, stated=Settings(mean=[0], std=[1]), usual=Settings())
    with explained("Can't wrap the model"):
        counts = [max(lengths)] if lengths else [3, 1]
        return [sources.resolve(channels).preprocessing for channels in counts]
