"""Any function from pictures to scores or vectors as a host: a black box, which has no taps."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.errors import RcjaxError
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.fingerprints import output_signature
from rcjax.hosts.host import Host, check_input_size
from rcjax.hosts.importers.checking import probe_inputs
from rcjax.hosts.importers.heads import read_head
from rcjax.hosts.importers.settings import Settings
from rcjax.models.network import Features


class FunctionHost(Host):
    """Calls the function with one batch at a time, having learned its head from a first call.

    It can't be compiled. A callback from compiled code would hang if the function used JAX itself.
    """

    is_traceable = False

    def __init__(
        self,
        function: Callable[[np.ndarray], Any],
        preprocessing: Preprocessing,
        given: Settings,
        probabilities: bool | None,
    ) -> None:
        self.preprocessing, self.variables = preprocessing, {}
        self._function, self._lock = function, threading.Lock()
        values = self._call(inputs := probe_inputs(preprocessing))
        head = read_head(self._call, inputs, values, given, probabilities)
        self.task, self.classes, self._gives_probabilities = head
        self.architecture = output_signature(values)
        name = getattr(function, "__qualname__", type(function).__qualname__)
        largest = np.argsort(-values, stable=True)[:, :3].tolist()
        self.source_digest = f"{name} {values.shape[1]} {largest}"

    def run(
        self, variables: Any, x: Array, *, after: str | None = None, until: str | None = None
    ) -> Features:
        check_input_size(self, x)
        if isinstance(x, jax.core.Tracer):
            raise RcjaxError("The model is a black box, so JAX can't look inside it.")
        values = jnp.asarray(self._call(x))
        if not self.classes:
            return {"output": values}
        if not self._gives_probabilities:
            return {"output": values, "logits": values}
        if values.min() < 0 or values.max() > 1 + 1e-3:
            raise RcjaxError(
                "The function gave a number that is not from 0 to 1, so its outputs aren't "
                "probabilities. Wrap it with probabilities=False, or task='values'."
            )
        return {"output": values, "logits": self.task.inverse_scores(values)}

    def embedding(self, features: Features) -> Array:
        return features["output"]

    def _call(self, images: Array | np.ndarray) -> np.ndarray:
        with self._lock:
            result = self._function(np.array(images))
        result = result.detach().cpu() if hasattr(result, "detach") else result  # From PyTorch.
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
