"""From a host and photos to a repair: the restorer first, as the orienter looks through it."""

from typing import Any

import jax

from rcjax.changes.turns import is_tilt, turn_and_rest
from rcjax.core.progress import part, shares
from rcjax.hosts.host import Host
from rcjax.repairing.examples import Examples
from rcjax.repairing.field.diagnosis import Diagnosis
from rcjax.repairing.field.fitting import fit_field
from rcjax.repairing.orienting.dinov2 import dinov2_encoder
from rcjax.repairing.orienting.efforts import EFFORTS
from rcjax.repairing.orienting.fitting import fit_orienter
from rcjax.repairing.repair import Repair
from rcjax.repairing.restoring.fitting import describe_stacks, fit_cases, fit_restorer, warnings_for
from rcjax.repairing.restoring.passes import Passes
from rcjax.repairing.restoring.restorer import RestoredHost, Restorer
from rcjax.repairing.restoring.stack_fitting import StackFitter
from rcjax.repairing.restoring.targets import find_targets
from rcjax.repairing.workspace import Workspace

_STACKS_PER_ORIENTER = 3  # About what it takes to fit.


def fit_repair(
    host: Host, examples: Examples, field: Diagnosis | None, effort_name: str, work: Workspace
) -> tuple[Repair, dict[str, Any]]:
    """The repair, and what its parts chose, for the report. `examples` have the field's changes."""
    any_angle = any(map(is_tilt, examples.turns.values()))
    effort = EFFORTS[effort_name][any_angle]
    # A download that fails should do so before any work.
    dinov2 = None
    if examples.turns and effort.side:
        dinov2 = dinov2_encoder(effort.side, effort.views, any_angle=any_angle)

    model = RestoredHost(host, jax.device_put(host.variables))
    stacks = sum(len(change.bands()) for change in examples.degradations.values())
    with part(stacks / (stacks + _STACKS_PER_ORIENTER) if examples.turns else 1):
        restorer, report = _restorer(model, examples, field, work)
    report["effort"] = effort_name
    if not examples.turns:
        return Repair(host, None, restorer), report

    model = model.replace(restorer=restorer)
    orienter, choices = fit_orienter(model, dinov2, examples, effort, work)
    known = {*Repair(host, orienter, restorer).changes}
    sides = map(turn_and_rest, examples.changes.values())
    sums = tuple((x.name, y.name) for x, y in sides if x and {x.name, y.name} <= known)
    return Repair(host, orienter, restorer, sums), report | choices


def _restorer(
    model: RestoredHost, examples: Examples, field: Diagnosis | None, work: Workspace
) -> tuple[Restorer | None, dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {name: {} for name in examples.degradations}
    report: dict[str, Any] = {"changes": rows} | ({"field": field.record()} if field else {})
    if not rows and not (field and any(x.finding != "harmless" for x in field.groups)):
        return None, report
    named = {x: examples.changes[x] for x in rows if not (field and x in field.changes)}
    passes = Passes(model)
    groups = sum(x.finding != "harmless" for x in field.groups) if field else 0
    plan = shares([0.4, sum(len(x.bands()) for x in named.values()), 1.5 * groups, 0.6])

    with part(plan[0]):
        targets = find_targets(passes, examples)
    fitter = StackFitter(work, passes, targets)
    for name, warning in warnings_for(fitter, examples, named).items():
        rows[name]["warning"] = warning
    with part(plan[1]):
        cases = fit_cases(fitter, examples, named)
    if field:
        with part(plan[2]):
            found, ways = fit_field(fitter, examples, field)
        cases += found
        for group, way in zip(report["field"]["groups"], ways, strict=True):
            group["repair"] = way
    for name, row in rows.items():
        row |= describe_stacks(cases, name)
    return fit_restorer(work, examples, cases), report
