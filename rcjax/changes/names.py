"""The words by which users ask for changes to photos."""

import dataclasses
import itertools
import re
from collections.abc import Mapping

from rcjax.changes import degradations, shrinking
from rcjax.changes.change import Change, Family, Span, together
from rcjax.changes.turns import ROTATION, TURNS, is_turn, quarter_turn
from rcjax.core.errors import RcjaxError, suggestion

FAMILIES: dict[str, Family] = {
    "rotation": ROTATION,
    "half": shrinking.HALF,
    "third": shrinking.THIRD,
    "blur": degradations.BLUR,
    "noise": degradations.NOISE,
    "jpeg": degradations.JPEG,
    "dark": degradations.DARK,
}
AT_INPUT = "@input"

# A sign that belongs to a number, as in 1e+1 and 1e-1, joins nothing.
_PLUS, _DASH = re.compile(r"\+(?!\.?\d)"), re.compile(r"(?<=[\d.])\s*[-\u2013]")


def parse_changes(text: str, own: Mapping[str, Change] = {}) -> dict[str, Change]:
    """The changes, by the names under which results report them. `own` has further names.

    >>> list(parse_changes("quarter-turns, blur:1.5,dark:0.25"))
    ['rot90', 'rot180', 'rot270', 'blur:1.5', 'dark']
    >>> list(parse_changes("noise:10-50@input + quarter-turns:90"))
    ['rot90+noise:10-50@input']
    """
    items = filter(None, map(str.strip, text.split(",")))
    return {change.name: change for item in items for change in _parse_sum(item, own)}


def has_family(name: str) -> bool:
    """Whether this is the name of one change, which `parse_changes` takes."""
    words = map(family_of, _PLUS.split(name))
    return "," not in name and all(word in (*FAMILIES, *TURNS[1:]) for word in words)


def family_of(name: str) -> str:
    return name.removesuffix(AT_INPUT).partition(":")[0]


def words_of_sum(item: str) -> list[str]:
    words = [word.strip() for word in _PLUS.split(item)]
    if not all(words):
        raise RcjaxError(f"In {item!r}, a + needs a change on each side, as in blur+noise.")
    return words


def _parse_sum(item: str, own: Mapping[str, Change]) -> list[Change]:
    """A turn is put first, so that a sum has one name."""
    words = words_of_sum(item)
    choices = [[own[x]] if x in own and len(words) > 1 else _parse_word(x) for x in words]
    if sum(is_turn(each[0]) for each in choices) > 1:
        raise RcjaxError(f"{item!r} has two turns. Keep one, or put a comma between them.")
    choices.sort(key=lambda each: not is_turn(each[0]))
    return [together(*parts) for parts in itertools.product(*choices)]


def _parse_word(word: str) -> list[Change]:
    plain = word.lower().replace(AT_INPUT, "", 1)
    name, *strength = re.split("[:=]", plain, maxsplit=1)
    if plain in TURNS[1:]:
        return [quarter_turn(TURNS.index(plain))]
    if name == "quarter-turns":
        turns = [f"rot{degrees}" for degrees in strength] or TURNS[1:]
        if not set(turns) <= set(TURNS[1:]):
            raise RcjaxError(f"The strength in {word!r} must be an angle: 90, 180 or 270.")
        return [quarter_turn(TURNS.index(turn)) for turn in turns]
    if name not in FAMILIES:
        names = ["quarter-turns", *TURNS[1:], *FAMILIES]
        hint = " Put , or + between changes." if " " in name.strip() else suggestion(name, names)
        raise RcjaxError(f"Unknown change {name!r}. Choose from: {', '.join(names)}.{hint}")
    usual = FAMILIES[name].usual
    ends = _strengths(word, name, *strength) if strength else [usual.strength]
    label = name if ends == [usual.strength] else f"{name}:{'-'.join(f'{x:g}' for x in ends)}"
    change = dataclasses.replace(usual, name=label, strength=Span(*ends) if ends[1:] else ends[0])
    if plain == word.lower() or usual.any_size:  # The size then makes no difference.
        return [change]
    return [dataclasses.replace(change, name=label + AT_INPUT, at_input_size=True, any_size=True)]


def _strengths(word: str, name: str, text: str) -> list[float]:
    """One, or the two ends of a range with the lower first."""
    usual, limit, meaning = FAMILIES[name]
    try:
        ends = sorted(set(map(float, _DASH.split(text, maxsplit=1))))
    except ValueError:
        ends = []
    if ends[1:] and is_turn(usual):
        raise RcjaxError(f"{word!r} needs no range: {name}:{ends[-1]:g} covers all smaller tilts.")
    if not ends or not all(0 < x < limit or x == usual.strength for x in ends):
        raise RcjaxError(
            f"The strength in {word!r} is {meaning}. Give a number between 0 and {limit}, as in "
            f"{name}:{usual.strength:.3g}"
            + ("." if is_turn(usual) else ", or a range of two such numbers joined by a hyphen.")
        )
    return ends
