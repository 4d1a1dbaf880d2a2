"""A trained network, as the rest of rcjax knows it."""

import collections
import functools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.tasks import LABELS, VALUES, Task
from rcjax.models.network import Features, layer_names

# Text that says how a network is wired. Code has `fingerprints.behaviour` of its outputs instead.
Architecture = str | tuple[float, ...]


class Tap(NamedTuple):
    """A feature at which a host can be stopped, and from which alone it can go on.

    Attributes:
      name: its key among the features. If it ends in a ReLU, the host may offer the value before
        that too, as "NAME/before_relu".
      grid: None for an NHWC map. For [batch, tokens, channels], the height and width of the grid
        that the last tokens form, row by row. Any others, such as a class token, come first.
    """

    name: str
    grid: tuple[int, int] | None = None

    def read(self, features: Features) -> Array:
        """The value before its ReLU where that is offered, as it then holds more."""
        return features.get(f"{self.name}/before_relu", features[self.name]).astype(jnp.float32)

    def features(self, before_relu: Array, value: Array) -> Features:
        """What a host would report, had it computed these."""
        return {self.name: value, f"{self.name}/before_relu": before_relu}

    def as_map(self, value: Array) -> Float[Array, "batch height width channels"]:
        if not self.grid:
            return value
        return value[:, -math.prod(self.grid) :].reshape(len(value), *self.grid, -1)

    def with_map(self, value: Array, new: Float[Array, "batch height width channels"]) -> Array:
        """`value`, with another map in place of its own."""
        if not self.grid:
            return new
        others = value[:, : -math.prod(self.grid)]
        return jnp.concatenate([others, new.reshape(len(new), -1, new.shape[-1])], axis=1)


class Host(Hashable, Protocol):
    """Any network. It must be hashable, as compiled functions are cached by it.

    Attributes:
      preprocessing: the steps from a picture to its input.
      task: what its output means.
      classes: the name of each class, label or value. A host without a head has none, and a
        classifier with a single logit has two: a low value means the first.
      variables: nested dicts of its arrays. If they don't tell it from other hosts, or differ from
        one import to the next, it also has an `identity`: some text that does.
      name: what opens it again, if anything does: a hub name, or an absolute path.
    """

    preprocessing: Preprocessing
    task: Task
    classes: tuple[str, ...]
    variables: Any
    name: str | None

    @property
    def architecture(self) -> Architecture:
        """What tells it from another network with the same variables."""

    @property
    def taps(self) -> tuple[Tap, ...]:
        """In the order in which they run. A black box has none."""

    def run(
        self, variables: Any, x: Array, *, after: str | None = None, until: str | None = None
    ) -> Features:
        """The features of the layers that it ran, in order. A head's is called "logits".

        Args:
          variables: the host's own, which are passed so that they aren't compiled in.
          x: normalised NHWC images, or the value of the tap `after`.
          after, until: runs only what follows the first tap, up to and including the second.
        """

    def embedding(self, features: Features) -> Float[Array, "batch dimensions"]:
        """From the features of a whole pass."""


class Findings(NamedTuple):
    """What a repaired or lensed model made of each picture. What it doesn't know is None.

    Attributes:
      change: its place among the model's changes.
      tries: the number of tries after the first.
      turn: the counter-clockwise quarters that were undone.
      logits_by_turn: the logits that undoing each turn would have led to.
      repaired: the last map, after the paper's lens.
      angle: the degrees, counter-clockwise and from 0 to 359, by which it was found to be turned.
    """

    change: Array | None = None
    tries: Array | None = None
    turn: Array | None = None
    logits_by_turn: Array | None = None
    repaired: Array | None = None
    angle: Array | None = None


class Output(NamedTuple):
    """What a model makes of a batch."""

    logits: Float[Array, "batch classes"]
    embedding: Float[Array, "batch dimensions"]
    features: Features
    findings: Findings = Findings()


def answer(host: Host, variables: Any, pixels: Array) -> Output:
    """A whole pass, from cropped pixels on the scale of 0 to 255."""
    return output_of(host, host.run(variables, host.preprocessing.normalise(pixels)))


def output_of(host: Host, features: Features) -> Output:
    embedding = host.embedding(features)
    logits = features.get("logits", embedding[:, :0]).astype(jnp.float32)
    is_separate = host.task in (LABELS, VALUES)
    return Output(logits if is_separate else for_each_class(logits), embedding, features)


def for_each_class(logits: Array) -> Array:
    """A single logit becomes a pair, whose softmax is its sigmoid."""
    logits = logits.astype(jnp.float32)
    return jnp.concatenate([jnp.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def blank_output(host: Host, batch: int) -> Output:
    """Zeros, in the shapes that `answer` gives. A black box has to be called to learn them."""
    run, pixels = functools.partial(answer, host, host.variables), host.preprocessing.blank_input()
    one = jax.eval_shape(run, pixels) if can_trace(host) else run(pixels)
    return jax.tree.map(lambda x: jnp.zeros((batch, *x.shape[1:]), x.dtype), one)


def can_trace(host: Host) -> bool:
    """Whether JAX can compile it. A black box says that it can't, with `opaque`."""
    return not getattr(host, "opaque", False)


def pooled(feature: Array) -> Float[Array, "batch channels"]:
    return feature.astype(jnp.float32).mean(axis=range(1, feature.ndim - 1))


def layer_shapes(host: Host) -> dict[str, tuple[int, ...]]:
    """The shape of each layer's output for one image, in the order in which they run."""

    def trace(variables: Any) -> Features:
        return collections.OrderedDict(host.run(variables, host.preprocessing.blank_input()))

    features = jax.eval_shape(trace, host.variables)
    return {name: features[name].shape[1:] for name in layer_names(features)}


def map_taps(host: Host) -> tuple[Tap, ...]:
    """For a host that can go on from any of its layers: those that give NHWC maps."""
    return tuple(Tap(name) for name, shape in layer_shapes(host).items() if len(shape) == 3)
