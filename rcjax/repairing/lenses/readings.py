"""What a host makes of pictures, and the places in it where a lens can sit."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rcjax.hosts.host import Host, Output, Tap
from rcjax.models.network import Features


class Reading(NamedTuple):
    """The host's reading of a batch, with or without a lens. `values` are those of some taps."""

    values: Features
    logits: Float[Array, "batch classes"]
    embedding: Float[Array, "batch dimensions"]

    @classmethod
    def of(cls, output: Output, taps: Iterable[Tap]) -> "Reading":
        values = {tap.name: tap.read(output.features) for tap in taps}
        return cls(values, output.logits, output.embedding)

    def map_at(self, tap: Tap) -> Array:
        return tap.as_map(self.values[tap.name])


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Site:
    """A place for lenses. It holds no arrays to trace, so a jitted function can take it.

    Attributes:
      host: the network that they are put in.
      first, second: the consecutive taps whose maps a lens corrects.
      rectified: the taps that end in a ReLU, which a corrected map must pass through too.
    """

    host: Host
    first: Tap
    second: Tap
    rectified: tuple[str, ...]

    def activate(self, tap: Tap, x: Array) -> Array:
        return jax.nn.relu(x) if tap.name in self.rectified else x

    def reading(self, output: Output) -> Reading:
        return Reading.of(output, (self.first, self.second))


def late_taps(host: Host) -> tuple[Tap, ...]:
    """The host's last three. A lens before them would cost most of a second pass."""
    return host.taps[-3:]


# Maps wait in bfloat16, which halves the memory of a fit.
to_bfloat16 = functools.partial(jax.tree.map, lambda x: x.astype(jnp.bfloat16))
to_float32 = functools.partial(jax.tree.map, lambda x: x.astype(jnp.float32))
