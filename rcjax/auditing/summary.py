"""An audit in a few plain sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

DESCRIPTIONS = {
    "none": "no change",
    "R": "rotation by up to 90°",
    "T": "a shift of up to a fifth of the side",
    "S": "scaling by 0.7 to 1.2",
    "RTS": "a mix of rotation, shift and scaling",
    "rot90": "a quarter turn to the left",
    "rot180": "a half turn",
    "rot270": "a quarter turn to the right",
    "scale-1/2": "shrinking to half the size",
    "scale-1/3": "shrinking to a third of the size",
}

Entry = Mapping[str, Any]


def summarise(models: Sequence[Entry], comparisons: Sequence[Entry]) -> list[str]:
    """A few sentences on each model, then on how each differs from the first."""
    against_first = [c for c in comparisons if c["first"] == models[0]["name"]]
    return [*map(_what_hurts, models), *map(_what_helped, against_first)]


def _what_hurts(model: Entry) -> str:
    name, changes = model["name"], model["from_clean"]
    worst, second = sorted(list(changes)[1:], key=lambda d: changes[d]["difference"])[:2]
    if "top1" not in model:
        flips = model["flip_rate"]
        if not flips[worst]:
            return f"{name} keeps every answer under every distortion."
        return (
            f"{name} is hurt most by {_words(worst)}, which flips {flips[worst]:.1%} of its "
            f"answers. Next is {_words(second)}, with {flips[second]:.1%}."
        )
    images = model["images"]
    clean = f"{name} gets {model['top1']['none']:.1%} of {images['none']:,} clean images right."
    if changes[worst]["difference"] >= 0:
        return f"{clean} No distortion lowers that."
    text = f"{clean} It is hurt most by {_words(worst)}, which costs {_points(changes[worst], -1)}."
    if changes[worst]["interval"][1] >= 0:
        return f"{text} On {images[worst]:,} images, chance could explain that."
    if (loss := -changes[second]["difference"]) > 0:
        text += f" Next is {_words(second)}, at {100 * loss:.1f} points."
    return text


def _what_helped(comparison: Entry) -> str:
    first, second, changes = (comparison[key] for key in ("first", "second", "differences"))
    clear = {name: c["difference"] for name, c in changes.items() if c["p"] < 0.05}
    if not clear:
        return f"{second} and {first} differ by no more than chance would explain."
    parts = []
    for verb, sign in {"gains": 1, "loses": -1}.items():
        most = max(clear, key=lambda name: sign * clear[name])
        if sign * clear[most] > 0:
            parts.append(f"{verb} most under {_words(most)}: {_points(changes[most], sign)}")
        else:
            parts.append(f"{verb} nowhere by more than chance would explain")
    return f"Against {first}, {second} {parts[0]}. It {parts[1]}."


def _words(distortion: str) -> str:
    return (
        f"{DESCRIPTIONS[distortion]} ({distortion})" if distortion in DESCRIPTIONS else distortion
    )


def _points(change: Entry, sign: int) -> str:
    low, high = sorted(100 * sign * bound for bound in change["interval"])
    return f"{100 * sign * change['difference']:.1f} points (95% interval {low:.1f} to {high:.1f})"
