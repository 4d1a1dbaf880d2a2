"""The restorer: a gate that picks a stack of lenses for each picture, and the host run with it."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from rcjax.core.trees import by_chunks
from rcjax.data.batching import chunk_size
from rcjax.hosts.host import Host, Output, answer, output_of, run_stretch
from rcjax.models.network import Features
from rcjax.repairing.padding import photo_mask
from rcjax.repairing.parts import Bound, storable
from rcjax.repairing.restoring.gate import Gate
from rcjax.repairing.restoring.map_layers import within
from rcjax.repairing.restoring.poses import posed
from rcjax.repairing.scheduling import where_chosen

T = TypeVar("T")


@storable("stack")
class Stack(struct.PyTreeNode):
    """The lenses for one degradation, or for one band of its strengths.

    Attributes:
      change: the name of the degradation.
      pixel_lens: corrects the pixels.
      taps, lenses: the names of some of the host's taps, in order, and the lens at each.
      pose: undoes a turn or a mirroring that comes with the degradation; see `posed`.
    """

    change: str = struct.field(pytree_node=False)
    pixel_lens: Bound
    taps: tuple[str, ...] = struct.field(pytree_node=False, default=())
    lenses: tuple[Bound, ...] = ()
    pose: int = struct.field(pytree_node=False, default=0)

    def lens_at(self, tap: str | None) -> Bound | None:
        """Its lens for a tap, if it has one. The pixels are the tap None."""
        return dict(zip((None, *self.taps), (self.pixel_lens, *self.lenses), strict=True)).get(tap)


@functools.partial(jax.jit, static_argnums=1)  # A black box's pass is not compiled as a whole.
def _through(lens: Bound, pose: int, x: Array) -> Array:
    return lens(posed(x, pose))


def _through_own(lenses: dict[int, Bound], pose: int, x: Array, chosen: Array) -> Array:
    """Runs each row through the lens whose number it chose, for the cost of one of them."""
    if len(lenses) == 1 or not jax.tree.leaves(lenses):
        return _through(next(iter(lenses.values())), pose, x)
    place = sum(place * (chosen == number) for place, number in enumerate(lenses))
    own = jax.tree.map(lambda *arrays: jnp.stack(arrays)[place], *lenses.values())
    return jax.vmap(lambda lens, row: lens(row[None])[0])(own, posed(x, pose))


@storable("restorer")
class Restorer(struct.PyTreeNode):
    gate: Gate
    stacks: tuple[Stack, ...]


class Gated(NamedTuple):
    """Pictures, each with the number of its stack: from 1, or 0 for none."""

    pixels: Float[Array, "batch height width channels"]
    stack: Int[Array, "batch"]


class RestoredHost(struct.PyTreeNode):
    """A host as its restorer, if it has one, lets it see pictures.

    Attributes:
      variables: the host's own.
      in_batches: whether batches have a fixed size, so that work can be done a chunk at a time.
        An export takes any size.
      is_static: whether every picture takes the same steps, with the weights of its own stack.
    """

    host: Host = struct.field(pytree_node=False)
    variables: Any
    restorer: Restorer | None = None
    in_batches: bool = struct.field(pytree_node=False, default=True)
    is_static: bool = struct.field(pytree_node=False, default=False)

    def gated(self, pixels: Array) -> Gated:
        if not self.restorer:
            return Gated(pixels, jnp.zeros(len(pixels), int))
        gate, fit = self.restorer.gate, self.host.preprocessing
        return Gated(pixels, self.in_chunks(lambda some: gate(fit, some), pixels))

    def corrected(self, pictures: Gated) -> Array:
        """Each picture through the pixel lens of its stack."""
        return self._through_lenses(None, pictures.pixels, pictures.pixels, pictures)

    def answer(self, pictures: Gated) -> Output:
        """One pass of the host, with each picture's lenses in place."""
        if not (self.restorer and self.in_batches and self.host.has_costly_stops):
            return self._answer_with_lenses(pictures)

        def stopping_if_needed(some: Gated) -> Output:
            plain = functools.partial(answer, self.host, self.variables, some.pixels)
            with_lenses = functools.partial(self._answer_with_lenses, some)
            return jax.lax.cond(some.stack.any(), with_lenses, plain)

        return self.in_chunks(stopping_if_needed, pictures)

    @property
    def chunk(self) -> int:
        """The number of pictures that is best run at once."""
        return chunk_size(self.host.preprocessing.input_size)

    def in_chunks(self, function: Callable[[Any], T], pictures: Any) -> T:
        """`function(pictures)`, for a few at a time where that can be compiled."""
        if self.in_batches and self.host.is_traceable:
            return by_chunks(function, pictures, self.chunk)
        return function(pictures)

    def compiled(self, function: Callable[..., T]) -> Callable[..., T]:
        """`function`, which runs the host, under `jit` unless the host is a black box."""
        return jax.jit(function) if self.host.is_traceable else function

    @property
    def _stacks(self) -> Sequence[Stack]:
        return self.restorer.stacks if self.restorer else ()

    def _answer_with_lenses(self, pictures: Gated) -> Output:
        host, after, x = self.host, None, self.corrected(pictures)
        run = functools.partial(run_stretch, host, self.variables, in_pieces=self.in_batches)
        features: Features = {}
        for tap in host.taps:
            if any(tap.name in stack.taps for stack in self._stacks):
                features |= run(x, after, tap.name)
                x = self._through_lenses(tap.name, tap.read(features), features[tap.name], pictures)
                features[tap.name], after = x, tap.name
        return output_of(host, features | run(x, after))

    def _through_lenses(self, tap: str | None, seen: Array, x: Array, pictures: Gated) -> Array:
        """`x`, where the rows that chose a stack get what its lens at the tap makes of `seen`."""
        chunk = max(1, self.chunk // 2) if self.in_batches else None
        plain, chosen = x, pictures.stack
        for (_, pose), lenses in self._lenses_by_kind(tap).items():
            if self.is_static:
                is_chosen = functools.reduce(jnp.logical_or, (chosen == n for n in lenses))
                change = _through_own(lenses, pose, seen, chosen) - x
                x += jax.vmap(jnp.multiply)(is_chosen, change)  # ONNX Runtime's Where is slower.
                continue
            for number, lens in lenses.items():
                through = functools.partial(_through, lens, pose)
                x = where_chosen(through, seen, x, chosen == number, chunk)
        if x is plain:
            return x
        return within(photo_mask(self.host.preprocessing.letterbox, pictures.pixels), x, plain)

    def _lenses_by_kind(self, tap: str | None) -> dict[tuple[Any, int], dict[int, Bound]]:
        """The lenses at a tap: by their module and pose, and then by their stack's number."""
        kinds = collections.defaultdict[tuple[Any, int], dict[int, Bound]](dict)
        for number, stack in enumerate(self._stacks, 1):
            if lens := stack.lens_at(tap):
                kinds[lens.module, 0 if tap else stack.pose][number] = lens
        return kinds
