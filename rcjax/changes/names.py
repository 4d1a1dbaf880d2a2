"""The words by which users ask for changes to photos."""

import dataclasses
import math
import re

from rcjax.changes import degradations, shrinking
from rcjax.changes.change import Change, Family
from rcjax.changes.turns import ROTATION, TURNS, quarter_turn
from rcjax.core.errors import RcjaxError, suggestion

FAMILIES: dict[str, Family] = {
    "rotation": ROTATION,
    "half": shrinking.HALF,
    "third": shrinking.THIRD,
    "blur": degradations.BLUR,
    "noise": degradations.NOISE,
    "dark": degradations.DARK,
}


def parse_changes(text: str) -> dict[str, Change]:
    """The changes, by the names under which results report them.

    >>> list(parse_changes("quarter-turns, blur:1.5,dark:0.25"))
    ['rot90', 'rot180', 'rot270', 'blur:1.5', 'dark']
    """
    words = filter(None, map(str.strip, text.split(",")))
    return {change.name: change for word in words for change in _parse_word(word)}


def has_family(name: str) -> bool:
    """Whether this is the name of one change, which `parse_changes` takes."""
    return name.partition(":")[0] in FAMILIES and "," not in name


def _parse_word(word: str) -> list[Change]:
    name, *strength = re.split("[:=]", word.lower(), maxsplit=1)
    if name == "quarter-turns":
        turns = [f"rot{degrees}" for degrees in strength] or TURNS[1:]
        if not set(turns) <= set(TURNS[1:]):
            raise RcjaxError(f"The strength in {word!r} must be an angle: 90, 180 or 270.")
        return [quarter_turn(TURNS.index(turn)) for turn in turns]
    if name not in FAMILIES:
        names = ["quarter-turns", *FAMILIES]
        raise RcjaxError(
            f"Unknown change {name!r}. Choose from: {', '.join(names)}.{suggestion(name, names)}"
        )
    usual, limit, meaning = FAMILIES[name]
    try:
        value = float(strength[0]) if strength else usual.strength
    except ValueError:
        value = math.nan
    if not (0 < value < limit or value == usual.strength):
        raise RcjaxError(
            f"The strength in {word!r} is {meaning}. Give a number between 0 and {limit}, as in "
            f"{name}:{usual.strength:.3g}."
        )
    label = name if value == usual.strength else f"{name}:{value:g}"
    return [dataclasses.replace(usual, name=label, strength=value)]
