"""Any function from pictures to scores or vectors as a host: a black box, which has no taps."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.errors import RcjaxError
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.fingerprints import behaviour
from rcjax.hosts.host import Architecture, Host
from rcjax.hosts.importers.activations import as_logits
from rcjax.hosts.importers.heads import Said, probe_inputs, read_head
from rcjax.hosts.tasks import Task
from rcjax.models.network import Features


@dataclasses.dataclass(eq=False)
class FunctionHost(Host):
    """Calls the function with one batch at a time.

    It can't be compiled. A callback from compiled code would hang if the function used JAX itself.

    Attributes:
      gives_probabilities: its outputs are those, and not logits.
      identity: its name, and the order of its largest values on some fixed pictures.
    """

    function: Callable[[np.ndarray], Any]
    preprocessing: Preprocessing
    task: Task
    classes: tuple[str, ...]
    gives_probabilities: bool
    architecture: Architecture
    source_digest: str | None = None
    variables: Any = dataclasses.field(default_factory=dict)
    name: str | None = None
    lock: Any = dataclasses.field(default_factory=threading.Lock)
    is_traceable = False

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
        if values.min() < 0 or values.max() > 1 + 1e-3:
            raise RcjaxError(
                "The function gave a number that is not from 0 to 1, so its outputs aren't "
                "probabilities. Wrap it with probabilities=False, or task='values'."
            )
        return {"output": values, "logits": as_logits(values, self.task)}

    def embedding(self, features: Features) -> Array:
        return features["output"]


def function_host(
    function: Callable[[np.ndarray], Any], fit: Preprocessing, said: Said
) -> FunctionHost:
    """Learns the form of the function's output, by calling it on some made-up pictures."""
    run, inputs = functools.partial(_values, function), probe_inputs(fit)
    values = run(inputs.copy())
    name = getattr(function, "__qualname__", type(function).__qualname__)
    identity = f"{name} {values.shape[1]} {np.argsort(-values, stable=True)[:, :3].tolist()}"
    head = read_head(run, inputs, values, said)
    return FunctionHost(function, fit, *head, behaviour(values), identity)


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
