"""The only module that knows about devices."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from rcjax.errors import RcjaxError

AXIS = "devices"

Tree = TypeVar("Tree")
Devices = Sequence[Any] | None  # None means all of them.


def describe() -> str:
    """The hardware, for a log line."""
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}"


def check_batch_size(batch_size: int, key: str) -> None:
    """Refuses a batch that can't be shared equally between the devices."""
    count = jax.device_count()
    if batch_size % count:
        raise RcjaxError(
            f"A batch of {batch_size} can't be divided between {count} devices. Set "
            f"{key} to a multiple of {count}, such as {batch_size + -batch_size % count}."
        )


def replicate(tree: Tree, devices: Devices = None) -> Tree:
    """Copies arrays to every device, without adding an axis."""
    mesh = jax.sharding.Mesh(np.array(devices or jax.devices()), (AXIS,))
    return jax.device_put(tree, jax.NamedSharding(mesh, jax.P()))


def over_batch(
    function: Callable[..., Tree],
    *,
    per_example: bool = False,
    donate: bool = False,
    devices: Devices = None,
) -> Callable[..., Tree]:
    """Compiles `function(state, constants, batch)` to run on a share of the batch per device.

    Every device sees all of `state` and `constants`. The function must reduce its result over
    `AXIS`, so that it is the same everywhere, unless the result is `per_example`; then the shares
    are joined on the host. With `donate`, it reuses the memory of `state`.
    """
    count = len(devices or jax.local_devices())
    mapped = jax.pmap(
        function,
        AXIS,
        in_axes=(None, None, 0),
        out_axes=0 if per_example else None,
        donate_argnums=(0,) if donate else (),
        devices=devices,
    )

    def run(state: Any, constants: Any, batch: Any) -> Tree:
        shares = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), batch)
        result = mapped(state, constants, shares)
        if per_example:
            return jax.tree.map(lambda x: np.asarray(x).reshape(-1, *x.shape[2:]), result)
        return result

    return run
