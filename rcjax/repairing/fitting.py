"""From a host and photos to a repair: the restorer first, as the orienter looks through it."""

from typing import Any

import jax

from rcjax.changes.turns import is_tilt, turn_and_rest
from rcjax.hosts.host import Host
from rcjax.repairing.examples import Examples
from rcjax.repairing.orienting.dinov2 import dinov2_encoder
from rcjax.repairing.orienting.efforts import EFFORTS
from rcjax.repairing.orienting.fitting import fit_orienter
from rcjax.repairing.repair import Repair
from rcjax.repairing.restoring.fitting import fit_restorer
from rcjax.repairing.restoring.restorer import RestoredHost
from rcjax.repairing.workspace import Workspace


def fit_repair(
    host: Host, examples: Examples, effort_name: str, work: Workspace
) -> tuple[Repair, dict[str, Any]]:
    """The repair, and what its parts chose, for the report."""
    any_angle = any(map(is_tilt, examples.turns.values()))
    effort = EFFORTS[effort_name][any_angle]
    # A download that fails should do so before any work.
    dinov2 = dinov2_encoder(effort, any_angle=any_angle) if examples.turns and effort.side else None

    model = RestoredHost(host, jax.device_put(host.variables))
    restorer, rows = fit_restorer(model, examples, work)
    report = {"effort": effort_name, "changes": rows}
    if not examples.turns:
        return Repair(host, None, restorer), report

    model = model.replace(restorer=restorer)
    orienter, choices = fit_orienter(model, dinov2, examples, effort, work)
    known = {*Repair(host, orienter, restorer).changes}
    sides = map(turn_and_rest, examples.changes.values())
    sums = tuple((x.name, y.name) for x, y in sides if x and {x.name, y.name} <= known)
    return Repair(host, orienter, restorer, sums), report | choices
