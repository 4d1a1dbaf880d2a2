"""Whether the figures earn a repair a verdict, and that verdict in words."""

import math
from collections.abc import Container, Iterator, Mapping
from typing import Any

from rcjax.auditing.commands import change_list
from rcjax.auditing.subjects import Subject
from rcjax.auditing.words import counted, listed, points

_NOTABLY_SLOWER, _MUCH_SLOWER = 1.5, 4
_NAMED_CLASSES = 5


def decide(
    shipping: Mapping[str, Any], repair: Subject, *, is_usual: bool, collapsed: Container[str]
) -> dict[str, Any]:
    """The final "worth_shipping", a "headline", and the "reasons" for it.

    A repair may be worth shipping for the changes that the user chose, but none is turned down
    while another of its changes might justify it. The `collapsed` models give one answer.
    """
    worth, untried, doubt = shipping["worth_shipping"], shipping["untried"], None
    reasons = list(_reasons(shipping))
    if repair.could_be_quicker and _slowdown(shipping, "clean") >= _MUCH_SLOWER:
        reasons.append("A repair with --effort fast would be quicker, but finds fewer turns.")
    if not shipping["gains"] or (untried and (is_usual or not worth)):
        doubt = _to_try(untried or repair.repaired_against, repair)
    elif shipping["host"] in collapsed or (worth and shipping["repair"] in collapsed):
        doubt = "it or its host gives one answer to nearly every photo."
    elif worth and not repair.knows_its_photos:
        doubt = (
            "it has no record of the photos that it learned from, as a new repair would. If none "
            f"of them is in this audit, then {_headline(shipping)}"
        )
    if doubt:
        headline = f"There is no verdict on {shipping['repair']}: {doubt}"
        return {"worth_shipping": None, "headline": headline, "reasons": reasons}
    scope = f" That says nothing of {listed(untried)}, which was not tried." if untried else ""
    return {"headline": _headline(shipping) + scope, "reasons": reasons}


def _to_try(untried: list[str], repair: Subject) -> str:
    known = [name for name in untried if name in repair.built_in]
    paired = [name for name in untried if name in repair.on_pairs]
    own = [name for name in untried if name not in known + paired]
    needs = [f"--against {change_list(known)}"] * bool(known)
    needs += ["--pairs BEFORE AFTER"] * bool(paired)
    needs += [f"your function for {listed(own)}, in `against` in Python"] if own else []
    return f"it was fitted for {listed(untried)}, which was not tried. Give {listed(needs)}."


def _headline(shipping: Mapping[str, Any]) -> str:
    repair, host = shipping["repair"], shipping["host"]
    if shipping["worth_shipping"] is None:
        return f"It takes more photos to tell if {repair} is worth shipping in place of {host}."
    if not shipping["gain_is_sure"]:
        return f"{repair} is not worth shipping: it gains no more over {host} than chance would."
    share = f"more than {math.ceil(100 * shipping['break_even'])}% of your photos are changed"
    if not shipping["worth_shipping"]:
        return f"{repair} is not worth shipping in place of {host}, unless {share}."
    slower = _slowdown(shipping, "clean")
    conditions = [share] * bool(shipping["break_even"])
    conditions += [f"you can afford {slower:.1f} times the time"] * (slower >= _NOTABLY_SLOWER)
    when = f", if {listed(conditions)}" if conditions else ""
    return f"{repair} is worth shipping in place of {host}{when}."


def _reasons(shipping: Mapping[str, Any]) -> Iterator[str]:
    gains, clean, classes = shipping["gains"], shipping["clean"], shipping["classes"]
    if gains:
        amount = f"{100 * abs(shipping['gain']):.1f} points{' on average' * (len(gains) > 1)}"
        yield f"It {'loses' if shipping['gain'] < 0 else 'gains'} {amount} under {listed(gains)}."
    for name, change in shipping["losses"].items():
        yield f"It loses {points(change, -1)} under {name}."
    if not shipping["labelled"]:
        yield f"On clean photos it alters {abs(clean['difference']):.1%} of the host's answers."
    elif clean["difference"] > 0:
        yield f"On clean photos it gains {points(clean, 1)}."
    else:
        yield f"On clean photos it loses {points(clean, -1)}."
    if classes:
        named = [
            f"{x['class'].split(',')[0]} ({x['host'] - x['repair']} of {x['images']} lost)"
            for x in classes[:_NAMED_CLASSES]
        ]
        more = [counted(len(classes) - len(named), "other")] * (len(classes) > len(named))
        yield f"The classes that lose clean photos are {listed(named + more)}."
    for kind in ("clean", "changed"):
        if times := shipping["milliseconds"].get(kind):
            yield (
                f"It takes {_slowdown(shipping, kind):.1f} times as long on a {kind} photo "
                f"({times['repair']:.1f} ms against {times['host']:.1f})."
            )
        elif gains:
            yield f"Its time on a {kind} photo is left out, as repeated runs disagreed."


def _slowdown(shipping: Mapping[str, Any], photos: str) -> float:
    """It is 0 if it isn't known."""
    times = shipping["milliseconds"].get(photos)
    return times["repair"] / times["host"] if times else 0
