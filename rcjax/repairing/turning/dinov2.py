"""DINOv2, whose features tell which way up a photo is far better than a classifier's do."""

from rcjax.core.errors import RcjaxError
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Tap
from rcjax.hosts.importers.saved import SavedModel
from rcjax.hosts.importers.table import run_importer
from rcjax.hosts.network_host import NetworkHost

NAME = "hf:facebook/dinov2-small"


def open_dinov2(side: int) -> NetworkHost:
    """For pictures of `side` pixels."""
    try:
        host = run_importer(SavedModel(NAME)).host
    except RcjaxError as error:
        raise RcjaxError(
            f"{error}\nA repair against turns needs DINOv2. Try again when it can be downloaded, "
            'or pass --effort fast (effort="fast" in Python), which needs no download but finds '
            "fewer turns."
        ) from error
    assert isinstance(host, NetworkHost)
    fit = Preprocessing(side, side, host.preprocessing.mean, host.preprocessing.std)
    return NetworkHost(host.network, host.variables, fit)


def taps_of(network: NetworkHost, *, any_angle: bool) -> tuple[Tap, ...]:
    """Blocks 8, 10 and 12 of its twelve. Block 4 still knows an edge's exact direction."""
    depth = len(network.taps) - 1  # The first tap is that of the patches.
    sixths = (2, 4, 5, 6) if any_angle else (4, 5, 6)
    return tuple(dict.fromkeys(network.taps[depth * n // 6] for n in sixths))
