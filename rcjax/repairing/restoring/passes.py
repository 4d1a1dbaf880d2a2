"""Takes the photos of a fit through the host a stretch at a time, from one lens to the next."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.core.trees import by_chunks
from rcjax.data.batching import batch_size, over_rows
from rcjax.hosts.host import Tap, output_of, run_stretch
from rcjax.hosts.tasks import Answers
from rcjax.models.finite import check_outputs
from rcjax.models.network import Features
from rcjax.repairing.padding import photo_mask
from rcjax.repairing.parts import Bound
from rcjax.repairing.restoring.map_layers import within
from rcjax.repairing.restoring.restorer import RestoredHost


class Passes:
    """Each stretch is compiled once, for all the stacks. Where a tap is None, values are pixels.

    Values that it has itself returned are overwritten by their next step, which saves memory.
    """

    def __init__(self, model: RestoredHost) -> None:
        self.model, self.host = model, model.host
        self.batch = batch_size(model.host.preprocessing.input_size)
        self._stretch = functools.cache(self._compile)
        self._through = jax.jit(
            lambda lens, x, _: by_chunks(functools.partial(_through, lens), x, model.chunk)
        )

    def mask(self, pixels: np.ndarray) -> np.ndarray | None:
        """Where some pictures have no padding, or None if they never have any."""
        return photo_mask(self.host.preprocessing.letterbox, pixels)

    def through(
        self, lens: Bound, values: np.ndarray, mask: np.ndarray | None = None
    ) -> np.ndarray:
        return over_rows(self._through, [lens], (values, mask), self.batch, spare=values)

    def onward(self, after: Tap | None, until: Tap, values: np.ndarray) -> np.ndarray:
        """The values at a later tap, before its ReLU."""
        stretch = self._stretch(after, until)
        return over_rows(stretch, [self.model.variables], values, self.batch, spare=values)

    def answers(self, after: Tap | None, values: np.ndarray) -> Answers:
        answers = over_rows(self._stretch(after, None), [self.model.variables], values, self.batch)
        check_outputs(answers, self.model.variables)
        return answers

    def run(self, variables: Any, after: Tap | None, until: Tap | None, x: Array) -> Features:
        start, end = (tap.name if tap else None for tap in (after, until))
        features = run_stretch(
            self.host, variables, x := jnp.float32(x), start, end, in_pieces=True
        )
        return {start: x} | features if start else features

    def _compile(self, after: Tap | None, until: Tap | None) -> Callable[..., Any]:
        def stretch(variables: Any, x: Array, _: Array) -> Any:
            features = self.run(variables, after, until, x)
            if until:
                return compact(until.read(features))
            return Answers(*output_of(self.host, features)[:2])

        return self.model.compiled(stretch)


def compact(x: Array) -> Array:
    """Values wait in bfloat16, which halves the memory of a fit."""
    return x.astype(jnp.bfloat16)


def _through(lens: Bound, batch: tuple[Array, Array | None]) -> Array:
    x = jnp.float32(batch[0])
    plain = jax.nn.relu(x) if getattr(lens.module, "rectified", False) else x
    return compact(within(batch[1], lens(x), plain))
