"""The names of changes, and the parser that training, audits and repairs share."""

import itertools
import math
import re
from collections.abc import Mapping

from rcjax.changes import camera, filters, jpeg, levels, old_names, optics
from rcjax.changes.change import Change, together
from rcjax.changes.degradation import Degradation, Family
from rcjax.changes.span import Span
from rcjax.changes.turns import QUARTER_TURNS, Tilt, is_turn
from rcjax.changes.warps import TEST_DISTORTIONS, UniformWarp, Warp, Zoom
from rcjax.core.errors import RcjaxError, suggestion

# In the order in which a camera makes them.
FAMILIES: dict[str, Family] = {
    "haze": optics.HAZE,
    "motion": optics.MOTION,
    "defocus": optics.DEFOCUS,
    "blur": filters.BLUR,
    "contrast": levels.CONTRAST,
    "dark": levels.DARK,
    "bright": levels.BRIGHT,
    "tint": levels.TINT,
    "shot": levels.SHOT,
    "noise": levels.NOISE,
    "impulse": levels.IMPULSE,
    "half": filters.HALF,
    "third": filters.THIRD,
    "pixelate": filters.PIXELATE,
    "jpeg": jpeg.JPEG,
}
AT_INPUT = "@input"

_MAX_ZOOM = 16
# A sign that belongs to a number, as in 1e+1 and 1e-1, joins nothing.
_PLUS, _DASH = re.compile(r"\+(?!\.?\d)"), re.compile(r"(?<=[\d.])\s*[-\u2013]")


def parse_changes(text: str, further: Mapping[str, Change] = {}) -> dict[str, Change]:
    """Returns the changes in `text`, by the names under which results report them.

    `further` adds names, or gives them another meaning, as training does to R, T, S and RTS.

    >>> list(parse_changes("quarter-turns, blur:1.5,dark:0.25, RTS + zoom:2-0.5"))
    ['rot90', 'rot180', 'rot270', 'blur:1.5', 'dark', 'RTS+zoom:0.5-2']
    >>> list(parse_changes("noise:10-50@input + quarter-turns:90"))
    ['rot90+noise:10-50@input']
    """
    named = {**TEST_DISTORTIONS, **further}
    items = filter(None, map(str.strip, text.split(",")))
    return {change.name: change for item in items for change in _parse_sum(item, named)}


def check_photo_change(change: Change) -> None:
    """Refuses a change that a repair or an audit can't make to saved photos."""
    parts = change.parts or (change,)
    if warps := [part.name for part in parts if isinstance(part, Warp)]:
        names = ", ".join(_photo_names())
        raise RcjaxError(f"{warps[0]!r} is only for training and its test. Choose from: {names}.")
    if sum(map(is_turn, parts)) > 1:
        raise RcjaxError(f"{change.name!r} has two turns. Keep one, or put a comma between them.")


def has_family(name: str) -> bool:
    """Whether `name` is that of one built-in change to photos."""
    words = map(family_of, _PLUS.split(name))
    return "," not in name and all(word in _photo_names() for word in words)


def family_of(name: str) -> str:
    """A name without its strength."""
    return name.removesuffix(AT_INPUT).partition(":")[0]


def _photo_names() -> list[str]:
    return ["quarter-turns", *QUARTER_TURNS, "rotation", *FAMILIES, "common"]


def _parse_sum(item: str, named: Mapping[str, Change]) -> list[Change]:
    words = [word.strip() for word in _PLUS.split(item)]
    if not all(words):
        raise RcjaxError(f"In {item!r}, a + needs a change on each side, as in blur+noise.")
    choices = [[named[word]] if word in named else _parse_word(word) for word in words]
    # The turn goes first, so that a sum has one name. Among other warps its place matters.
    if not any(isinstance(each[0], Warp) for each in choices):
        choices.sort(key=lambda each: not is_turn(each[0]))
    return [together(*parts) for parts in itertools.product(*choices)]


