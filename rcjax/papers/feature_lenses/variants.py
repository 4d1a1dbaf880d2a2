"""From a lenses config's `method` section to a `Method`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from ml_collections import ConfigDict

from rcjax.changes.change import Change
from rcjax.changes.turns import TURNS
from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.hosts.host import Host
from rcjax.hosts.network_host import NetworkHost
from rcjax.models.network import Network
from rcjax.papers.feature_lenses.baselines.dataaug import dataaug
from rcjax.papers.feature_lenses.baselines.oriented import ORN, BackRotationCNN
from rcjax.papers.feature_lenses.baselines.xlayer import what_xlayer_reads, xlayer
from rcjax.papers.feature_lenses.changes import ANY_ANGLE, CHANGES, SCALES
from rcjax.papers.feature_lenses.contrasts import contrast
from rcjax.papers.feature_lenses.frozen_host import block_shapes, check_has_block, encoder
from rcjax.papers.feature_lenses.method import Lenses, what_lenses_read
from rcjax.papers.rccnn.method import rccnn
from rcjax.papers.rccnn.views import Views
from rcjax.training.step import Method

# A method, and the frozen part of its step if it has one.
Parts = tuple[Method, Callable[..., Any] | None]


def make_method(config: ConfigDict, host: Host) -> Parts:
    check_has_block(host)
    builders: dict[str, Callable[..., Parts]] = {
        "lenses": _lenses,
        "xlayer": _xlayer,
        "dataaug": _dataaug,
        "orn": functools.partial(_upright, ORN),
        "rp_rf": functools.partial(_upright, BackRotationCNN),
    }
    return builders[config.method.name](config, host, training_changes(config.method))


def training_changes(method: ConfigDict) -> dict[str, Change]:
    if not (method.turns or method.scales):
        raise RcjaxError("There is nothing to train for. Set method.turns or method.scales.")
    if method.any_angle and not method.turns:
        raise RcjaxError("method.any_angle needs method.turns.")
    names = [*(TURNS if method.turns else ["none"]), *(SCALES if method.scales else [])]
    changes = CHANGES | ANY_ANGLE if method.any_angle else CHANGES
    return {name: changes[name] for name in names}


def make_lenses(settings: ConfigDict, host: Host, changes: Iterable[str]) -> Lenses:
    _, height, width, _ = block_shapes(host, host.preprocessing.crop).output.shape
    if "tac" in settings.loss.split("+") and settings.k > height * width:
        raise RcjaxError(
            f"method.k is {settings.k}, but the host's last map is only {height} x {width}. "
            "Lower it, or use a host with a larger input."
        )
    return Lenses(
        host,
        list(changes),
        contrast(settings),
        settings.groups,
        settings.upright_prior,
        residual=settings.start == "identity",
        turn_gain=settings.turn_gain,
    )


def _lenses(config: ConfigDict, host: Host, changes: dict[str, Change]) -> Parts:
    method = make_lenses(config.method, host, changes).method()
    keep = what_lenses_read if config.method.start == "random" else lambda _, block: block
    return method, encoder(host, changes, config.seed, keep)


def _xlayer(config: ConfigDict, host: Host, changes: dict[str, Change]) -> Parts:
    return xlayer(host, list(changes)), encoder(host, changes, config.seed, what_xlayer_reads)


def _dataaug(config: ConfigDict, host: Host, changes: dict[str, Change]) -> Parts:
    if not isinstance(host, NetworkHost):
        raise RcjaxError("dataaug trains the host's network anew, so that must be one of our own.")
    return dataaug(host.network.clone(axis_name=parallel.AXIS), _views(config, host), changes), None


def _upright(
    build: Callable[..., Network], config: ConfigDict, host: Host, changes: dict[str, Change]
) -> Parts:
    """A network of its own, which never sees the changes."""
    return rccnn(build(num_classes=len(host.classes)), _views(config, host), weights={}), None


def _views(config: ConfigDict, host: Host) -> Views:
    """The host's own augmentation."""
    transform = TRAIN_TRANSFORMS[config.host.transform]
    return Views(host.preprocessing, transform, count=1, mirror=config.host.mirror)
