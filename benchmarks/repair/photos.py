"""Test photos, changed and saved before any model meets them."""

import math
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import rcjax
from rcjax.changes.change import Change
from rcjax.changes.names import AT_INPUT, parse_changes
from rcjax.changes.turns import is_quarter_turn, is_tilt
from rcjax.data.files import find_images

_TILTS_PER_PHOTO = 2


class Copies(NamedTuple):
    """Every test photo under one change, in one order, and the degrees by which each is turned."""

    files: list[str]
    degrees: np.ndarray


def changed_copies(photos: Path, against: str, side: int, out: Path) -> dict[str, Copies]:
    """The first is "none". Against tilts it is framed as they are, and "uncut" is not.

    `side` is that of the model's input.
    """
    files = find_images([photos])
    upright = np.zeros(len(files))

    def saved(name: str, change: Callable[[np.ndarray, int], np.ndarray]) -> list[str]:
        copies = [out / name / Path(file).relative_to(photos) for file in files]
        for index, (file, copy) in enumerate(zip(files, copies, strict=True)):
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(change(rcjax.read_image(file), index)).save(copy, quality=92)
        return list(map(str, copies))

    sets = {"none": Copies(files, upright)}
    for name, change in parse_changes(against).items():
        if not is_tilt(change):
            copies = saved(
                f"{name}-{side}" if AT_INPUT in name else name, partial(_apply, change, side)
            )
            turn = (*change.parts, change)[0]
            sets[name] = Copies(copies, upright + (turn.strength if is_quarter_turn(turn) else 0))
            continue
        cut = partial(_cut, widest=change.strength)
        sets["uncut"] = Copies(files, upright)
        sets["none"] = Copies(saved(f"{name}-0", partial(cut, upright)), upright)
        for draw in range(1, 1 + _TILTS_PER_PHOTO):
            degrees = np.random.default_rng(draw).uniform(-1, 1, len(files)) * change.strength
            sets[f"{name}-{draw}"] = Copies(saved(f"{name}-{draw}", partial(cut, degrees)), degrees)
    return sets


def _apply(change: Change, side: int, photo: np.ndarray, index: int) -> np.ndarray:
    return change.on_photo(photo, np.random.default_rng(index), side)


def _cut(degrees: np.ndarray, photo: np.ndarray, index: int, widest: float) -> np.ndarray:
    """Turned, and cut to the largest central square that no angle leaves an empty corner in."""
    image, worst = Image.fromarray(photo), math.radians(min(widest, 45))
    side = int(min(image.size) / (math.cos(worst) + math.sin(worst)))
    left, top = (image.width - side) // 2, (image.height - side) // 2
    image = image.rotate(degrees[index], Image.Resampling.BICUBIC)
    return np.asarray(image.crop((left, top, left + side, top + side)))


def some_of(photos: Path, count: int, seed: int, out: Path) -> Path:
    """A folder with a random few of the photos."""
    out.mkdir(parents=True, exist_ok=True)
    for number, file in enumerate(np.random.default_rng(seed).permutation(find_images([photos]))):
        if number < count:
            shutil.copy(file, out / f"{number}{Path(file).suffix}")
    return out
