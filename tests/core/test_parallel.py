import inspect

import jax
import pytest

from rcjax.core import parallel

pytestmark = pytest.mark.every_jax


@pytest.mark.parametrize(
    ("coordinator", "bound"),
    [("127.0.0.1:1", "127.0.0.1:1"), ("localhost:1", "localhost:1"), ("node1:1", None)],
)
def test_a_coordinator_on_loopback_listens_only_there(coordinator, bound, monkeypatch):
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: given.update(options))
    with parallel.cluster(coordinator, 2, 0):
        assert given["coordinator_bind_address"] == bound


def test_a_process_tells_jax_which_gpus_are_its_own(monkeypatch):
    signature, given = inspect.signature(jax.distributed.initialize), {}

    def initialize(*arguments, **options):
        given.update(signature.bind(*arguments, **options).arguments)

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    with parallel.cluster("127.0.0.1:1", 2, 1, [2, 3]):
        assert (given["process_id"], given["local_device_ids"]) == (1, [2, 3])
