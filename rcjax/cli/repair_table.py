"""The table that ends a repair, and what to make of it."""

import math
from collections.abc import Mapping
from typing import Any

from rcjax.cli.tables import skipped_line

_GUIDES = {"host": "the host's own features", "pixels": "the pixels"}
_MATCH = (
    "A photo agrees if its boxes or its mask match by three quarters or more. An audit gives the "
    "mAP or the mean IoU."
)


def format_repair(report: dict[str, Any]) -> str:
    """What a repair that has just been fitted found in the field, its table, and its verdict."""
    from rcjax.auditing.wording import paragraphs  # Only now, so that --help stays quick.

    field = report.get("field")
    parts = ["\n".join(paragraphs("field", **field))] if field else []
    parts += [_table(report)] if len(report["changes"]) > 1 else []
    parts += skipped_line(report, "repair.json")
    if field and any(group.get("repair") for group in field["groups"]):
        return "\n\n".join([*parts, _field_verdict(report)])
    nothing = "There is nothing to repair, so the result answers exactly as its host does."
    is_idle = field and not any(row.get("kept") for row in report["changes"].values())
    return "\n\n".join([*parts, nothing if is_idle else _verdict(report, report["times"])])


def _table(report: dict[str, Any]) -> str:
    rows, held_out, times = report["changes"], report["held_out"], report["times"]
    width = 2 + max(map(len, ["change", *rows]))
    lines = [
        f"Agreement (%) with the host's answer on the clean photo, on {held_out} held-out photos",
        f"{'change':<{width}}{'before':>8}{'after':>8}{'interval':>12}{'found':>8}{'time':>7}"
        "  repair",
    ]
    for name, row in rows.items():
        before, after, found = (
            f"{100 * row[key]:.1f}" if key in row else "-" for key in ("before", "after", "found")
        )
        interval = " to ".join(f"{100 * bound:.0f}" for bound in row["interval"])
        time = f"{times[name]:.1f}x" if name in times else "-"
        cells = f"{before:>8}{after:>8}{interval:>12}{found:>8}{time:>7}"
        lines.append(f"{name:<{width}}{cells}  {_method(report, name)}".rstrip())
    notes = [
        "interval: of `after`, at 95%; found: how often the model names the change correctly; "
        "time: against the host's, on this machine"
        + ", and left out where repeated runs disagreed"
        * (len(times) < len(rows)),
        *_mean_changes(rows),
        *[_MATCH] * (report.get("task") in ("boxes", "masks")),
        *_guide(report),
    ]
    if left_out := [name for name, row in rows.items() if not row.get("kept", True)]:
        notes.append(f"Not repaired, and never named by the model: {', '.join(left_out)}.")
    if held_out < 100:
        notes.append(
            f"One photo is worth {100 / held_out:.1f} points here, so these figures are rough. A "
            "repair works best with 1,000 photos."
        )
    return "\n".join([*lines, *notes])


def _field_verdict(report: dict[str, Any]) -> str:
    field, on_clean = report["field"], 1 - report["changes"]["none"]["after"]
    text = f"It alters {100 * field['altered']:.0f}% of the answers on the field photos, and "
    text += f"{100 * on_clean:.1f}% on clean ones."
    if confidence := field.get("confidence"):
        before, after = (f"{100 * x:.0f}%" for x in confidence)
        text += f" The mean confidence on the field photos goes from {before} to {after}."
    is_spatial = report.get("task") in ("boxes", "masks")
    labelled = (
        f"that have their {report['task']}" if is_spatial else "in a subfolder for each class"
    )
    return (
        f"{text} Only labels can show the gain. With field photos {labelled}, "
        "`rcjax audit HOST REPAIRED --data OTHER_CLEAN_PHOTOS --like FIELD --out DIR` checks it."
    )


def _mean_changes(rows: dict[str, Any]) -> list[str]:
    if "mean_change" not in rows["none"]:
        return []
    moves = ("{} {:.3g} to {:.3g}".format(name, *row["mean_change"]) for name, row in rows.items())
    return [f"The outputs' mean absolute change, before and after the repair: {', '.join(moves)}."]


