"""What to do about the changes that hurt a model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rcjax.auditing.agenda import Agenda
from rcjax.auditing.commands import Commands, change_list
from rcjax.auditing.reading import by_harm, score_key
from rcjax.auditing.subjects import Subject
from rcjax.auditing.verdicts import LIMITS
from rcjax.auditing.words import counted, listed
from rcjax.changes.change import Change
from rcjax.changes.names import AT_INPUT, family_of, has_family
from rcjax.changes.turns import is_quarter_turn, is_turn, turn_and_rest
from rcjax.changes.warps import UniformWarp
from rcjax.core.counts import MIN_REPAIR_PHOTOS
from rcjax.evaluation.pairs import PAIRED

# What a repair calls the papers' distortions. It has no shift or zoom.
_FOR_REPAIR = {"R": "rotation:90"}
_HIGHER_EFFORT = {"fast": "normal", "normal": "best"}
_IN_PIXELS = "blur", "noise", "jpeg"
_POOR = 0.5  # A clean accuracy that no repair can make good.
_FEW_FLIPS = 0.2  # A model that is often unsure can flip nearly so many, and lose no accuracy.

Entry = Mapping[str, Any]


class _Step(NamedTuple):
    text: str
    command: str | None = None


def advise(
    model: Entry, subject: Subject, repairs: Sequence[Subject], agenda: Agenda, commands: Commands
) -> dict[str, Any]:
    """The "advice" of a model's entry, from its verdicts and its `repairs` in the same audit."""
    changes, hurts = agenda.changes, _with_verdict(model, "hurts")
    still = [name for name in hurts if subject.covers(name, changes[name])]
    warps = [name for name in hurts if isinstance(changes[name], UniformWarp)]
    new = [name for name in changes if name in hurts and name not in still + warps]
    # A repair against tilts is slow to fit and to run, so it is advised only by itself.
    if not new and "R" in warps and not any("rotation" in x for x in subject.repaired_against):
        new = ["R"]
    turns = [name for name in still if _has_turn(changes[name])]
    higher = _HIGHER_EFFORT.get(subject.effort) if turns else None
    new, still = _with_other_turns(new, changes), [x for x in still if not (higher and x in turns)]
    is_untried = new and not any(all(x.covers(n, changes[n]) for n in new) for x in repairs)
    repair = _repair(model, subject, new, higher, commands) if is_untried or higher else None
    if model["one_answer"]:
        finetune, steps = None, [_on_one_answer(model), repair]
    else:
        finetune = _finetune(model, subject, warps, commands)
        steps = [repair, finetune, *_remarks(model, subject, agenda, still)]
    return {
        "headline": _headline(model, hurts, needs_work=bool(new or warps)),
        "hurts": hurts,
        "command": repair and repair.command,
        "finetune_command": finetune and finetune.command,
        "steps": [step._asdict() for step in steps if step],
    }


def _with_verdict(model: Entry, verdict: str) -> list[str]:
    return [name for name in by_harm(model) if model["verdicts"][name] == verdict]


def _headline(model: Entry, hurts: list[str], *, needs_work: bool) -> str:
    name, count = model["name"], len(model["verdicts"])
    images = counted(model["images"]["none"], "image")
    if usual := model["one_answer"]:
        return (
            f"{name} gives one answer, {usual['answer']}, to {usual['images']:,} of {images}, so "
            "no change can be called harmless."
        )
    if not hurts:
        unsure, changes = _with_verdict(model, "unsure"), model["from_clean"]
        likely = [x for x in unsure if -changes[x]["difference"] >= LIMITS[score_key(model, x)][0]]
        if likely:
            return (
                f"With only {images}, it is too soon to tell if {name} is hurt by {listed(likely)}."
            )
        doubt = f", as far as {images} can show" if unsure else ""
        return f"For {name}, nothing needs repair{doubt}."
    share = "all" if len(hurts) == count else f"{len(hurts)} of the"
    which = listed(hurts) if len(hurts) <= 3 else f"{share} {count} changes"
    return f"{name} is {'hurt' if needs_work else 'still hurt'} by {which}."


def _on_one_answer(model: Entry) -> _Step:
    text = (
        "A model does that when its pixels are scaled wrongly, so check its mean and std. If the "
        "photos truly all have that answer, add some that don't"
    )
    can_label = model["task"] == "classes" and "top1" not in model
    return _Step(f"{text}{', or put them in a subfolder named after it' * can_label}.")


def _has_turn(change: Change) -> bool:
    return any(map(is_turn, (change, *change.parts)))


def _with_other_turns(names: list[str], changes: Mapping[str, Change]) -> list[str]:
    """If one quarter turn hurts, the others that were audited are repaired too."""

    def kind(change: Change) -> object:
        turn, rest = turn_and_rest(change)
        if is_quarter_turn(turn or change):
            return "quarter turn", turn and rest
        return change

    kinds = {kind(changes[name]) for name in names}
    return [name for name, change in changes.items() if kind(change) in kinds]


