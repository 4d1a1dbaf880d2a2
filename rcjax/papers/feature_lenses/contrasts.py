"""The losses between a lens's output and the upright image's map."""

import functools
from collections.abc import Callable

from jaxtyping import Array
from ml_collections import ConfigDict

from rcjax.core.losses import mae_loss, mse_loss, tac_loss
from rcjax.training.config.user_code import choose_function

Contrast = Callable[[Array, Array], Array]  # (target, output) -> a loss per example.

# Each may be mixed with TAC, in equal shares, as "mse+tac" is.
CONTRASTS: dict[str, Contrast] = {"mse": mse_loss, "mae": mae_loss}


def contrast(method: ConfigDict) -> Contrast:
    tac = functools.partial(tac_loss, k=method.k, overshoot=method.overshoot)

    def with_tac(other: Contrast) -> Contrast:
        return lambda x, y: (other(x, y) + tac(x, y)) / 2

    mixed = {f"{name}+tac": with_tac(other) for name, other in CONTRASTS.items()}
    return choose_function({"tac": tac, **CONTRASTS, **mixed}, method.loss, "method.loss")
