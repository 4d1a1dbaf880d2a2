"""A trained network, as the rest of rcjax knows it."""

import abc
import collections
import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size
from rcjax.core.trees import by_chunks
from rcjax.data.batching import piece_size
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.task import Task
from rcjax.models.network import Features, layer_names

if TYPE_CHECKING:  # ONNX takes a while to import.
    from rcjax.hosts.importers.onnx.host import OnnxHost

_SMALL_MAP = 16**2  # Positions.

# How a network is wired: text or, for Python code, its `fingerprints.output_signature`.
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
        """Returns the tap's value, from before its ReLU if the host offers that."""
        return features.get(f"{self.name}/before_relu", features[self.name]).astype(jnp.float32)

    def features(self, before_relu: Array, value: Array) -> Features:
        """Names the tap's two values as a host does among its features."""
        return {self.name: value, f"{self.name}/before_relu": before_relu}

    def as_map(self, value: Array) -> Float[Array, "batch height width channels"]:
        """Arranges tokens as a feature map, without the leading ones. A map stays as it is."""
        if not self.grid:
            return value
        return value[:, -math.prod(self.grid) :].reshape(len(value), *self.grid, -1)

    def with_map(self, value: Array, new: Float[Array, "batch height width channels"]) -> Array:
        """Replaces the feature map in `value`, and keeps any leading tokens."""
        if not self.grid:
            return new
        others = value[:, : -math.prod(self.grid)]
        return jnp.concatenate([others, new.reshape(len(new), -1, new.shape[-1])], axis=1)


class Host(abc.ABC):
    """Any network. A subclass must stay hashable, as compiled functions are cached by it.

    Attributes:
      preprocessing: the steps from a picture to its input.
      task: what its output means.
      classes: the name of each class, label or value. A host without a head has none, and a
        classifier with a single logit has two: a low value means the first.
      variables: nested dicts of its arrays.
      architecture: what tells it from another network with the same variables.
      taps: where it can be stopped, in the order in which they run. A black box has none.
      name: what opens it again, if anything does: a hub name, or an absolute path.
      is_traceable: whether JAX can trace `run`. If not, `run` is given concrete arrays.
      source_digest: stands for `variables` in its fingerprint, if those don't tell it from other
        hosts, or differ from one import to the next.
      exported_from: if `rcjax export` wrote it, the digest of the network that it was written from.
      is_reimported: whether its folder once held an import with other preprocessing.
    """

    preprocessing: Preprocessing
    task: Task
    classes: tuple[str, ...]
    variables: Any
    architecture: Architecture
    taps: tuple[Tap, ...] = ()
    name: str | None = None
    is_traceable: bool = True
    source_digest: str | None = None
    exported_from: str | None = None
    is_reimported: bool = False

    @property
    def onnx(self) -> "OnnxHost | None":
        """Itself, if it is an ONNX file."""
        return None

    @property
    def weight_count(self) -> float:
        return sum(map(np.size, jax.tree.leaves(self.variables))) if self.is_traceable else math.inf

    @property
    def has_costly_stops(self) -> bool:
        """Whether a pass that stops at its taps is much slower than one that doesn't."""
        return False

    @functools.cached_property
    def layer_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each layer's output for one image, in the order in which they run."""

        def trace(variables: Any) -> Features:
            return collections.OrderedDict(self.run(variables, self.preprocessing.blank_input()))

        features = jax.eval_shape(trace, self.variables)
        return {name: features[name].shape[1:] for name in layer_names(features)}

    def in_jax(self) -> "Host":
        """The same network in JAX's own operations, as a gradient needs, or an `RcjaxError`."""
        return self

    def apply(self, variables: Any, pixels: Array) -> "Output":
        """Its `answer`, as a predictor calls it."""
        return answer(self, variables, pixels)

    @abc.abstractmethod
    def run(
        self, variables: Any, x: Array, *, after: str | None = None, until: str | None = None
    ) -> Features:
        """Returns the features of the layers that it runs, in order. A head's is called "logits".

        Args:
          variables: the host's own, which are passed so that they aren't compiled in.
          x: normalised NHWC images, or the value of the tap `after`.
          after, until: runs only what follows the first tap, up to and including the second.
        """

    @abc.abstractmethod
    def embedding(self, features: Features) -> Float[Array, "batch dimensions"]:
        """Picks or pools the embedding from the features of a whole pass."""


