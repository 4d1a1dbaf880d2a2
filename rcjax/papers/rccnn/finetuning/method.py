"""Turns a way to train from scratch into one that starts from a host's weights."""

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

from rcjax.data.loader import Batch
from rcjax.hosts.host import Output
from rcjax.papers.rccnn.finetuning.adapting import AdaptedHost
from rcjax.training.step import Loss, Method, Variables
from rcjax.training.variables import overlaid, restricted

HOST = "host"  # The key of the host's variables, among the frozen ones.


def fine_tuning(method: Method, adapted: AdaptedHost) -> Method:
    """Trains only `adapted.trained`, and reads the other variables from the frozen `HOST`."""

    def init(key: Array) -> Variables:
        return restricted(method.init(key), adapted.trained)

    def loss(variables: Variables, frozen: Variables, batch: Batch, key: Array) -> Loss:
        result = method.loss(overlaid(frozen[HOST], variables), frozen, batch, key)
        return result._replace(updates=restricted(result.updates, adapted.trained))

    def predict(variables: Variables, pixels: Array) -> Output:
        own = restricted(variables, adapted.trained)
        return method.predict(overlaid(variables[HOST], own), pixels)

    return Method(init, loss, predict)


def starting_values(adapted: AdaptedHost) -> Variables:
    """The host's values, and zeros for a new head, whose random gradients would harm them."""
    head = flatten_dict(adapted.trained["params"].get("logits", {}))
    zeros = {("params", "logits", *path): np.zeros(x.shape, x.dtype) for path, x in head.items()}
    return overlaid(unflatten_dict(zeros), restricted(adapted.kept, adapted.trained))