def _parse_word(word: str) -> list[Change]:
    plain = word.lower().replace(AT_INPUT, "", 1)
    name, colon, text = plain.partition(":")
    if plain in QUARTER_TURNS:
        return [QUARTER_TURNS[plain]]
    if plain == "common":
        return [COMMON]
    if name == "common":
        raise RcjaxError(f"{word!r} takes no strength. Write common, or name a fault, as blur:2.")
    if name == "imagenet-c":
        raise RcjaxError(
            "imagenet-c is only a test. Nothing may learn from it, so repair against common. An "
            "audit takes it outside any sum, with no severity or with one from 1 to 5."
        )
    if name == "quarter-turns":
        if colon and f"rot{text}" not in QUARTER_TURNS:
            raise RcjaxError(f"The strength in {word!r} must be an angle: 90, 180 or 270.")
        return [QUARTER_TURNS[f"rot{text}"]] if colon else [*QUARTER_TURNS.values()]
    try:
        ends = sorted(set(map(float, _DASH.split(text, maxsplit=1))))
    except ValueError:
        ends = [math.nan] if colon else []  # NaN is within no limits.
    label = f"{name}:{'-'.join(f'{x:g}' for x in ends)}"
    if name in FAMILIES:
        return [_degradation(word, label, ends, at_input=plain != word.lower())]
    if parse := {"rotation": _tilt, "shift": _shift, "zoom": _zoom}.get(name):
        return [parse(word, label, ends)]
    if (spelling := old_names.current(word)) != word:
        raise RcjaxError(f"Unknown change {word!r}. Write it as {spelling}.")
    names, warps = _photo_names(), [*TEST_DISTORTIONS, "shift", "zoom"]
    hint = " Put , or + between changes." * (" " in name.strip()) or suggestion(name, names + warps)
    raise RcjaxError(
        f"Unknown change {word.partition(':')[0]!r}. Choose from: {', '.join(names)}. Training "
        f"also takes: {', '.join(warps)}.{hint}"
    )


def _degradation(word: str, label: str, ends: list[float], *, at_input: bool) -> Change:
    family = FAMILIES[name := family_of(label)]
    if not all(family.floor < x < family.limit for x in ends):
        raise RcjaxError(
            f"The strength in {word!r} is {family.meaning}. Give a number between {family.floor} "
            f"and {family.limit}, as in {name}:{family.default:.3g}, or a range of two such "
            "numbers joined by a hyphen."
        )
    strength = Span(*ends) if ends[1:] else ends[0] if ends else family.default
    label = name if strength == family.default else label
    at_input = at_input and not family.any_size  # The size then makes no difference.
    return Degradation(label + AT_INPUT * at_input, family, strength, at_input)


def _tilt(word: str, label: str, ends: list[float]) -> Change:
    if ends in ([], [180]):
        return Tilt("rotation", 180)
    if ends[1:]:
        raise RcjaxError(f"{word!r} needs no range: rotation:{ends[1]:g} covers all smaller tilts.")
    if not 0 < ends[0] < 180:
        raise RcjaxError(
            f"The strength in {word!r} is the most degrees either way. Give a number between 0 "
            "and 180, as in rotation:30."
        )
    return Tilt(label, ends[0])


def _shift(word: str, label: str, ends: list[float]) -> Change:
    if len(ends) != 1 or not 0 < ends[0] < 1:
        raise RcjaxError(
            f"The strength in {word!r} is the largest fraction of the side to shift by. Give a "
            "number between 0 and 1, as in shift:0.2."
        )
    return UniformWarp(label, shift=(-ends[0], ends[0]))


def _zoom(word: str, label: str, ends: list[float]) -> Change:
    if not ends or not all(1 / _MAX_ZOOM <= x <= _MAX_ZOOM for x in ends):
        raise RcjaxError(
            f"The strength in {word!r} is the factor to enlarge by. Give a number from "
            f"{1 / _MAX_ZOOM:g} to {_MAX_ZOOM}, or a range, as in zoom:0.5-1.5."
        )
    return Zoom(label, Span(ends[0], ends[-1]))


COMMON = camera.AnyFault(
    "common",
    tuple(_parse_word(camera.spelling(x, *camera.USUAL_LEVELS))[0] for x in camera.FAULTS),
    tuple(fault.group for fault in camera.FAULTS),
)
