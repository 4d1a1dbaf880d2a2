"""Builds the `Method` that a lenses config names: the lenses, or one of their baselines."""

import functools

from ml_collections import ConfigDict

from rcjax.changes.change import Change
from rcjax.changes.turns import TURNS
from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.hosts.host import Host
from rcjax.hosts.network_host import NetworkHost
from rcjax.papers.feature_lenses.baselines.dataaug import dataaug
from rcjax.papers.feature_lenses.baselines.oriented import ORN, BackRotationCNN
from rcjax.papers.feature_lenses.baselines.xlayer import what_xlayer_reads, xlayer
from rcjax.papers.feature_lenses.changes import ANY_ANGLE, CHANGES, SCALES
from rcjax.papers.feature_lenses.frozen_host import Encode, check_takes_lenses, encoder
from rcjax.papers.feature_lenses.method import Lenses, what_lenses_read
from rcjax.papers.rccnn.method import rccnn
from rcjax.papers.rccnn.views import Views
from rcjax.training.step import Method

_UPRIGHT_NETWORKS = {"orn": ORN, "rp_rf": BackRotationCNN}  # They never see the changes.


def make_method(config: ConfigDict, host: Host) -> tuple[Method, Encode | None]:
    """Returns the method, and the part of its step that only runs the host, if it has one."""
    check_takes_lenses(host)
    settings, changes = config.method, training_changes(config.method)
    encode = functools.partial(encoder, host, changes, config.seed)
    if settings.name == "lenses":
        method = Lenses(host, changes, settings).method()
        return method, encode(what_lenses_read) if settings.start == "random" else encode()
    if settings.name == "xlayer":
        return xlayer(host, changes), encode(what_xlayer_reads)

    transform = TRAIN_TRANSFORMS[config.host.transform]
    views = Views(host.preprocessing, transform, count=1, mirror=config.host.mirror)
    if settings.name in _UPRIGHT_NETWORKS:
        network = _UPRIGHT_NETWORKS[settings.name](num_classes=len(host.classes))
        return rccnn(network, views, weights={}), None
    if not isinstance(host, NetworkHost):
        raise RcjaxError("dataaug trains the host's network anew, so that must be one of our own.")
    return dataaug(host.network.clone(axis_name=parallel.AXIS), views, changes.values()), None


def training_changes(method: ConfigDict) -> dict[str, Change]:
    """The changes that a run trains for, starting with "none"."""
    if not (method.turns or method.scales):
        raise RcjaxError("There is nothing to train for. Set method.turns or method.scales.")
    if method.any_angle and not method.turns:
        raise RcjaxError("method.any_angle needs method.turns.")
    names = [*(TURNS if method.turns else ["none"]), *(SCALES if method.scales else [])]
    changes = CHANGES | ANY_ANGLE if method.any_angle else CHANGES
    return {name: changes[name] for name in names}
