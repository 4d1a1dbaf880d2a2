"""Solves for a lens, and refines it with TAC."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from rcjax.core.losses import tac_loss
from rcjax.repairing import readings as views
from rcjax.repairing import ridge
from rcjax.repairing.lens import (
    POSES,
    Lens,
    corrected,
    correction_input,
    finish,
    look_through,
    posed,
)
from rcjax.repairing.readings import Site, View
from rcjax.repairing.ridge import Linear, Moments

_COMPONENTS = 128  # Without the limit, a lens on ResNet-50 would cost as much as the layers after.
_POSITIONS = 196  # Per image. Neighbouring positions say much the same, and the sums are the cost.
_TAC_STEPS, _TAC_RATE = 8, 3e-3


class Pairs(NamedTuple):
    """The same photos before and after one change."""

    clean: View
    changed: View


class Solution(NamedTuple):
    lens: Lens
    penalty: float


def solve_lens(site: Site, variables: Any, fit: Pairs, held_out: Pairs) -> Solution:
    """The touch-up is fitted after the correction, so it learns to mend what that leaves."""
    sample = next(views.batches(fit))
    pose, basis = _pose_and_basis(sample.clean.maps[site.first], sample.changed.maps[site.first])

    def solve(moments: Any) -> tuple[Linear, float]:
        sums = (ridge.average(map(moments, views.batches(pairs))) for pairs in (fit, held_out))
        return ridge.solve(*sums)

    correction, penalty = solve(functools.partial(_correction_moments, site, pose, basis))
    lens = Lens(pose, basis, correction, None)  # type: ignore[arg-type]
    touch_up, _ = solve(functools.partial(_touch_up_moments, site, variables, lens))
    return Solution(lens._replace(touch_up=touch_up), penalty)


def refine(site: Site, variables: Any, lens: Lens, fit: Pairs) -> Lens:
    """Tunes a gain and an offset for each channel of the touch-up, by TAC on the last map.

    Least squares weighs every position alike, and TAC the peaks that decide the answer. A few
    hundred photos are too few to move the kernels this way.
    """
    spread = fit.clean.maps[site.second][: views.BATCH_SIZE].astype(np.float32).std(axis=(0, 1, 2))
    params = jnp.zeros((2, len(spread)))
    state = _tac_optimizer().init(params)
    for step in range(_TAC_STEPS):
        index = (np.arange(views.BATCH_SIZE) + step * views.BATCH_SIZE) % views.count(fit)
        batch = views.rows(fit, index)
        params, state = _tac_step(site, variables, lens, spread, params, state, batch)
    return lens._replace(touch_up=_adjusted(lens.touch_up, params, spread))


def lensed_logits(site: Site, variables: Any, lens: Lens, changed: View) -> np.ndarray:
    return views.over_rows(functools.partial(_logits, site, variables, lens), changed)


@jax.jit
def _pose_and_basis(clean: Array, changed: Array) -> tuple[Array, Array]:
    """The pose is the one that lines the maps up best, so a change need not declare its own."""
    clean, changed = (
        x - x.mean(axis=(1, 2), keepdims=True) for x in views.widened((clean, changed))
    )
    # A turn changes which channels fire, but much less where they do.
    wanted, found = (jnp.abs(x).mean(axis=-1, keepdims=True) for x in (clean, changed))
    match = jax.vmap(lambda pose: jnp.vdot(wanted, jax.vmap(posed, (0, None))(found, pose)))
    x = changed.reshape(-1, changed.shape[-1])
    return match(jnp.arange(POSES)).argmax(), jnp.linalg.eigh(x.T @ x)[1][:, -_COMPONENTS:]


def _sampled(x: Array) -> Array:
    """The same positions of every array of one shape: a different few in each image."""
    flat = x.reshape(-1, x.shape[-1])
    return flat[np.sort(np.random.RandomState(0).permutation(len(flat))[: _POSITIONS * len(x)])]


def _for_each_row(lens: Lens, view: View) -> Lens:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (views.count(view), *x.shape)), lens)


@functools.partial(jax.jit, static_argnums=0)
def _correction_moments(site: Site, pose: Array, basis: Array, pairs: Pairs) -> Moments:
    clean, changed = (views.widened(view.maps[site.first]) for view in pairs)
    inputs = jax.vmap(functools.partial(correction_input, pose, basis))(changed)
    return ridge.moments(_sampled(inputs), _sampled(clean))


@functools.partial(jax.jit, static_argnums=0)
def _touch_up_moments(site: Site, variables: Any, lens: Lens, pairs: Pairs) -> Moments:
    clean, changed = views.widened(pairs)
    _, inputs, _ = corrected(site, variables, _for_each_row(lens, changed), changed)
    return ridge.moments(_sampled(inputs), _sampled(clean.maps[site.second]))


@functools.partial(jax.jit, static_argnums=0)
def _logits(site: Site, variables: Any, lens: Lens, view: View) -> Array:
    return look_through(site, variables, _for_each_row(lens, view), views.widened(view)).logits


def _adjusted(linear: Linear, params: Array, spread: Array) -> Linear:
    gain, offset = 1 + params[0], spread * params[1]
    return Linear(linear.kernel * gain[None], linear.bias * gain + offset)


def _tac_optimizer() -> optax.GradientTransformation:
    return optax.adam(_TAC_RATE)


@functools.partial(jax.jit, static_argnums=0)
def _tac_step(
    site: Site, variables: Any, lens: Lens, spread: Array, params: Array, state: Any, pairs: Pairs
) -> tuple[Any, Any]:
    clean, changed = views.widened(pairs)
    last = views.late_maps(site.host)[-1]
    _, inputs, features = corrected(site, variables, _for_each_row(lens, changed), changed)
    target = clean.maps[last]

    def loss(params: Array) -> Array:
        output = finish(site, variables, _adjusted(lens.touch_up, params, spread)(inputs), features)
        k = min(6, target.shape[1] * target.shape[2])
        return tac_loss(target, views.map_of(output.features, last), k=k).mean()

    updates, state = _tac_optimizer().update(jax.grad(loss)(params), state)
    return optax.apply_updates(params, updates), state
