"""Trains the lenses that have no closed form: that on the pixels, and those on tokens.

Both use the squared loss. `benchmarks/repair/losses.py` compares it with TAC.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from rcjax.hosts.host import Host, Tap
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.repairing.parts import Bound
from rcjax.repairing.restoring.lenses import (
    OUTPUT_GAIN,
    PixelLens,
    TokenLens,
    Tokens,
    standardised,
    to_blocks,
)
from rcjax.repairing.restoring.map_layers import within
from rcjax.repairing.restoring.restorer import RestoredHost
from rcjax.repairing.restoring.targets import SMALL_HOST, SMALL_INPUT, last_tokens, lensed_taps
from rcjax.repairing.workspace import Workspace

Distance = Callable[[Array, Array], Float[Array, "batch"]]  # From a target, and a lens's output.

_PATCH, _PATCHES = 12, 16  # A pixel lens trains on so many squares, of so many blocks a side.
_PIXEL_STEPS, _FEWEST_PIXEL_STEPS, _EPOCHS, _PIXEL_RATE = 1000, 150, 6, 0.02
_START_PHOTOS = 32

_TOKEN_WIDTH, _TOKEN_RATE = 64, 3e-3
_TOKEN_STEPS, _TOKEN_BATCH = 192, 2  # Small batches learn the most from a pass.
_FIRST_TOKEN = 0.3  # Its further weight in the loss, since a head often reads it alone.


def pixel_distance(clean: Array, restored: Array) -> Array:
    """The root of the squared loss, so that a few busy patches don't outweigh the others."""
    return jnp.sqrt(jnp.square(restored - clean).mean(axis=(1, 2, 3)) + 4)


def token_distance(clean: Tokens, restored: Tokens) -> Array:
    errors = jnp.square(restored - clean).mean(axis=-1)
    return errors.mean(axis=1) + _FIRST_TOKEN * errors[:, 0]


def new_pixel_lens(host: Host, changed: np.ndarray, clean: np.ndarray, seed: int) -> Bound:
    """It starts as the best linear map of single blocks, which is all that a tint needs."""
    module = _pixel_lens_for(host)
    x, y = (
        np.asarray(to_blocks(z[:_START_PHOTOS], module.block), np.float64) for z in (changed, clean)
    )
    x, y = x.reshape(-1, x.shape[-1]), y.reshape(-1, x.shape[-1])
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x.T)))
    gains = (variances.clip(0) + 1e-4) ** -0.25  # Whitening in full would be mostly noise.
    whitening = axes * gains / np.sqrt(np.mean(gains**2 * variances) + 1e-6)
    seen = (x - x.mean(axis=0)) @ whitening
    ridge = 1e-3 * np.eye(x.shape[1])
    skip = np.linalg.solve(seen.T @ seen / len(x) + ridge, seen.T @ (y - x) / len(x))

    params = Bound.init(module, seed, changed[:1]).variables["params"]
    variables = {
        "constants": {"whitening": whitening, "offset": -x.mean(axis=0) @ whitening},
        "params": params | {"skip": {"kernel": skip, "bias": np.mean(y - x, axis=0)}},
    }
    return Bound(module, jax.tree.map(np.float32, variables))


def _pixel_lens_for(host: Host) -> PixelLens:
    """A drop-in file runs it on every photo, so it must cost little beside the host."""
    if host.preprocessing.input_size.area < SMALL_INPUT:
        return PixelLens(block=2, width=32, depth=1)
    if isinstance(host.task, SpatialTask):  # Small objects and edges need all the detail.
        return PixelLens(block=4, width=32, depth=3)
    return PixelLens(block=4, width=32, depth=1 if host.weight_count < SMALL_HOST else 2, rank=16)


