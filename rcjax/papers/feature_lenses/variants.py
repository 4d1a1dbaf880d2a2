"""From a lenses config's `method` section to a `Method`."""

import functools
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.losses import mae_loss, mse_loss, tac_loss
from rcjax.hosts.host import Host
from rcjax.models.network import Network
from rcjax.models.resnet import ResNet
from rcjax.papers.feature_lenses.baselines.dataaug import dataaug
from rcjax.papers.feature_lenses.baselines.oriented import ORN, BackRotationCNN
from rcjax.papers.feature_lenses.baselines.xlayer import what_xlayer_reads, xlayer
from rcjax.papers.feature_lenses.changes import CHANGES, SCALES, TURNS, Change
from rcjax.papers.feature_lenses.frozen_host import block_shapes, encoder
from rcjax.papers.feature_lenses.method import Contrast, lenses, what_lenses_read
from rcjax.papers.rccnn.method import Views, rccnn
from rcjax.training.config.user_code import choose_function
from rcjax.training.step import Method

# A method, and the frozen part of its step if it has one.
Parts = tuple[Method, Callable[..., Any] | None]


def make_method(config: ConfigDict, host: Host) -> Parts:
    if not isinstance(host.network, ResNet):
        raise RcjaxError(f"The paper's lenses need a ResNet, not a {type(host.network).__name__}.")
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
    return {name: CHANGES[name].widened() if method.any_angle else CHANGES[name] for name in names}


def _lenses(config: ConfigDict, host: Host, changes: dict[str, Change]) -> Parts:
    _, height, width, _ = block_shapes(host, host.preprocessing.crop).output.shape
    if "tac" in config.method.loss.split("+") and config.method.k > height * width:
        raise RcjaxError(
            f"method.k is {config.method.k}, but the host's last map is only {height} x {width}. "
            "Lower it, or use a host with a larger input."
        )
    settings = config.method
    method = lenses(
        host, list(changes), contrast(settings), settings.groups, settings.upright_prior
    )
    return method, encoder(host, changes, config.seed, what_lenses_read)


def contrast(method: ConfigDict) -> Contrast:
    tac = functools.partial(tac_loss, k=method.k, overshoot=method.overshoot)
    losses: dict[str, Contrast] = {
        "tac": tac,
        "mse": mse_loss,
        "mae": mae_loss,
        "mse+tac": lambda x, y: (mse_loss(x, y) + tac(x, y)) / 2,
        "mae+tac": lambda x, y: (mae_loss(x, y) + tac(x, y)) / 2,
    }
    return choose_function(losses, method.loss, "method.loss")


def _xlayer(config: ConfigDict, host: Host, changes: dict[str, Change]) -> Parts:
    return xlayer(host, list(changes)), encoder(host, changes, config.seed, what_xlayer_reads)


def _dataaug(config: ConfigDict, host: Host, changes: dict[str, Change]) -> Parts:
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