class Findings(NamedTuple):
    """What a repaired or lensed model made of each picture. What it doesn't know is None.

    Attributes:
      change: its place among the model's changes.
      turn: the counter-clockwise quarters that were undone.
      logits_by_turn: the logits that undoing each turn would have led to.
      repaired: the last map, after the paper's lens.
      angle: the degrees, counter-clockwise and from 0 to 359, by which it was found to be turned.
      confidence: the probability that this angle is right, or 0 if none was looked for.
    """

    change: Array | None = None
    turn: Array | None = None
    logits_by_turn: Array | None = None
    repaired: Array | None = None
    angle: Array | None = None
    confidence: Array | None = None


class Output(NamedTuple):
    """What a model makes of a batch."""

    logits: Float[Array, "batch classes"]
    embedding: Float[Array, "batch dimensions"]
    features: Features
    findings: Findings = Findings()

    def predictions(self, task: Task) -> Array:
        return task.predictions(self.logits, self.features.get("logits"))


def answer(host: Host, variables: Any, pixels: Array, *, in_pieces: bool = False) -> Output:
    """Runs the whole host on cropped pixels, on the scale of 0 to 255."""
    return output_of(host, run_stretch(host, variables, pixels, in_pieces=in_pieces))


def run_stretch(
    host: Host,
    variables: Any,
    x: Array,
    after: str | None = None,
    until: str | None = None,
    *,
    in_pieces: bool,
) -> Features:
    """`host.run`, but for pixels from 0 to 255, and perhaps in the pieces that suit the device.

    Those need a batch of a fixed size. A CPU takes a few pictures at a time while their maps are
    large, so that they stay in its cache. The last layers take the whole batch, as there it is the
    weights that don't fit.
    """

    def run(after: str | None, until: str | None, x: Array) -> Features:
        x = x if after else host.preprocessing.normalise(x)
        return host.run(variables, x, after=after, until=until)

    if not in_pieces or not host.is_traceable:
        return run(after, until, x)
    piece = piece_size(len(x), host.preprocessing.input_size)

    def run_pieces(until: str | None) -> Features:
        """The dict is ordered on its way, because JAX would sort a plain one."""
        return dict(by_chunks(lambda x: collections.OrderedDict(run(after, until, x)), x, piece))

    names = [tap.name for tap in host.taps]
    if piece == len(x) or not (small := _first_small_map(host)):
        return run_pieces(until)
    if after and names.index(after) >= names.index(small):
        return run(after, until, x)
    if until and names.index(until) <= names.index(small):
        return run_pieces(until)
    early = run_pieces(small)
    return early | run(small, until, early[small])


def _first_small_map(host: Host) -> str | None:
    maps = [tap.name for tap in host.taps if not tap.grid and not host.has_costly_stops]
    return next((x for x in maps if math.prod(host.layer_shapes[x][:2]) <= _SMALL_MAP), None)


def output_of(host: Host, features: Features) -> Output:
    """Reads the logits and the embedding off the features of a whole pass."""
    embedding = host.embedding(features)
    return Output(host.task.logits(features.get("logits", embedding[:, :0])), embedding, features)


def blank_output(host: Host, batch: int) -> Output:
    """Makes an `Output` of zeros, in the host's shapes. A black box is called to learn them."""
    run, pixels = functools.partial(answer, host, host.variables), host.preprocessing.blank_input()
    one = jax.eval_shape(run, pixels) if host.is_traceable else run(pixels)
    return jax.tree.map(lambda x: jnp.zeros((batch, *x.shape[1:]), x.dtype), one)


def check_input_size(host: Host, x: Array) -> None:
    """Refuses pictures of another size, for a host that takes only one."""
    if Size(*x.shape[1:3]) != (size := host.preprocessing.input_size):
        raise RcjaxError(
            f"This model takes only {size} px input. Import or wrap it again for another size."
        )


def pooled(feature: Array) -> Float[Array, "batch channels"]:
    """Averages a feature map, or tokens, over all positions."""
    return feature.astype(jnp.float32).mean(axis=range(1, feature.ndim - 1))


def map_taps(host: Host) -> tuple[Tap, ...]:
    """Taps each layer that gives an NHWC map, for a host that can go on from any layer."""
    return tuple(Tap(name) for name, shape in host.layer_shapes.items() if len(shape) == 3)
