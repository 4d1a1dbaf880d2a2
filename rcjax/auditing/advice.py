"""Decides what to do about the changes that hurt a model. The templates put that into words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rcjax.auditing.agenda import Agenda
from rcjax.auditing.commands import Commands
from rcjax.auditing.models import AuditedModel
from rcjax.auditing.rows import Record, Row, ranked_rows
from rcjax.auditing.verdicts import LIMITS
from rcjax.auditing.wording import sentences
from rcjax.changes.change import Change
from rcjax.changes.names import COMMON, family_of, parse_changes
from rcjax.changes.turns import is_quarter_turn, is_tilt, is_turn, turn_and_rest
from rcjax.changes.warps import Warp
from rcjax.core.counts import MIN_REPAIR_PHOTOS
from rcjax.evaluation.pairs import is_paired
from rcjax.hosts.spatial.task import SpatialTask

_HIGHER_EFFORT = {"fast": "normal", "normal": "best"}
_TILTS = parse_changes("rotation:90")  # The repair that helps against R.
_IN_PIXELS = "motion", "defocus", "blur", "shot", "noise", "impulse", "pixelate", "jpeg"
_POOR_ACCURACY = 0.5  # On clean photos. No repair can make that good.
_FEW_FLIPS = 0.2  # A model that is often unsure can flip nearly so many, and lose no accuracy.
_ENOUGH_PHOTOS = 500  # To fit a repair on, besides those that it holds out.


class Step(NamedTuple):
    """One piece of advice: the template that words it, the facts for that, and a command."""

    template: str
    facts: Mapping[str, Any]
    command: str | None = None


def advise(
    entry: Record,
    model: AuditedModel,
    repairs: Sequence[AuditedModel],
    agenda: Agenda,
    commands: Commands,
) -> dict[str, Any]:
    """Makes the "advice" of a model's entry, from its verdicts and its `repairs` in the audit."""
    rows = ranked_rows(entry)
    hurts = {x.name: agenda.changes[x.name] for x in rows if x.verdict == "hurts"}
    covered = [name for name, change in hurts.items() if model.covers(change)]
    warps = [name for name, change in hurts.items() if isinstance(change, Warp)]
    new = _with_sibling_turns([hurts[x] for x in hurts if x not in covered + warps], agenda)
    if any(x.is_benchmark for x in new.values()):  # Nothing may learn from it.
        new = {name: x for name, x in new.items() if not x.is_benchmark} | {COMMON.name: COMMON}
    # A repair against tilts is slow to fit and to run, so it is advised only by itself.
    if not new and "R" in warps and not any(is_tilt(_turn_in(x)) for x in model.built_in.values()):
        new = _TILTS
    turns = [name for name in covered if is_turn(_turn_in(hurts[name]))]
    effort = _HIGHER_EFFORT.get(model.effort) if turns else None
    is_untried = new and not any(all(map(repair.covers, new.values())) for repair in repairs)
    repair = _repair(model, new, effort, commands) if is_untried or effort else None
    if entry["one_answer"]:
        finetune, steps = None, [Step("remark", {"kind": "one_answer"}), repair]
    else:
        finetune = _finetune(entry, model, warps, commands)
        covered = [name for name in covered if not (effort and name in turns)]
        steps = [repair, finetune, *_remarks(entry, model, rows, agenda, covered)]
    likely = [x.name for x in rows if x.verdict == "unsure" and x.loss >= LIMITS[x.metric][0]]
    headline = sentences("headline", entry=entry, hurts=hurts, likely=likely, fixable=new or warps)
    return {
        "headline": headline,
        "hurts": list(hurts),
        "command": repair and repair.command,
        "finetune_command": finetune and finetune.command,
        "steps": [
            {"text": sentences(template, entry=entry, model=model, **facts), "command": command}
            for template, facts, command in filter(None, steps)
        ],
    }


def _turn_in(change: Change) -> Change:
    """The turn of a sum that has one. Any other change is returned as it is."""
    return turn_and_rest(change)[0] or change


def _with_sibling_turns(changes: Sequence[Change], agenda: Agenda) -> dict[str, Change]:
    """If one quarter turn hurts, the others that were audited are repaired too."""

    def kind(change: Change) -> object:
        turn, rest = turn_and_rest(change)
        return ("quarter turn", turn and rest) if is_quarter_turn(turn or change) else change

    kinds = set(map(kind, changes))
    return {name: change for name, change in agenda.changes.items() if kind(change) in kinds}


def _repair(
    model: AuditedModel, new: dict[str, Change], effort: str | None, commands: Commands
) -> Step:
    """A repair starts from the host, so it has the old targets as well as the `new` ones."""
    wanted = model.targets | new
    built_in = {name: x for name, x in wanted.items() if x and not x.is_own}
    against = {name: x for name, x in built_in.items() if commands.pairs or not is_paired(x)}
    uses_pairs = any(map(is_paired, against.values()))
    facts = {"wanted": wanted, "against": against, "new": new, "effort": effort}
    if not model.host or not commands.source or not (effort or against.keys() - model.targets):
        return Step("repair", facts | {"kind": "only_in_python"})
    facts |= {"same_photos": commands.trains_on_audited_photos and not uses_pairs}
    if not commands.photos and not uses_pairs:
        return Step("repair", facts | {"kind": "too_few_photos", "least": MIN_REPAIR_PHOTOS})
    command = commands.repair(model.host, against, effort or model.effort)
    return Step("repair", facts | {"kind": "command"}, command)


def _finetune(
    entry: Record, model: AuditedModel, warps: list[str], commands: Commands
) -> Step | None:
    is_poor = "top1" in entry and entry["interval"]["none"][1] < _POOR_ACCURACY
    if not warps and not is_poor:
        return None
    if "outputs" in entry or isinstance(
        model.predictor.task, SpatialTask
    ):  # Fine-tuning would make a classifier of it.
        return Step("remark", {"kind": "train_it_yourself", "changes": warps})
    if model.trained_on_warps and not is_poor:
        return Step("remark", {"kind": "already_trained", "changes": warps})
    facts = {"is_poor": is_poor, "changes": warps, "has_data": commands.can_finetune}
    command = commands.finetune(model.host) if commands.can_finetune and model.host else None
    return Step("finetune", facts, command)


def _remarks(
    entry: Record, model: AuditedModel, rows: list[Row], agenda: Agenda, covered: list[str]
) -> Iterator[Step]:
    unlabelled = [x.name for x in rows if x.verdict == "hurts" and x.metric == "agreement"]
    can_label = model.predictor.task.takes_labels
    few_flips = [name for name in unlabelled if can_label and entry["flip_rate"][name] < _FEW_FLIPS]
    in_pixels = [name for name in agenda.changes if family_of(name) in _IN_PIXELS]
    hidden = [x for x in in_pixels if entry["verdicts"][x] != "hurts"]
    hidden = [x for x in hidden if agenda.large_photos and not agenda.changes[x].any_size]
    changes_by_kind = {
        "already_repaired": covered,
        "check_with_labels": few_flips,
        "unsure": [x.name for x in rows if x.verdict == "unsure"],
        "hidden_by_shrinking": hidden,
    }
    few_photos = model.predictor.report.get("photos", _ENOUGH_PHOTOS) < _ENOUGH_PHOTOS
    for kind, changes in changes_by_kind.items():
        if changes:
            yield Step("remark", {"kind": kind, "changes": changes, "few_photos": few_photos})