def _method(report: dict[str, Any], name: str) -> str:
    row = report["changes"][name]
    if name == "none":
        return ""
    if not row["kept"]:
        return "left out" + ": its lens doesn't help" * ("has_no_upright" not in report)
    if "parts" in row:
        return "both, as above"
    if "stacks" in row:
        return _stacks(row["stacks"])
    if report["averages"]:
        return f"averaged over {report['averages']} turns"
    error = row.get("median_error")
    return "turned back" + ("" if error is None else f", median error {error:.1f} degrees")


def _stacks(stacks: list[list[str]]) -> str:
    counts = " to ".join(dict.fromkeys(str(f(map(len, stacks))) for f in (min, max)))
    lenses = "lens on the pixels" + (f", then on {counts} of the layers" if any(stacks) else "")
    return lenses + (f", for each of {len(stacks)} bands" if len(stacks) > 1 else "")


def _guide(report: dict[str, Any]) -> list[str]:
    if "guide" not in report:
        return []
    guide = report["guide"]
    no_upright = (
        "These photos seem to have no upright, as no guide that was tried finds their turn more "
        "often than chance. If they do have one, more photos or a higher --effort or --budget may "
        "find it."
    )
    if "has_no_upright" in report:
        return [no_upright]
    if report["averages"]:
        return [
            f"{no_upright} The host is averaged over {report['averages']} turns instead, and under "
            "a turn `after` compares the model with its own answer on the clean photo."
        ]
    text = f"The guide reads {_GUIDES.get(guide['name'], guide['name'])}"
    if "adapted" in guide:
        how = "adapted to these photos" if guide["adapted"] else "as adapting it gained nothing"
        text += f". It is the one that comes with rcjax, {how}"
    text += ". Its first guess is right, to the nearest quarter turn, for "
    text += f"{100 * guide['accuracy']:.0f}% of the photos."
    if "small" in guide:
        text += f" A small guide, right for {100 * guide['small']:.0f}%, is asked first."
    if guide["trial"]:
        scores = (f"{100 * x:.0f}% with {_GUIDES.get(n, n)}" for n, x in guide["trial"].items())
        text += f" It was picked in a shorter trial first, which gave {' and '.join(scores)}."
    return [text]


def _verdict(report: dict[str, Any], times: Mapping[str, float]) -> str:
    """Agreement overstates both the gain and the loss, as some of the host's answers are wrong."""
    kept = [name for name, row in report["changes"].items() if row.get("kept")]
    if not kept:
        return "It is not worth using: nothing helps, so it answers exactly as its host does."
    if report["worth_shipping"] is None:
        return (
            "It may not be worth using: its gain is within chance on so few photos, so check it on "
            "others first with `rcjax audit HOST REPAIRED --data PHOTOS --out report/`."
        )
    if not report["gain_is_sure"]:
        return "It is not worth using: it gains no more over its host than chance would."
    gain, loss = report["gain"], 1 - report["changes"]["none"]["after"]
    time = _time([times.get(name, 0) for name in ("none", *kept)])
    if report.get("averages"):  # No photo is then cleaner than its turned copy.
        return (
            f"It is worth using if a turn shouldn't change the answer: it gains {100 * gain:.0f} "
            f"points of agreement, and alters {100 * loss:.1f}% of the answers on clean photos."
            f"{time}"
        )
    share = f"more than {math.ceil(100 * report['break_even'])}% of your photos are changed"
    worth = "worth using" + f" if {share}" * bool(loss)
    return (
        f"It is {worth if report['worth_shipping'] else f'not worth using, unless {share}'}: it "
        f"gains {100 * gain:.0f} points on average over the changes, and alters "
        f"{100 * loss:.1f}% of the answers on clean ones.{time}"
    )


def _time(ratios: list[float]) -> str:
    """A range would mislead if one of its ends might be missing."""
    ends = " to ".join(dict.fromkeys(f"{x:.1f}" for x in (min(ratios), max(ratios))))
    return f" It takes {ends} times as long." if all(ratios) else ""
