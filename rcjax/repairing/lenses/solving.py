"""Solves for a lens, and refines it with TAC."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from rcjax.core.losses import tac_loss
from rcjax.core.trees import count
from rcjax.data.batching import minibatches, over_rows
from rcjax.repairing import ridge
from rcjax.repairing.lenses.lens import (
    POSES,
    Lens,
    corrected,
    correction_input,
    look_through,
    posed,
    touched_up,
)
from rcjax.repairing.lenses.readings import Reading, Site, to_float32
from rcjax.repairing.ridge import Linear, Moments

_COMPONENTS = 128  # Without the limit, a lens on ResNet-50 would cost as much as the layers after.
_POSITIONS = 196  # Per image. Neighbouring positions say much the same, and the sums are the cost.
_TAC_STEPS, _TAC_RATE = 8, 3e-3
_MINIBATCH = 16  # Part of the method, and so the same on every backend.


class Pairs(NamedTuple):
    """The same photos before and after one change."""

    clean: Reading
    changed: Reading


class Solution(NamedTuple):
    lens: Lens
    penalty: float


def solve_lens(site: Site, variables: Any, fit: Pairs, held_out: Pairs) -> Solution:
    """The touch-up is fitted after the correction, so it learns to mend what that leaves."""
    sample = next(minibatches(fit, _MINIBATCH))
    pose, basis = _pose_and_basis(
        sample.clean.map_at(site.first), sample.changed.map_at(site.first)
    )

    def solve(moments: Any) -> tuple[Linear, float]:
        parts = (minibatches(pairs, _MINIBATCH) for pairs in (fit, held_out))
        return ridge.solve(*(ridge.average(map(moments, each)) for each in parts))

    correction, penalty = solve(functools.partial(_correction_moments, site, pose, basis))
    lens = Lens(pose, basis, correction, None)  # type: ignore[arg-type]
    touch_up, _ = solve(functools.partial(_touch_up_moments, site, variables, lens))
    return Solution(lens._replace(touch_up=touch_up), penalty)


def refine(site: Site, variables: Any, lens: Lens, fit: Pairs) -> Lens:
    """Tunes a gain and an offset for each channel of the touch-up, by TAC on the last map.

    Least squares weighs every position alike, and TAC the peaks that decide the answer. A few
    hundred photos are too few to move the kernels this way.
    """
    spread = fit.clean.map_at(site.second)[:_MINIBATCH].astype(np.float32).std(axis=(0, 1, 2))
    params = jnp.zeros((2, len(spread)))
    state = _tac_optimizer().init(params)
    for batch in minibatches(fit, _MINIBATCH, _TAC_STEPS * _MINIBATCH):
        params, state = _tac_step(site, variables, lens, spread, params, state, batch)
    return lens._replace(touch_up=_adjusted(lens.touch_up, params, spread))


def lensed_reading(site: Site, variables: Any, lens: Lens, changed: Reading) -> Reading:
    """Without its maps."""
    return over_rows(_lensed, (site, variables, lens), changed)


@jax.jit
def _pose_and_basis(clean: Array, changed: Array) -> tuple[Array, Array]:
    """The pose is the one that lines the maps up best, so a change need not declare its own."""
    clean, changed = (x - x.mean(axis=(1, 2), keepdims=True) for x in to_float32((clean, changed)))
    # A turn changes which channels fire, but much less where they do.
    wanted, found = (jnp.abs(x).mean(axis=-1, keepdims=True) for x in (clean, changed))
    match = jax.vmap(lambda pose: jnp.vdot(wanted, jax.vmap(posed, (0, None))(found, pose)))
    x = changed.reshape(-1, changed.shape[-1])
    _, basis = jnp.linalg.eigh(jnp.matmul(x.T, x, precision="highest"))
    return match(jnp.arange(POSES)).argmax(), basis[:, -_COMPONENTS:]


def _sampled(x: Array) -> Array:
    """The same positions of every array of one shape: a different few in each image."""
    flat = x.reshape(-1, x.shape[-1])
    return flat[np.sort(np.random.RandomState(0).permutation(len(flat))[: _POSITIONS * len(x)])]


def _for_each_row(lens: Lens, reading: Reading) -> Lens:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count(reading), *x.shape)), lens)


@jax.jit
def _correction_moments(site: Site, pose: Array, basis: Array, pairs: Pairs) -> Moments:
    clean, changed = (to_float32(reading.map_at(site.first)) for reading in pairs)
    inputs = jax.vmap(functools.partial(correction_input, pose, basis))(changed)
    return ridge.moments(_sampled(inputs), _sampled(clean))


@jax.jit
def _touch_up_moments(site: Site, variables: Any, lens: Lens, pairs: Pairs) -> Moments:
    clean, changed = to_float32(pairs)
    inputs, _ = corrected(site, variables, _for_each_row(lens, changed), changed)
    return ridge.moments(_sampled(inputs), _sampled(clean.map_at(site.second)))


@jax.jit
def _lensed(site: Site, variables: Any, lens: Lens, reading: Reading, _: Array) -> Reading:
    output = look_through(site, variables, _for_each_row(lens, reading), to_float32(reading))
    return Reading.of(output, ())


def _adjusted(linear: Linear, params: Array, spread: Array) -> Linear:
    gain, offset = 1 + params[0], spread * params[1]
    return Linear(linear.kernel * gain[None], linear.bias * gain + offset)


def _tac_optimizer() -> optax.GradientTransformation:
    return optax.adam(_TAC_RATE)


@jax.jit
def _tac_step(
    site: Site, variables: Any, lens: Lens, spread: Array, params: Array, state: Any, pairs: Pairs
) -> tuple[Any, Any]:
    clean, changed = to_float32(pairs)
    last = site.host.taps[-1]
    inputs, features = corrected(site, variables, _for_each_row(lens, changed), changed)
    target = clean.map_at(last)

    def loss(params: Array) -> Array:
        new = _adjusted(lens.touch_up, params, spread)(inputs)
        found = last.read(touched_up(site, variables, new, features).features)
        k = min(6, target.shape[1] * target.shape[2])
        return tac_loss(target, last.as_map(found), k=k).mean()

    updates, state = _tac_optimizer().update(jax.grad(loss)(params), state)
    return optax.apply_updates(params, updates), state
