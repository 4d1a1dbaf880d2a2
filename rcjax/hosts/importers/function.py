"""Any function from pictures to scores or vectors as a host: a black box, which has no taps."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.errors import RcjaxError
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.probes import probe_pictures
from rcjax.hosts.classes import are_probabilities, name_logits
from rcjax.models.network import Features

_PROBES, _TINY = 3, 1e-30


@dataclasses.dataclass(eq=False)
class FunctionHost:
    """Calls the function with one batch at a time.

    It can't be compiled. A callback from compiled code would hang if the function used JAX itself.

    Attributes:
      width: the number of values that it gives for a picture.
      gives_probabilities: they are those, and not logits.
      identity: its name, and the order of its largest values on some fixed pictures.
    """

    function: Callable[[np.ndarray], Any]
    preprocessing: Preprocessing
    width: int
    gives_probabilities: bool
    identity: str
    classes: tuple[str, ...] = ()
    variables: Any = dataclasses.field(default_factory=dict)
    name: str | None = None
    lock: Any = dataclasses.field(default_factory=threading.Lock)
    taps = ()
    opaque = True

    def run(
        self, variables: Any, x: Array, *, after: str | None = None, until: str | None = None
    ) -> Features:
        if x.shape[1] != self.preprocessing.crop:
            raise RcjaxError(f"This model takes only {self.preprocessing.crop} px input.")

        if isinstance(x, jax.core.Tracer):
            raise RcjaxError("The model is a black box, so JAX can't look inside it.")
        with self.lock:
            values = jnp.asarray(_values(self.function, np.array(x)))
        if not self.classes:
            return {"output": values}
        if not self.gives_probabilities:
            return {"output": values, "logits": values}
        logit, other = (jnp.log(jnp.maximum(x, _TINY)) for x in (values, 1 - values))
        return {"output": values, "logits": logit - other if self.width == 1 else logit}

    def embedding(self, features: Features) -> Array:
        return features["output"]


def function_host(
    function: Callable[[np.ndarray], Any],
    fit: Preprocessing,
    classes: Sequence[str] | None,
    probabilities: bool | None,
) -> FunctionHost:
    """Learns the form of the function's output, by calling it once."""
    pictures = probe_pictures(_PROBES, fit.crop, fit.channels)
    values = _values(function, np.array(fit.normalise(pictures)))
    width = values.shape[1]
    names = name_logits(width, classes) if classes is None or len(classes) else ()
    if probabilities is None:
        if names and width == 1 and values.min() >= 0 and values.max() <= 1:
            raise RcjaxError(
                "The function's one value could be a probability or a logit. Say which, with "
                "probabilities=True or False."
            )
        probabilities = are_probabilities(values)
    name = getattr(function, "__qualname__", type(function).__qualname__)
    identity = f"{name} {width} {np.argsort(-values, stable=True)[:, :3].tolist()}"
    return FunctionHost(function, fit, width, probabilities, identity, names)


def _values(function: Callable[[np.ndarray], Any], images: np.ndarray) -> np.ndarray:
    result = function(images)
    result = result.detach().cpu() if hasattr(result, "detach") else result  # PyTorch's tensors.
    try:
        values = np.asarray(result, np.float32)
    except (TypeError, ValueError):
        values = np.zeros((), np.float32)
    if values.shape[:1] != images.shape[:1] or values.ndim > 2 or not values.size:
        found = f"an array of {values.shape}" if values.ndim else f"a {type(result).__name__}"
        raise RcjaxError(
            f"The function must return a row of numbers for each picture. For {len(images)} "
            f"pictures it gave {found}."
        )
    return values.reshape(len(images), -1)
