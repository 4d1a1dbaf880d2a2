"""An audit's scores in a few plain sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

from rcjax.auditing.reading import by_harm
from rcjax.auditing.words import counted, points

Entry = Mapping[str, Any]


def summarise(models: Sequence[Entry], comparisons: Sequence[Entry]) -> list[str]:
    """A few sentences on each model, then on how each differs from the first."""
    against_first = [c for c in comparisons if c["first"] == models[0]["name"]]
    return [*map(_what_hurts, models), *(_what_helped(x, models[0]) for x in against_first)]


def _what_hurts(model: Entry) -> str:
    name, changes, images = model["name"], model["from_clean"], model["images"]
    worst, *others = by_harm(model)[:2]
    second = [x for x in others if changes[x]["difference"] < 0]
    is_hurt = model["verdicts"][worst] == "hurts"
    suffers = f"{'is hurt most by' if is_hurt else 'does worst under'} {_named(model, worst)}"
    if "top1" not in model:
        flips = model["flip_rate"]
        if not flips[worst] and not is_hurt:
            return f"{name} keeps every answer under every distortion."
        text = f"{name} {suffers}, which flips {flips[worst]:.1%} of its answers."
        text += _at_worst(model, worst)
        return text + "".join(f" Next is {_named(model, x)}, with {flips[x]:.1%}." for x in second)
    text = f"{name} gets {model['top1']['none']:.1%} of {counted(images['none'], 'clean image')}"
    if changes[worst]["difference"] >= 0 and not is_hurt:
        return f"{text} right. No distortion lowers that."
    text += f" right. It {suffers}, which costs {points(changes[worst], -1)}."
    text += _at_worst(model, worst)
    if changes[worst]["interval"][1] >= 0 and not is_hurt:
        return f"{text} On {counted(images[worst], 'image')}, chance could explain that."
    for x in second:
        text += f" Next is {_named(model, x)}, at {-100 * changes[x]['difference']:.1f} points."
    return text


def _at_worst(model: Entry, name: str) -> str:
    if not (curve := model["curves"].get(name)):
        return ""
    differences = (each["difference"] for each in curve["from_clean"])
    change, step = min(zip(differences, curve["values"], strict=True))
    return f" At a strength of {step:g}, it costs {-100 * change:.1f} points." * (change < 0)


def _what_helped(comparison: Entry, model: Entry) -> str:
    first, second, changes = (comparison[key] for key in ("first", "second", "differences"))
    clear = {name: c["difference"] for name, c in changes.items() if c["p"] < 0.05}
    if not clear:
        return f"{second} and {first} differ by no more than chance would explain."
    parts = []
    for verb, sign in {"gains": 1, "loses": -1}.items():
        most = max(clear, key=lambda name: sign * clear[name])
        if sign * clear[most] > 0:
            where = "on clean images" if most == "none" else f"under {_named(model, most)}"
            parts.append(f"{verb} most {where}: {points(changes[most], sign)}")
        else:
            parts.append(f"{verb} nowhere by more than chance would explain")
    return f"Against {first}, {second} {parts[0]}. It {parts[1]}."


def _named(model: Entry, name: str) -> str:
    return f"{words} ({name})" if (words := model["descriptions"][name]) else name
