"""The gate: tells from the pixels alone which stack a picture needs, at a fraction of a pass."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from rcjax.data.preprocessing import Preprocessing
from rcjax.repairing.layers import Dense, Standardise
from rcjax.repairing.padding import mirrored
from rcjax.repairing.parts import Bound, storable
from rcjax.repairing.restoring.map_layers import gate_window
from rcjax.repairing.restoring.textures import Textures, slants, textures

_DROPOUT = 0.3  # Of whole cells.


@storable("gate_network")
class GateNetwork(nn.Module):
    """Two layers see each cell by itself, and two more see the cells pooled.

    It gives a logit for no stack, and then one for each of `stacks`.
    """

    stacks: int
    width: int

    @nn.compact
    def __call__(self, x: Textures, train: bool = False) -> Float[Array, "batch choices"]:
        position = self.param("position", nn.initializers.zeros, (1, x.shape[1], self.width))
        x = nn.relu(Dense(self.width, name="first")(Standardise(name="input")(x)) + position)
        x = nn.relu(Dense(self.width, name="second")(x))
        kept = nn.Dropout(_DROPOUT, broadcast_dims=[2], deterministic=not train)(x)
        pooled = kept.mean(axis=1), jnp.minimum(kept, x).max(axis=1)  # A sharp cell rules out blur.
        x = nn.relu(Dense(self.width, name="joint")(jnp.concatenate(pooled, axis=-1)))
        return Dense(1 + self.stacks, name="last")(x)


@storable("gate")
class Gate(struct.PyTreeNode):
    """It picks a stack.

    Attributes:
      thresholds: for each stack, the log-odds of a change above which it is used.
      sees_slants: whether it must tell one direction of a change from another.
    """

    network: Bound
    thresholds: Float[Array, "stacks"]
    sees_slants: bool = struct.field(pytree_node=False, default=False)

    @functools.partial(jax.jit, static_argnums=1)
    def __call__(self, fit: Preprocessing, pixels: Array) -> Int[Array, "batch"]:
        """The number of each picture's stack: from 1, or 0 for none."""
        best, odds = likeliest_stack(
            self.network, gate_input(fit, gate_window(pixels), self.sees_slants)
        )
        return jnp.where(odds > self.thresholds[best], 1 + best, 0)


def gate_input(fit: Preprocessing, pixels: Array, with_slants: bool = False) -> Textures:
    pixels = jnp.float32(pixels)
    seen = textures(mirrored(fit, pixels))
    # A mirror image would lean the other way, and padding leans neither.
    return jnp.concatenate([seen, slants(pixels)], axis=-1) if with_slants else seen


def likeliest_stack(network: Bound, seen: Textures) -> tuple[Int[Array, "batch"], Array]:
    """The place of the likeliest stack, and the log-odds that any is needed."""
    logits = network(seen)
    return logits[:, 1:].argmax(axis=1), nn.logsumexp(logits[:, 1:], axis=1) - logits[:, 0]
