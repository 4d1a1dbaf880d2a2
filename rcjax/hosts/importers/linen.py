"""Any Flax Linen classifier as a host, without a change to its code."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import ScopeParamShapeError
from jaxtyping import Array

from rcjax.core.counts import MAX_SIDE, as_count
from rcjax.core.errors import RcjaxError, suggestion
from rcjax.data.preprocessing import Preprocessing, check_scale
from rcjax.hosts.classes import default_names
from rcjax.hosts.host import Tap, layer_shapes, map_taps, pooled
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.models.finite import check_weights
from rcjax.models.network import Features


@dataclasses.dataclass(eq=False)
class _LinenHost:
    """Runs a model from one submodule to another, by replacing the first one's output.

    The whole model is traced on blank images, and the compiler drops the part that is not needed.
    """

    forward: Callable[[Any, Array], Any]
    variables: Any
    preprocessing: Preprocessing
    layers: Sequence[str]
    classes: tuple[str, ...] = ()
    taps: tuple[Tap, ...] = ()
    name: str | None = None

    def run(
        self, variables: Any, x: Array, *, after: str | None = None, until: str | None = None
    ) -> Features:
        outputs: Features = {}

        def intercept(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
            output, name = call(*args, **kwargs), "/".join(context.module.path)
            if context.method_name == "__call__" and name:
                outputs[name] = output = x if name == after else output
            return output

        images = self.preprocessing.blank_input().repeat(len(x), axis=0) if after else x
        with nn.intercept_methods(intercept):
            logits = self.forward(variables, images)
        for name in self.layers:
            if name not in outputs:
                raise RcjaxError(
                    f"The model has no submodule {name!r}.{suggestion(name, outputs)} It has: "
                    f"{', '.join(outputs)}."
                )
        if not isinstance(logits, jax.Array) or logits.ndim != 2:
            raise RcjaxError("The model must return only its logits, as [batch, classes].")
        order = [*(name for name in outputs if name in self.layers and name != "logits"), "logits"]
        span = order[order.index(after) + 1 if after else 0 : order.index(until or "logits") + 1]
        outputs["logits"] = logits.astype(jnp.float32)
        return {name: outputs[name] for name in span}

    def embedding(self, features: Features) -> Array:
        return pooled(features[self.layers[-1]])


def from_flax(
    module: nn.Module,
    variables: Any,
    *,
    layers: Sequence[str],
    size: int,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 255.0,
    classes: Sequence[str] | None = None,
    **call_arguments: Any,
) -> Predictor:
    """Wraps a trained Linen classifier, to predict with, repair or audit.

    Args:
      module: takes a batch of NHWC images, and returns logits.
      variables: what its `apply` takes.
      layers: the submodules whose outputs rcjax may read and correct, by their paths, such as
        "encoder/block3". A repair needs two or three that give NHWC maps. Everything later must
        depend on the image only through them. The last one, averaged over space, is the embedding.
      size: the side of the model's input. Pictures are scaled to it and cropped centrally.
      mean, std: per channel, on the scale of 0 to 255. A list of one value means a grey
        model, and a plain number serves every channel.
      classes: a name for each logit.
      **call_arguments: passed on to the module, such as `train=False`.
    """
    size = as_count(size, "The size in pixels", high=MAX_SIDE)
    if isinstance(layers, str) or not len(layers):
        raise RcjaxError('Give the layers as a list of names, such as ["block2", "block3"].')
    check_weights(variables)
    forward = functools.partial(module.apply, **call_arguments)
    for scale in _scales(mean, std):
        host = _LinenHost(forward, variables, Preprocessing(size, size, *scale), tuple(layers))
        try:
            *order, _ = shapes = layer_shapes(host)
            break
        except ScopeParamShapeError as error:
            misfit = error
    else:
        raise RcjaxError(
            f"The model's weights don't fit pictures of {size} px. Check the size, and that mean "
            "and std have a value for each of its channels."
        ) from misfit
    (count,) = shapes["logits"]
    names = default_names(count) if classes is None else tuple(map(str, classes))
    if len(names) != count:
        raise RcjaxError(f"The model has {count} logits, but {len(names)} classes are named.")
    host = dataclasses.replace(host, layers=order, classes=names, taps=map_taps(host))
    _check_nothing_bypasses(host)
    return predictor_of(host)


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


def _check_nothing_bypasses(host: _LinenHost) -> None:
    """A skip connection round a layer would see the blank image, and go wrong silently."""

    @jax.jit
    def run(variables: Any, x: Array) -> tuple[Array, Features]:
        features = host.run(variables, x)
        resumed = {n: host.run(variables, features[n], after=n)["logits"] for n in host.layers}
        return features["logits"], resumed

    shape = host.preprocessing.blank_input().shape
    image = np.random.default_rng(0).standard_normal(shape, np.float32)
    logits, resumed = jax.device_get(run(host.variables, image))
    for name, other in resumed.items():
        if np.abs(other - logits).max() > 0.01 * np.ptp(logits) + 1e-6:
            raise RcjaxError(
                f"The model's output doesn't depend on {name} alone: a connection goes round it. "
                "Name the block that holds that connection instead."
            )
