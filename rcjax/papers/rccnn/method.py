"""RC-CNN, and ordinary supervised training as its one-view case."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rcjax.core.geometry import Affine
from rcjax.core.losses import consistency_loss
from rcjax.data.loader import Batch
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.network_host import network_apply
from rcjax.hosts.tasks import CLASSES
from rcjax.models.network import Features, Network
from rcjax.papers.rccnn.pair_losses import PairLoss, consistency
from rcjax.papers.rccnn.views import View, Views
from rcjax.training.step import Loss, Method, Variables


def rccnn(
    network: Network, views: Views, weights: Mapping[str, float], pair_loss: PairLoss = consistency
) -> Method:
    """RC-CNN's Eq. 10: the views' mean cross-entropy, plus a loss between two views.

    Every layer in `weights` has its consistency logged. `pair_loss` gets those that aren't zero.
    A batch's labels may be probabilities.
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
        logits = CLASSES.logits(logits).reshape(views.count, len(batch.label), -1)
        is_soft = batch.label.ndim == 2
        label = batch.label.argmax(axis=1) if is_soft else batch.label
        labels = jnp.broadcast_to(label, logits.shape[:2])
        total = (
            optax.softmax_cross_entropy(logits, jnp.broadcast_to(batch.label, logits.shape))
            if is_soft
            else optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        ).mean(axis=0)
        terms = {"classification": total, "top1": (logits.argmax(-1) == labels).mean(axis=0)}
        for layer in weights:
            terms[f"consistency/{layer}"] = consistency_loss(*jnp.split(features[layer], 2))
        if views.count == 2:
            first, second = (
                View(*_one_view((features, pixels), i), Affine(matrix), label)
                for i, matrix in enumerate(views.maps(batch, views_key).matrix)
            )
            total += pair_loss(first, second, {name: w for name, w in weights.items() if w})
        return Loss(total, terms, dict(updates))

    return Method(init, loss, network_apply(network, preprocessing))


def _one_view(tree: tuple[Features, Array], number: int) -> tuple[Features, Array]:
    return jax.tree.map(lambda x: jnp.split(x, 2)[number], tree)


def feature_sizes(network: Network, preprocessing: Preprocessing) -> dict[str, int]:
    """The number of values in each named feature of one image."""
    (_, features), _ = jax.eval_shape(
        network.init_with_output, jax.random.key(0), preprocessing.blank_input()
    )
    return {name: feature.size for name, feature in features.items()}