def _repair(
    model: Entry, subject: Subject, new: list[str], higher_effort: str | None, commands: Commands
) -> _Step:
    names = [_FOR_REPAIR.get(name, name) for name in (*subject.repaired_against, *new)]
    own = [
        x
        for x in names
        if not (has_family(x) or commands.shows(x))
        or model["descriptions"].get(x) == ""
        or x in subject.own_changes
    ]
    known = [x for x in names if x not in own]
    if not subject.repaired_against:
        text = "Repair it, which needs no labels."
    elif new:
        text = "Repair its host again, against the old changes and the new ones together."
    else:
        text = "Repair its host again."
    if higher_effort:
        text += " A higher effort may find more of the turns, but takes longer over each photo."
    if own:
        text += f" Only you can supply {listed(own)}, as you gave it before."
    has_news = higher_effort or {*known} - {*subject.repaired_against}
    if not subject.host or not commands.data or not has_news:
        others = change_list(name for name in names if name != PAIRED)
        given = [f"against {others}"] * bool(others) + ["with the pairs"] * (PAIRED in names)
        return _Step(f"{text} In Python, call rcjax.repair {listed(given)}.")
    has_pairs = any(map(commands.shows, known))
    if not commands.photos and not has_pairs:
        where = "the data" if commands.photos_are_audited else "the data's training split"
        return _Step(
            f"{text} That takes {MIN_REPAIR_PHOTOS} or more clean photos, but {where} has too "
            f"few. Give a folder of them to rcjax repair, with --against {change_list(known)}."
        )
    if new and "," in change_list(known):
        text += " Leave out any change that your photos never have, as each adds to the time."
    if commands.photos_are_audited and not has_pairs:
        text += " It learns from the audit's own photos, so you will need others to audit it on."
    effort = higher_effort or subject.effort
    return _Step(text, commands.repair(model["name"], subject.host, known, effort))


def _finetune(model: Entry, subject: Subject, warps: list[str], commands: Commands) -> _Step | None:
    is_poor = "top1" in model and model["interval"]["none"][1] < _POOR
    if not warps and not is_poor:
        return None
    if "outputs" in model:  # Fine-tuning makes a classifier.
        return _Step(
            f"A repair can't undo a shift or a zoom. To bear {listed(warps)}, train it on photos "
            "that are changed in that way."
        )
    if is_poor:
        text = "It is wrong on most clean photos, which no repair can mend. Fine-tuning may."
    elif subject.trained_on_warps:
        return _Step(
            f"It has already been trained against {listed(warps)}. More training steps or more "
            "photos may win back some of what is left."
        )
    else:
        text = f"Against random rotation, shift or scaling ({', '.join(warps)}), fine-tuning is "
        text += "the better tool."
    if not commands.can_finetune:
        return _Step(f"{text} It needs a folder with several labelled photos of each class.")
    if not subject.host:
        return _Step(f"{text} It needs a stored model, such as rcjax import makes.")
    text += " It makes a new model for the data's classes, so do it before any repair."
    return _Step(text, commands.finetune(model["name"], subject.host))


def _remarks(model: Entry, subject: Subject, agenda: Agenda, still: list[str]) -> Iterator[_Step]:
    if still:
        more = "one from more photos may win a little more"
        yield _Step(
            f"It was repaired against {listed(still)} already. A repair wins back only part of a "
            f"loss, and {more if subject.had_few_photos else 'repeating it would win no more'}."
        )
    hurts = [x for x in _with_verdict(model, "hurts") if x in model.get("agreement", ())]
    hurts = hurts if model["task"] == "classes" else []  # Labels can check no other.
    if mild := [name for name in hurts if model["flip_rate"][name] < _FEW_FLIPS]:
        yield _Step(
            f"Few answers flip under {listed(mild)}, and those may have been wrong anyway. If you "
            "can, check with labelled photos that there is a loss to repair."
        )
    if unsure := _with_verdict(model, "unsure"):
        most = max(-model["from_clean"][name]["interval"][0] for name in unsure)
        yield _Step(
            f"It would take more images to tell about {listed(unsure)}, which could cost up to "
            f"{100 * most:.0f} points."
        )
    hidden = [
        name
        for name, verdict in model["verdicts"].items()
        if verdict != "hurts"
        and family_of(name) in _IN_PIXELS
        and not agenda.changes[name].any_size
    ]
    if hidden and agenda.are_large:
        yield _Step(
            f"These photos shrink a lot on their way into the model, which hides {listed(hidden)}. "
            f"To count a strength in the model's own pixels, write {hidden[0]}{AT_INPUT}."
        )
