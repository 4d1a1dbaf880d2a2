"""Lenses for a transformer, which are trained by gradient: closed-form ones make it worse."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from rcjax.core.backends import paced
from rcjax.hosts.host import Host, Tap
from rcjax.models.layers import gelu
from rcjax.repairing.ridge import Linear

_WIDTH, _GAIN = 64, 0.3
_STEPS, _BATCH_SIZE, _RATE = 192, 2, 3e-3  # Small batches learn the most from a pass.
_FIRST_TOKEN = 0.3  # Its further weight in the loss, since a head often reads it alone.

Tokens = Float[Array, "batch tokens width"]


class TokenLens(NamedTuple):
    """A bottleneck whose output is added to each token, on the scale of the picture's tokens."""

    down: Linear
    up: Linear

    def __call__(self, x: Tokens) -> Tokens:
        standard, spread = _standardised(x)
        return x + _GAIN * spread.mean(axis=1, keepdims=True) * self.up(gelu(self.down(standard)))


def _standardised(x: Tokens) -> tuple[Tokens, Array]:
    x = x - x.mean(axis=-1, keepdims=True)
    spread = jnp.sqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)
    return x / spread, spread


def train_token_lenses(
    host: Host,
    variables: Any,
    widths: dict[Tap, int],
    last: Tap,
    examples: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
) -> dict[str, TokenLens]:
    """One for each tap of `widths`. `examples` are pictures, and the clean ones' `last` tokens."""

    def untrained(width: int) -> TokenLens:
        down = Linear(jnp.float32(rng.normal(0, width**-0.5, (width, _WIDTH))), jnp.zeros(_WIDTH))
        return TokenLens(down, Linear(jnp.zeros((_WIDTH, width)), jnp.zeros(width)))

    lenses = {tap.name: untrained(width) for tap, width in widths.items()}
    state, order = _optimizer().init(lenses), rng.permutation(len(examples[0]))
    for batch in np.resize(order, (_STEPS, _BATCH_SIZE)):
        some = (x[batch] for x in examples)
        lenses, state = paced(_step(host, tuple(widths), last, variables, lenses, state, *some))
    return lenses


def _optimizer() -> optax.GradientTransformation:
    return optax.adam(optax.linear_onecycle_schedule(_STEPS, _RATE, 0.05, 0.95, 5), b2=0.99)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _step(
    host: Host,
    taps: Sequence[Tap],
    last: Tap,
    variables: Any,
    lenses: dict[str, TokenLens],
    state: Any,
    pixels: Array,
    targets: Tokens,
) -> tuple[Any, Any]:
    def loss(lenses: dict[str, TokenLens]) -> Array:
        x, after = host.preprocessing.normalise(jnp.float32(pixels)), None
        for tap in taps:
            x = lenses[tap.name](tap.read(host.run(variables, x, after=after, until=tap.name)))
            after = tap.name
        if after != last.name:
            x = last.read(host.run(variables, x, after=after, until=last.name))
        found, wanted = (_standardised(jnp.float32(z))[0] for z in (x, targets))
        errors = jnp.square(found - wanted).mean(axis=-1)
        return errors.mean() + _FIRST_TOKEN * errors[:, 0].mean()

    updates, state = _optimizer().update(jax.grad(loss)(lenses), state)
    return optax.apply_updates(lenses, updates), state
