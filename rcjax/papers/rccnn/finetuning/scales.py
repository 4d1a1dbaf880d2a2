"""Fits the rates and the losses to the size of a host's weights and features.

Those differ a thousandfold between networks, and one default must suit them all.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

from rcjax.data.loader import Batch
from rcjax.hosts.host import Host, answer
from rcjax.papers.rccnn.finetuning.adapting import AdaptedHost

# BatchNorm undoes most of what a step does to a layer's scale. Without it, that adds up.
_UNNORMALISED_RATE = 0.2
# Adam moves a logit by about its rate times the sum of the head's inputs. This is ResNet-18's.
_USUAL_INPUT_SUM = 200
# At the logits' strength, a hidden layer without BatchNorm satisfies its loss by fading away.
_HIDDEN_STRENGTH = 0.1
# A host that keeps its head has little to learn, and many classes to forget.
_KEPT_HEAD_RATE, _KEPT_HEAD_STRENGTH = 0.3, 0.1


def loss_scales(adapted: AdaptedHost, squares: Mapping[str, float]) -> dict[str, float]:
    """The factor for each layer's consistency weight, from the hidden layers' mean squares."""
    share = _KEPT_HEAD_STRENGTH if adapted.keeps_head else 1
    return {"logits": share} | {name: share * _HIDDEN_STRENGTH / x for name, x in squares.items()}


def mean_squares(host: Host, batch: Batch, layers: Iterable[str]) -> dict[str, float]:
    """The mean square of each hidden layer's output on a batch, at the host's own size."""
    wanted = [name for name in layers if name != "logits"]

    @jax.jit
    def measure(variables: Any, images: Array) -> dict[str, Array]:
        features = answer(host, variables, host.preprocessing.centre_crop(images)).features
        return {name: jnp.mean(features[name].astype(jnp.float32) ** 2) for name in wanted}

    # Rounded, so that a run which resumes on other hardware has the same loss.
    return {
        name: float(f"{x:.2g}") or 1.0 for name, x in measure(host.variables, batch.image).items()
    }


def rescaled_steps(
    adapted: AdaptedHost, rate: float, input_mean_square: float
) -> optax.GradientTransformation:
    """Scales the steps of the host's arrays by their own size, and a new head's by its input's."""
    trained, kept = (flatten_dict(x["params"]) for x in (adapted.trained, adapted.kept))
    rate *= 1 if "batch_stats" in adapted.trained else _UNNORMALISED_RATE
    rate *= _KEPT_HEAD_RATE if adapted.keeps_head else 1
    inputs = trained["logits", "kernel"].shape[0] if ("logits", "kernel") in trained else 1
    rules = {
        "kept": optax.chain(optax.scale_by_param_block_rms(), optax.scale(rate)),
        "head": optax.scale(min(1, _USUAL_INPUT_SUM / (inputs * math.sqrt(input_mean_square)))),
        "other": optax.identity(),
    }
    kinds = {x: "kept" if x in kept else "head" if x[0] == "logits" else "other" for x in trained}
    return optax.partition(rules, unflatten_dict(kinds))
