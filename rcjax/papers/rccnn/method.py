"""RC-CNN, and ordinary supervised training as its one-view case."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rcjax.changes.warps import Normal, example_keys, random_crop, random_mirror
from rcjax.core.geometry import Affine, warp
from rcjax.core.losses import consistency_loss
from rcjax.data.loader import Batch
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.predictor import network_apply
from rcjax.models.network import Features, Network
from rcjax.training.step import Loss, Method, Variables


@dataclasses.dataclass(frozen=True)
class Views:
    """Makes `count` views of each image, each with its own transform and crop.

    A mirroring is shared by an image's views: it is no part of the invariance being taught.
    """

    preprocessing: Preprocessing
    transform: Normal
    count: int = 2
    mirror: bool = False

    def __call__(self, batch: Batch, key: Array) -> Array:
        """Pixels [count * batch, crop, crop, channels]: all first views, then all second ones."""
        crop = self.preprocessing.crop
        maps = self.maps(batch, key)
        views = jax.vmap(lambda affine: warp(batch.image, affine, shape=(crop, crop)))(maps)
        return views.reshape(-1, *views.shape[2:])

    def maps(self, batch: Batch, key: Array) -> Affine:
        """From each image to its views: [count, batch]."""
        return jax.vmap(self._draw, out_axes=1)(example_keys(key, batch.index))

    def _draw(self, key: Array) -> Affine:
        size, crop = self.preprocessing.size, self.preprocessing.crop
        mirror_key, views_key = jax.random.split(key)
        mirror = random_mirror(mirror_key) if self.mirror else Affine.identity()

        def view(number: Array) -> Affine:
            transform_key, crop_key = jax.random.split(jax.random.fold_in(views_key, number))
            transform = self.transform.sample(transform_key, size)
            return random_crop(crop_key, size, crop) @ transform @ mirror

        return jax.vmap(view)(jnp.arange(self.count))


class View(NamedTuple):
    """One view of a batch. Users' losses read these fields, so they are public."""

    features: Features
    pixels: Array
    affine: Affine
    label: Array


# (first view, second view, weight by layer) -> a loss per example.
PairLoss = Callable[[View, View, Mapping[str, float]], Array]


def consistency(first: View, second: View, weights: Mapping[str, float]) -> Array:
    """Eq. 10's sum over layers."""
    a, b = first.features, second.features
    return jnp.asarray(sum(w * consistency_loss(a[name], b[name]) for name, w in weights.items()))


def shrink(first: View, second: View, weights: Mapping[str, float]) -> Array:
    """A control: Eq. 9 without its cross term, which rewards small activations and no agreement."""
    zero = first._replace(features=jax.tree.map(jnp.zeros_like, first.features))
    return consistency(first, zero, weights) + consistency(second, zero, weights)


PAIR_LOSSES: dict[str, PairLoss] = {"consistency": consistency, "shrink": shrink}


def rccnn(
    network: Network, views: Views, weights: Mapping[str, float], pair_loss: PairLoss = consistency
) -> Method:
    """Eq. 10: the views' mean cross-entropy, plus a loss between two views.

    Every layer in `weights` has its consistency logged. `pair_loss` gets those that aren't zero.
    """
    preprocessing = views.preprocessing

    def init(key: Array) -> Variables:
        return dict(network.init(key, preprocessing.blank_input()))

    def loss(variables: Variables, frozen: Variables, batch: Batch, key: Array) -> Loss:
        views_key, dropout_key = jax.random.split(key)
        pixels = views(batch, views_key)
        # The views go through as one batch, so they share weights and batch statistics. They
        # share dropout masks too, so that equal views have no consistency loss.
        (logits, features), updates = network.apply(
            variables,
            preprocessing.normalise(pixels),
            train=True,
            example_ids=jnp.tile(batch.index, views.count),
            rngs={"dropout": dropout_key},
            mutable=["batch_stats"],
        )
        logits = logits.reshape(views.count, len(batch.label), -1)
        labels = jnp.broadcast_to(batch.label, logits.shape[:2])
        total = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(axis=0)
        terms = {"classification": total, "top1": (logits.argmax(-1) == labels).mean(axis=0)}
        for layer in weights:
            terms[f"consistency/{layer}"] = consistency_loss(*jnp.split(features[layer], 2))
        if views.count == 2:
            first, second = (
                View(*_half((features, pixels), i), Affine(matrix), batch.label)
                for i, matrix in enumerate(views.maps(batch, views_key).matrix)
            )
            total += pair_loss(first, second, {name: w for name, w in weights.items() if w})
        return Loss(total, terms, dict(updates))

    return Method(init, loss, network_apply(network, preprocessing))


def _half(tree: tuple[Features, Array], number: int) -> tuple[Features, Array]:
    return jax.tree.map(lambda x: jnp.split(x, 2)[number], tree)


def feature_sizes(network: Network, preprocessing: Preprocessing) -> dict[str, int]:
    """The number of values in each named feature of one image."""
    (_, features), _ = jax.eval_shape(
        network.init_with_output, jax.random.key(0), preprocessing.blank_input()
    )
    return {name: feature.size for name, feature in features.items()}
