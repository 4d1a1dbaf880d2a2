"""RC-CNN, and ordinary supervised training as its one-view case."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rcjax.data.loader import Batch
from rcjax.data.preprocessing import Preprocessing
from rcjax.geometry import Affine, warp
from rcjax.losses import consistency_loss
from rcjax.models.network import Network
from rcjax.predictor import network_apply
from rcjax.training.step import Loss, Method, Variables
from rcjax.transforms import Normal, example_keys, random_crop, random_mirror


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
        maps = jax.vmap(self._draw, out_axes=1)(example_keys(key, batch.index))
        views = jax.vmap(lambda affine: warp(batch.image, affine, shape=(crop, crop)))(maps)
        return views.reshape(-1, *views.shape[2:])

    def _draw(self, key: Array) -> Affine:
        size, crop = self.preprocessing.size, self.preprocessing.crop
        mirror_key, views_key = jax.random.split(key)
        mirror = random_mirror(mirror_key) if self.mirror else Affine.identity()

        def view(number: Array) -> Affine:
            transform_key, crop_key = jax.random.split(jax.random.fold_in(views_key, number))
            transform = self.transform.sample(transform_key, size)
            return random_crop(crop_key, size, crop) @ transform @ mirror

        return jax.vmap(view)(jnp.arange(self.count))


def rccnn(network: Network, views: Views, weights: Mapping[str, float]) -> Method:
    """Eq. 10: the views' mean cross-entropy, plus `weights[layer]` times each consistency loss.

    A layer whose weight is zero is logged, and not trained on.
    """
    preprocessing = views.preprocessing

    def init(key: Array) -> Variables:
        return dict(network.init(key, preprocessing.blank_input()))

    def loss(variables: Variables, frozen: Variables, batch: Batch, key: Array) -> Loss:
        views_key, dropout_key = jax.random.split(key)
        # The views go through as one batch, so they share weights and batch statistics. They
        # share dropout masks too, so that equal views have no consistency loss.
        (logits, features), updates = network.apply(
            variables,
            preprocessing.normalise(views(batch, views_key)),
            train=True,
            example_ids=jnp.tile(batch.index, views.count),
            rngs={"dropout": dropout_key},
            mutable=["batch_stats"],
        )
        logits = logits.reshape(views.count, len(batch.label), -1)
        labels = jnp.broadcast_to(batch.label, logits.shape[:2])
        total = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(axis=0)
        terms = {"classification": total, "top1": (logits.argmax(-1) == labels).mean(axis=0)}
        for layer, weight in weights.items():
            terms[f"consistency/{layer}"] = term = consistency_loss(*jnp.split(features[layer], 2))
            if weight:
                total += weight * term
        return Loss(total, terms, dict(updates))

    return Method(init, loss, network_apply(network, preprocessing))


def feature_sizes(network: Network, preprocessing: Preprocessing) -> dict[str, int]:
    """The number of values in each named feature of one image."""
    (_, features), _ = jax.eval_shape(
        network.init_with_output, jax.random.key(0), preprocessing.blank_input()
    )
    return {name: feature.size for name, feature in features.items()}
