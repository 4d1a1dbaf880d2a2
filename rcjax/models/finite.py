"""Refuses weights and outputs that are not numbers, before they become an answer."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcjax.core.errors import RcjaxError


def check_weights(variables: Any) -> None:
    """Minus infinity passes, as a mask may hold it. So do shapes that stand in for weights."""
    for path, leaf in jax.tree.leaves_with_path(variables):
        is_array = isinstance(leaf, np.ndarray | jax.Array)
        if is_array and jnp.issubdtype(leaf.dtype, jnp.floating):
            values = np.asarray(leaf)
            if not (np.isfinite(values) | (values == -np.inf)).all():
                name = jax.tree_util.keystr(path, simple=True, separator="/")
                raise RcjaxError(
                    f"The model's weights are not finite: {name} holds NaN or infinity. Its "
                    "training diverged or its file is damaged, so use another checkpoint."
                )


def check_outputs(outputs: Any, variables: Any = None) -> None:
    """`outputs` are those of real images, without padding. The `variables` may show the cause."""
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(outputs)):
        check_weights(variables)
        raise RcjaxError(
            "The model's outputs are not finite: it gives NaN or infinity. Check its mean and std, "
            "and its weights for huge values or a negative variance."
        )
