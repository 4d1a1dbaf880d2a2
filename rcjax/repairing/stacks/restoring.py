"""The stacks of a repair, and a pass of the host through them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rcjax.data.batching import chunk_size
from rcjax.hosts.host import Host, Output, answer, output_of
from rcjax.models.network import Features
from rcjax.repairing.scheduling import where_chosen
from rcjax.repairing.stacks.map_lens import MapLens
from rcjax.repairing.stacks.pixel_lens import PixelLens
from rcjax.repairing.stacks.sorter import Sorter
from rcjax.repairing.stacks.token_lens import TokenLens


class Stack(NamedTuple):
    """The lenses for one change, or for one band of its strengths. `taps` has them by name."""

    pixels: PixelLens
    taps: dict[str, MapLens | TokenLens]


class Restoring(NamedTuple):
    sorter: Sorter
    stacks: list[Stack]


class Sorted(NamedTuple):
    """Pictures, each with the number of its stack: from 1, or 0 for none."""

    pixels: Float[Array, "batch side side channels"]
    choice: Int[Array, "batch"]


def sort(restoring: Restoring | None, pixels: Array) -> Sorted:
    return Sorted(pixels, restoring.sorter(pixels) if restoring else jnp.zeros(len(pixels), int))


def mended(restoring: Restoring | None, pictures: Sorted, *, packs: bool = True) -> Array:
    """Each picture through the first lens of its stack. See `Restorer` for `packs`."""
    lenses = [stack.pixels for stack in restoring.stacks] if restoring else []
    return _corrected(lenses, pictures.pixels, pictures.pixels, pictures, packs=packs)


class Restorer(NamedTuple):
    """A host with its stacks, if it has any. `packs` is false for `scheduling`'s plain form."""

    host: Host
    variables: Any
    restoring: Restoring | None
    packs: bool

    def answer(self, pictures: Sorted) -> Output:
        plain = functools.partial(answer, self.host, self.variables, pictures.pixels)
        if not self.restoring:
            return plain()
        through = functools.partial(self._through, self.restoring, pictures)
        if not self.packs or not self.host.is_traceable:
            return through()
        # Stopping at every tap would add nearly half to a small host's time on clean photos.
        return jax.lax.cond(pictures.choice.any(), through, plain)

    def _through(self, restoring: Restoring, pictures: Sorted) -> Output:
        """The host runs once, however many stacks there are."""
        host, variables, after = self.host, self.variables, None
        x = host.preprocessing.normalise(mended(restoring, pictures, packs=self.packs))
        features: Features = {}
        for tap in host.taps:
            if any(lenses := [stack.taps.get(tap.name) for stack in restoring.stacks]):
                features |= host.run(variables, x, after=after, until=tap.name)
                seen, after = tap.read(features), tap.name
                x = _corrected(lenses, seen, features[after], pictures, packs=self.packs)
                features[after] = x
        return output_of(host, features | host.run(variables, x, after=after))


def _corrected(
    lenses: Sequence[Any], seen: Array, x: Array, pictures: Sorted, *, packs: bool
) -> Array:
    """Each stack's lens, if it has one here, runs only on its own rows, and replaces `x` there."""
    chunk = max(1, chunk_size(pictures.pixels.shape[1]) // 2) if packs else None
    for number, lens in enumerate(lenses, 1):
        if lens:
            look = functools.partial(_look, lens)
            x = where_chosen(look, seen, x, pictures.choice == number, chunk)
    return x


@jax.jit  # For a black box, whose pass is not compiled.
def _look(lens: Any, x: Array) -> Array:
    return lens(x)
