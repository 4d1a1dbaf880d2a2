"""The only module that knows how many devices and machines there are.

A run on several machines has a process on each, or on each GPU. Every array stays local to its
process, and `pmap` joins them.
"""

import contextlib
import functools
import json
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec

import jax
import numpy as np
from jax.experimental import multihost_utils

from rcjax.core.errors import RcjaxError
from rcjax.core.trees import Tree

AXIS = "devices"
_TIMEOUT = 30  # Seconds of silence after which a process counts as dead.
_LOST_CONTACT = "(?i)gloo|nccl|coordination|barrier"
_ON_EACH_DEVICE = weakref.WeakKeyDictionary[Any, Any]()

Arguments = ParamSpec("Arguments")
Devices = Sequence[Any] | None  # None means all of them.


def describe() -> str:
    """The hardware, for a log line."""
    where = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}{where}"


def check_batch_size(batch_size: int, key: str) -> None:
    """Refuses a batch that can't be shared equally between the devices."""
    count = jax.device_count()
    if batch_size % count:
        raise RcjaxError(
            f"A batch of {batch_size} can't be divided between {count} devices. Set "
            f"{key} to a multiple of {count}, such as {batch_size + -batch_size % count}."
        )


def first_device() -> Devices:
    return jax.local_devices()[:1]


def replicate(tree: Tree, devices: Devices = None) -> Tree:
    """Copies arrays to each of this process's devices, without adding an axis."""
    return jax.device_put(tree, jax.NamedSharding(_mesh(devices), jax.P()))


def _mesh(devices: Devices) -> jax.sharding.Mesh:
    return jax.sharding.Mesh(np.array(devices or jax.local_devices()), (AXIS,))


def local_device_count() -> int:
    return jax.local_device_count()


def on_each_device(function: Any, shared: int) -> Any:
    """Makes a jitted function run on each of this process's devices, as it would on one alone.

    Every device sees all of the first `shared` arguments, and its own rows of the other two.
    The caller must keep `function` while it uses the result.
    """
    if function not in _ON_EACH_DEVICE:
        reference = weakref.ref(function)  # Or the cache would keep every model alive.
        _ON_EACH_DEVICE[function] = jax.jit(
            jax.shard_map(
                lambda *arguments: reference()(*arguments),  # type: ignore[misc]
                mesh=_mesh(None),
                in_specs=(*[jax.P()] * shared, jax.P(AXIS), jax.P(AXIS)),
                out_specs=jax.P(AXIS),
                check_vma=False,
            )
        )
    return _ON_EACH_DEVICE[function]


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
    are joined in main memory. With `donate`, it reuses the memory of `state`. Each process passes
    its `own_share` of the batch.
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


@contextlib.contextmanager
def cluster(
    coordinator: str | None, count: int | None, index: int | None, gpus: Sequence[int] | None = None
) -> Iterator[None]:
    """Joins a job's other processes. Without a coordinator, it asks Slurm or the TPU's cloud."""
    # The service would swallow SIGTERM, which `training.preemption` handles.
    jax.config.update("jax_enable_preemption_service", False)
    # JAX would otherwise listen on every interface.
    on_loopback = re.match(r"(localhost|127\.[\d.]+|\[::1\]):", coordinator or "")
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            gpus,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if on_loopback else None,
            heartbeat_timeout_seconds=_TIMEOUT,
            shutdown_timeout_seconds=_TIMEOUT,
        )
    except ValueError as error:
        raise RcjaxError(
            f"Can't find the cluster ({error}). Give --coordinator, --processes and --process-id."
        ) from error
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if isinstance(error, RcjaxError) or not re.search(_LOST_CONTACT, str(error)):
            raise
        raise RcjaxError(
            "Lost contact with another process of this job, whose log may say why. Start them all "
            "again. Training then resumes."
        ) from error


def process_count() -> int:
    return jax.process_count()


def process_index() -> int:
    return jax.process_index()


def is_first_process() -> bool:
    return jax.process_index() == 0


def own_share(batch_size: int) -> slice:
    """This process's rows of a batch."""
    rows = batch_size // jax.process_count()
    return slice(jax.process_index() * rows, (jax.process_index() + 1) * rows)


def join_shares(tree: Tree) -> Tree:
    """The whole batch, in every process, from each one's `own_share`."""
    return tree if process_count() == 1 else multihost_utils.process_allgather(tree, tiled=True)


def gather(value: Tree) -> list[Tree]:
    """Every process's value, which must be JSON. All of them must call it."""
    if process_count() == 1:
        return [value]
    return list(map(json.loads, gather_bytes(json.dumps(value).encode())))


def gather_bytes(data: bytes) -> list[bytes]:
    """Every process's bytes, of any length. All of them must call it."""
    lengths = join_shares(np.array([len(data)])).tolist()
    padded = data.ljust(1 << max(lengths).bit_length())  # Each new length costs a compilation.
    rows = join_shares(np.frombuffer(padded, np.uint8)[None])
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]


def in_first_process(action: Callable[Arguments, Tree]) -> Callable[Arguments, Tree]:
    """Runs `action` in process 0 alone. The others wait, and get its JSON result or its error."""

    @functools.wraps(action)
    def act(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        if process_count() == 1:
            return action(*args, **kwargs)
        try:
            outcome: Any = {"result": action(*args, **kwargs) if is_first_process() else None}
        except (RcjaxError, OSError) as error:
            outcome = {"error": str(error)}
        outcome = gather(outcome)[0]
        if "error" in outcome:
            raise RcjaxError(outcome["error"])
        return outcome["result"]

    return act


def in_any_process(flag: bool) -> jax.Array:
    """Whether any process's flag is set. Only reading the answer waits for the devices."""
    return _largest(np.full(jax.local_device_count(), flag, np.int32))


_largest = jax.pmap(lambda x: jax.lax.pmax(x, AXIS), AXIS, out_axes=None)
