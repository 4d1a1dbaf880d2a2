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


class Restorer(NamedTuple):
    """A host with its stacks, if it has any. `packs` is false for `scheduling`'s plain form."""

    host: Host
    variables: Any
    restoring: Restoring | None
    packs: bool

    def sort(self, pixels: Array) -> Sorted:
        choice = self.restoring.sorter(pixels) if self.restoring else jnp.zeros(len(pixels), int)
        return Sorted(pixels, choice)

    def answer(self, pictures: Sorted) -> Output:
        """The host runs once, however many stacks there are, and a lens only on its own rows."""
        host, variables, (pixels, choice) = self.host, self.variables, pictures
        if not self.restoring:
            return answer(host, variables, pixels)
        stacks = self.restoring.stacks
        chunk = max(1, chunk_size(pixels.shape[1]) // 2) if self.packs else None

        def corrected(lenses: Sequence[Any], seen: Array, x: Array) -> Array:
            for number, lens in enumerate(lenses, 1):
                if lens:
                    x = where_chosen(
                        functools.partial(_look, lens), seen, x, choice == number, chunk
                    )
            return x

        x = host.preprocessing.normalise(corrected([x.pixels for x in stacks], pixels, pixels))
        features: Features = {}
        after = None
        for tap in host.taps:
            if any(lenses := [stack.taps.get(tap.name) for stack in stacks]):
                features |= host.run(variables, x, after=after, until=tap.name)
                x = features[tap.name] = corrected(lenses, tap.read(features), features[tap.name])
                after = tap.name
        return output_of(host, features | host.run(variables, x, after=after))


@jax.jit  # For a black box, whose pass is not compiled.
def _look(lens: Any, x: Array) -> Array:
    return lens(x)
