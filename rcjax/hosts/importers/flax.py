"""Any Flax model, Linen or NNX, as a host, without a change to its code."""

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.errors import RcjaxError, suggestion
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.fingerprints import output_signature
from rcjax.hosts.host import Architecture, Host, Tap, pooled
from rcjax.hosts.importers.checking import probe_inputs
from rcjax.hosts.importers.heads import read_head
from rcjax.hosts.importers.settings import Settings
from rcjax.hosts.tasks import CLASSES, Task
from rcjax.models.network import Features

# From a submodule's path and output, to the output to go on with.
Visit = Callable[[str, Any], Any]
Forward = Callable[[Any, Array, Visit], Any]  # Takes the variables and the images too.


@dataclasses.dataclass(eq=False)
class FlaxHost(Host):
    """Runs a model from one submodule to another, by replacing the first one's output.

    The whole model is traced on blank images, and the compiler drops the part that is not needed.
    Its own output is called `last`: "logits", or "embedding" if it has no head. If it
    `gives_probabilities`, the logits are worked out from those.
    """

    forward: Forward
    variables: Any
    preprocessing: Preprocessing
    layers: Sequence[str]
    last: str
    task: Task = CLASSES
    classes: tuple[str, ...] = ()
    gives_probabilities: bool = False
    architecture: Architecture = ""
    taps: tuple[Tap, ...] = ()

    def run(
        self, variables: Any, x: Array, *, after: str | None = None, until: str | None = None
    ) -> Features:
        outputs: Features = {}

        def visit(name: str, output: Any) -> Any:
            outputs[name] = x if name == after else output
            return outputs[name]

        images = self.preprocessing.blank_input().repeat(len(x), axis=0) if after else x
        result = self.forward(variables, images, visit)
        for name in self.layers:
            if name not in outputs:
                raise RcjaxError(
                    f"The model has no submodule {name!r}.{suggestion(name, outputs)} It has: "
                    f"{', '.join(outputs)}."
                )
        if not isinstance(result, jax.Array) or result.ndim not in (1, 2):
            raise RcjaxError(
                "The model must return only its logits or its embedding, as [batch, values]."
            )
        order = [name for name in outputs if name in self.layers and name != self.last]
        order.append(self.last)
        span = order[order.index(after) + 1 if after else 0 : order.index(until or self.last) + 1]
        result = result.astype(jnp.float32).reshape(len(result), -1)
        outputs[self.last] = (
            self.task.inverse_scores(result) if self.gives_probabilities else result
        )
        return {name: outputs[name] for name in span}

    def embedding(self, features: Features) -> Array:
        has_features = self.layers and self.last == "logits"
        return pooled(features[self.layers[-1] if has_features else self.last])


def linen_forward(module: Any, arguments: Mapping[str, Any]) -> Forward:
    def forward(variables: Any, images: Array, visit: Visit) -> Any:
        def intercept(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
            output, name = call(*args, **kwargs), "/".join(context.module.path)
            return visit(name, output) if context.method_name == "__call__" and name else output

        with nn.intercept_methods(intercept):
            return module.apply(variables, images, **arguments)

    return forward


def is_nnx(module: Any) -> bool:
    """Never imports NNX, since some of its releases fail to import on the newest JAX."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(module, nnx.Module)


def nnx_forward(module: Any, arguments: Mapping[str, Any]) -> tuple[Forward, Any]:
    """Splits an NNX module into a pure function, in evaluation mode, and its variables."""
    from flax import nnx

    module = nnx.clone(module)
    module.eval()
    definition, *states = nnx.split(module, nnx.RngState, ...)
    random, state = states
    leaves, tree = jax.tree.flatten_with_path(state)
    names = [jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in leaves]

    def forward(variables: Any, images: Array, visit: Visit) -> Any:
        state = jax.tree.unflatten(tree, [variables[name] for name in names])
        model = nnx.merge(definition, jax.tree.map(lambda x: x, random), state)
        for path, part in list(nnx.iter_graph(model)):
            if path and isinstance(part, nnx.Module) and callable(part):
                _watch(part, "/".join(map(str, path)), visit)
        return model(images, **arguments)

    return forward, {name: leaf for name, (_, leaf) in zip(names, leaves, strict=True)}


def _watch(module: Any, name: str, visit: Visit) -> None:
    """Passes a module's output through `visit`. Python looks `__call__` up on the class."""
    kind = type(module)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return visit(name, kind.__call__(self, *args, **kwargs))

    object.__setattr__(module, "__class__", type(kind.__name__, (kind,), {"__call__": call}))


def with_head(host: FlaxHost, given: Settings, probabilities: bool | None) -> FlaxHost:
    """Fills in the host's task, classes and architecture, by running it on made-up pictures."""

    @jax.jit
    def ends(variables: Any, x: Array) -> tuple[Array, Array]:
        with jax.default_matmul_precision("highest"):  # So that each device gives the same.
            features = host.run(variables, x)
        return features[host.last], host.embedding(features)

    inputs = probe_inputs(host.preprocessing)
    outputs, embeddings = jax.device_get(ends(host.variables, inputs))

    def run(x: np.ndarray) -> np.ndarray:
        return np.asarray(ends(host.variables, x)[0])

    head = read_head(run, inputs, outputs, given, probabilities)
    architecture = output_signature(np.concatenate([outputs, embeddings], axis=1))
    return dataclasses.replace(host, **head._asdict(), architecture=architecture)


def check_nothing_bypasses(host: FlaxHost) -> None:
    """Refuses a layer that a skip connection goes round, as that would see the blank image."""

    @jax.jit
    def run(variables: Any, x: Array) -> tuple[Array, Features]:
        features = host.run(variables, x)
        resumed = {n: host.run(variables, features[n], after=n)[host.last] for n in host.layers}
        return features[host.last], resumed

    shape = host.preprocessing.blank_input().shape
    image = np.random.default_rng(0).standard_normal(shape, np.float32)
    whole, resumed = jax.device_get(run(host.variables, image))
    for name, other in resumed.items():
        if np.abs(other - whole).max() > 0.01 * (np.ptp(whole) or np.abs(whole).max()) + 1e-6:
            raise RcjaxError(
                f"The model's output doesn't depend on {name} alone: a connection goes round it. "
                "Name the block that holds that connection instead."
            )
