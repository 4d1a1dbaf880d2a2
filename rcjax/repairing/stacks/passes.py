"""Takes the photos of a fit through the host a stretch at a time, from one lens to the next."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.data.batching import chunk_size, over_rows
from rcjax.hosts.host import Host, Tap, output_of
from rcjax.hosts.tasks import Answers
from rcjax.models.finite import check_outputs
from rcjax.models.network import Features


class Passes(NamedTuple):
    """Wherever a tap is None, the values are pixels."""

    host: Host
    variables: Any

    @property
    def size(self) -> int:
        return 2 * chunk_size(self.host.preprocessing.crop)

    def through(self, lens: Any, values: np.ndarray) -> np.ndarray:
        return over_rows(_through, [lens], values, self.size)

    def onward(self, after: Tap | None, until: Tap, values: np.ndarray) -> np.ndarray:
        """To a later tap, before its ReLU."""
        return over_rows(_onward(self.host, after, until), [self.variables], values, self.size)

    def answers(self, after: Tap | None, values: np.ndarray) -> Answers:
        answers = over_rows(_finish(self.host, after), [self.variables], values, self.size)
        check_outputs(answers, self.variables)
        return answers


def run_from(
    host: Host, variables: Any, after: Tap | None, x: Array, until: str | None
) -> Features:
    x = jnp.float32(x)
    if not after:
        return host.run(variables, host.preprocessing.normalise(x), until=until)
    return {after.name: x} | host.run(variables, x, after=after.name, until=until)


def compact(x: Array) -> Array:
    """Values wait in bfloat16, which halves the memory of a fit."""
    return x.astype(jnp.bfloat16)


@jax.jit
def _through(lens: Any, x: Array, _: Array) -> Array:
    return compact(lens(jnp.float32(x)))


@functools.lru_cache(maxsize=16)  # Every stack of a repair takes the same stretches.
def _onward(host: Host, after: Tap | None, until: Tap) -> Any:
    return jax.jit(lambda v, x, _: compact(until.read(run_from(host, v, after, x, until.name))))


@functools.lru_cache(maxsize=16)
def _finish(host: Host, after: Tap | None) -> Any:
    def finish(variables: Any, x: Array, _: Array) -> Answers:
        return Answers(*output_of(host, run_from(host, variables, after, x, None))[:2])

    return jax.jit(finish) if host.is_traceable else finish