def train_pixel_lens(
    work: Workspace,
    title: str,
    start: Bound,
    pictures: tuple[np.ndarray, np.ndarray],
    mask: np.ndarray | None = None,
    *,
    share: float = 1,
    distance: Distance = pixel_distance,
) -> Bound:
    """Trains on patches of changed and clean `pictures`, for a `share` of the usual steps.

    Each patch has its centre inside the pictures' `mask`, and only that part of it counts.
    """
    count, height, width, _ = pictures[0].shape
    block = start.module.block
    patch = min(height, width, _PATCH * block)
    margin = block * (patch < max(height, width))  # A patch's own edges are none of the picture's.
    usual = _EPOCHS * count * height * width // (_PATCHES * patch**2)
    steps = work.afford(share * np.clip(usual, _FEWEST_PIXEL_STEPS, _PIXEL_STEPS))

    def draw(rng: np.random.Generator) -> list[np.ndarray | None]:
        corners = rng.integers([count, height - patch + 1, width - patch + 1], size=(_PATCHES, 3))
        if mask is not None:
            more = rng.integers(
                [count, height - patch + 1, width - patch + 1], size=(8 * _PATCHES, 3)
            )
            is_inside = mask[*(more + np.array([0, patch // 2, patch // 2])).T, 0]
            corners = np.concatenate([more[is_inside], corners])[:_PATCHES]
        windows = [np.s_[i, top : top + patch, left : left + patch] for i, top, left in corners]
        return [x if x is None else np.stack([x[w] for w in windows]) for x in (*pictures, mask)]

    def objective(lens: Bound, _: Any, batch: list[Array], __: Array) -> Array:
        inner = np.s_[:, margin : -margin or None, margin : -margin or None]
        changed, clean = jnp.float32(batch[0]), jnp.float32(batch[1])
        return distance(clean[inner], within(batch[2], lens(changed, train=True), clean)[inner])

    return work.train(title, start, objective, _muon(steps), draw, steps)


def _muon(steps: int) -> optax.GradientTransformation:
    def schedule(step: Any) -> Array:
        return _PIXEL_RATE * jnp.minimum(1 - step / steps, 0.2 + 16 * step / steps)

    def as_matrix(x: Array) -> Any:
        inputs = tuple(range(x.ndim - 1))
        return optax.contrib.MuonDimensionNumbers(inputs, x.ndim - 1) if inputs else None

    muon = optax.contrib.muon(
        schedule, beta=0.9, muon_weight_dimension_numbers=lambda x: jax.tree.map(as_matrix, x)
    )
    skip = optax.masked(optax.scale(OUTPUT_GAIN), lambda params: {x: x == "skip" for x in params})
    return optax.chain(muon, skip)


class _TokenLenses(nn.Module):
    """A lens for each of several taps, so that they can be trained together."""

    count: int

    def setup(self) -> None:
        self.lenses = [TokenLens(_TOKEN_WIDTH) for _ in range(self.count)]

    def __call__(self, values: list[Tokens]) -> list[Tokens]:
        return [lens(x) for lens, x in zip(self.lenses, values, strict=True)]

    def at(self, place: int, x: Tokens) -> Tokens:
        return self.lenses[place](x)


def train_token_lenses(
    work: Workspace,
    title: str,
    model: RestoredHost,
    examples: tuple[np.ndarray, np.ndarray],
    *,
    distance: Distance = token_distance,
) -> dict[Tap, Bound]:
    """Trains a transformer's lenses together. Least squares would make its answers worse.

    `examples` are changed pictures, and the tokens that the clean ones have at the host's last tap.
    """
    host, steps = model.host, work.afford(_TOKEN_STEPS, least=20)
    shapes, last = lensed_taps(host), last_tokens(host)
    assert last, "Only a transformer has tokens."
    sample = [np.zeros((1, *shape), np.float32) for shape in shapes.values()]
    start = Bound.init(_TokenLenses(len(shapes)), work.seed, sample)

    def draw(rng: np.random.Generator) -> list[np.ndarray]:
        chosen = rng.choice(len(examples[0]), _TOKEN_BATCH, replace=False)
        return [x[chosen] for x in examples]

    def objective(lenses: Bound, variables: Any, batch: list[Array], _: Array) -> Array:
        x, after = host.preprocessing.normalise(jnp.float32(batch[0])), None
        for place, tap in enumerate(shapes):
            x = tap.read(host.run(variables, x, after=after, until=tap.name))
            x, after = lenses(place, x, method="at"), tap.name
        if after != last.name:
            x = last.read(host.run(variables, x, after=after, until=last.name))
        return distance(standardised(jnp.float32(batch[1]))[0], standardised(x)[0])

    adam = optax.adam(optax.linear_onecycle_schedule(steps, _TOKEN_RATE, 0.05, 0.95, 5), b2=0.99)
    trained = work.train(title, start, objective, adam, draw, steps, model.variables)
    return {
        tap: Bound(TokenLens(_TOKEN_WIDTH), {"params": trained.variables["params"][f"lenses_{n}"]})
        for n, tap in enumerate(shapes)
    }
