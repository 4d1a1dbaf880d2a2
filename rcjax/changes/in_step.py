"""The changes that users name for training views and test distortions.

They act on the model's input, inside the compiled step, so their strengths count its pixels.
A picture's warps are joined and resampled once, and its degradations follow.
"""

import dataclasses
import functools
import itertools
import math
import operator
import re
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.changes import input_degradations as degradations
from rcjax.changes.change import Change, Span, together
from rcjax.changes.names import FAMILIES, family_of, parse_changes, words_of_sum
from rcjax.changes.turns import TURNS, is_quarter_turn, is_tilt
from rcjax.changes.warps import uniform_warp, zoom
from rcjax.core.errors import RcjaxError, suggestion
from rcjax.core.geometry import Affine, warp

_DEGRADATIONS = {
    "blur": degradations.blur,
    "noise": degradations.add_noise,
    "jpeg": degradations.compress,
    "dark": degradations.darken,
    "half": degradations.lose_detail,
    "third": degradations.lose_detail,
}
_NUMBER = r"\s*(\d+\.?\d*|\.\d+)\s*"
_MAX_ZOOM = 16


def parse_for_input(text: str, letters: Mapping[str, Change]) -> dict[str, Change]:
    """The changes by name. `letters` says what R, T, S, RTS and none stand for.

    >>> from rcjax.changes.warps import TEST_DISTORTIONS
    >>> list(parse_for_input("RTS + blur:1-2, zoom:0.5-2, quarter-turns", TEST_DISTORTIONS))
    ['RTS+blur:1-2', 'zoom:0.5-2', 'rot90', 'rot180', 'rot270']
    """
    changes = [
        together(*parts)
        for item in filter(None, map(str.strip, text.split(",")))
        for parts in itertools.product(*(_parse_word(x, letters) for x in words_of_sum(item)))
    ]
    if not changes:
        raise RcjaxError("No change is named. For no change, write none.")
    return {change.name: change for change in changes}


def one_of(changes: Iterable[Change]) -> Change:
    """Each picture gets one of them, and all are equally likely."""
    first, *others = choices = tuple(changes)
    return Change(",".join(x.name for x in choices), None, choices=choices) if others else first


def always_changes(change: Change) -> bool:
    """Whether none of its draws comes near the picture as it is."""
    if change.parts:
        return any(map(always_changes, change.parts))
    if change.of_input is not warp:
        return True
    return change.name in TURNS[1:] or (
        isinstance(span := change.strength, Span) and not span.low <= 1 <= span.high
    )


def affine_of(change: Change, key: Array, side: int) -> Affine:
    """The part of one picture's change that moves it."""
    if change.choices:
        number, key = _choose(change, key)
        return Affine(jnp.stack([affine_of(x, key, side).matrix for x in change.choices])[number])
    if change.parts:
        maps = [affine_of(x, jax.random.fold_in(key, i), side) for i, x in enumerate(change.parts)]
        return functools.reduce(operator.matmul, maps[::-1])
    return change.sample(key, side) if change.of_input is warp else Affine.identity()


def degraded(change: Change, key: Array, pixels: degradations.Pixels) -> Array:
    """The rest of the change that `affine_of` draws with the same key."""
    if change.choices:
        number, key = _choose(change, key)
        return jax.lax.select_n(number, *(degraded(x, key, pixels) for x in change.choices))
    for i, part in enumerate(change.parts):
        pixels = degraded(part, jax.random.fold_in(key, i), pixels)
    if change.parts or change.of_input is warp:
        return pixels
    strength_key, own_key = jax.random.split(key)
    strength = change.strength
    strength = strength.sample(strength_key) if isinstance(strength, Span) else strength
    return _DEGRADATIONS[family_of(change.name)](pixels, strength, own_key)


def _choose(change: Change, key: Array) -> tuple[Array, Array]:
    choice_key, key = jax.random.split(key)
    return jax.random.randint(choice_key, (), 0, len(change.choices)), key


def _parse_word(word: str, letters: Mapping[str, Change]) -> list[Change]:
    if word in letters:
        return [letters[word]]
    name = family_of(word.lower().replace("=", ":"))
    if name in ("shift", "zoom"):
        return [(_parse_shift if name == "shift" else _parse_zoom)(word, word[len(name) + 1 :])]
    names = [*letters, "shift", "zoom", "quarter-turns", *TURNS[1:], *FAMILIES]
    if name not in names[len(letters) :]:
        raise RcjaxError(
            f"Unknown change {word!r}. Choose from: {', '.join(names)}.{suggestion(word, names)}"
        )
    return [_for_input(change) for change in parse_changes(word).values()]


def _for_input(change: Change) -> Change:
    if is_quarter_turn(change) or is_tilt(change):
        angle = math.radians(change.strength)
        return uniform_warp(change.name, angle=(-angle if is_tilt(change) else angle, angle))
    return dataclasses.replace(change, name=change.name.removesuffix("@input"))


def _parse_shift(word: str, text: str) -> Change:
    if not re.fullmatch(_NUMBER, text) or not 0 < (most := float(text)) < 1:
        raise RcjaxError(
            f"The strength in {word!r} is the largest fraction of the side to shift by. Give a "
            "number between 0 and 1, as in shift:0.2."
        )
    return uniform_warp(f"shift:{most:g}", shift=(-most, most))


def _parse_zoom(word: str, text: str) -> Change:
    found = re.fullmatch(f"{_NUMBER}(?:[-\u2013]{_NUMBER})?", text)
    ends = sorted({float(x) for x in found.groups() if x}) if found else []
    if not ends or not 1 / _MAX_ZOOM <= ends[0] <= ends[-1] <= _MAX_ZOOM:
        raise RcjaxError(
            f"The strength in {word!r} is the factor to enlarge by. Give a number from "
            f"{1 / _MAX_ZOOM:g} to {_MAX_ZOOM}, or a range, as in zoom:0.5-1.5."
        )
    return zoom("zoom:" + "-".join(f"{x:g}" for x in ends), Span(ends[0], ends[-1]))
