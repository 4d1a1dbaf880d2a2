"""Turns a way to train from scratch into one that starts from a host's weights."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

from rcjax.data.loader import Batch
from rcjax.hosts.host import Host, Output
from rcjax.papers.rccnn.finetuning.adapting import Adapted
from rcjax.training.step import Loss, Method, Variables
from rcjax.training.variables import overlaid, restricted

HOST = "host"  # The key of the host's variables, among the frozen ones.


def fine_tuning(method: Method, adapted: Adapted) -> Method:
    """Its variables are `adapted.trained`. It finds the others in the frozen `HOST`."""

    def init(key: Array) -> Variables:
        return restricted(method.init(key), adapted.trained)

    def loss(variables: Variables, frozen: Variables, batch: Batch, key: Array) -> Loss:
        result = method.loss(overlaid(frozen[HOST], variables), frozen, batch, key)
        return result._replace(updates=restricted(result.updates, adapted.trained))

    def predict(variables: Variables, pixels: Array) -> Output:
        own = restricted(variables, adapted.trained)
        return method.predict(overlaid(variables[HOST], own), pixels)

    return Method(init, loss, predict)


def starting_values(adapted: Adapted) -> Variables:
    """A new head starts at zero, as a random one's first gradients would spoil the features."""
    head = flatten_dict(adapted.trained["params"].get("logits", {}))
    zeros = {("params", "logits", *path): np.zeros(x.shape, x.dtype) for path, x in head.items()}
    return overlaid(unflatten_dict(zeros), restricted(adapted.kept, adapted.trained))


def relative_steps(adapted: Adapted, rate: float) -> optax.GradientTransformation:
    """Scales each of the host's arrays' steps by `rate` times its root mean square.

    Weights differ in size a thousandfold between networks, and between the layers of one whose
    BatchNorm was folded away. One rate then suits them all. New layers' steps are left alone.
    """
    kept = flatten_dict(adapted.kept["params"])
    is_kept = {path: path in kept for path in flatten_dict(adapted.trained["params"])}
    scale = optax.chain(optax.scale_by_param_block_rms(), optax.scale(rate))
    return optax.masked(scale, unflatten_dict(is_kept))


def mean_squares(host: Host, batch: Batch, layers: Iterable[str]) -> dict[str, float]:
    """Of each of the host's layers on some photos, at the host's own size."""
    wanted = [name for name in layers if name != "logits"]

    @jax.jit
    def measure(variables: Any, images: Array) -> dict[str, Array]:
        fit = host.preprocessing
        features = host.run(variables, fit.normalise(fit.centre_crop(images)))
        return {name: (features[name].astype(np.float32) ** 2).mean() for name in wanted}

    found = measure(host.variables, batch.image) if wanted else {}
    # Rounded, so that a run which resumes on other hardware has the same loss.
    return {name: float(f"{value:.2g}") or 1.0 for name, value in found.items()}
