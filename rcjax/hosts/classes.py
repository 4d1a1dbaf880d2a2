"""Class names: ImageNet's, and how a data set's are matched to a model's."""

import difflib
import functools
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rcjax.core.errors import RcjaxError

logger = logging.getLogger(__name__)

IMAGENET_CLASSES = Path(__file__).with_name("imagenet_classes.txt")


@functools.cache
def imagenet_names() -> dict[str, str]:
    """The words for each WordNet id, in the order of an ImageNet model's logits."""
    return dict(line.split(" ", 1) for line in IMAGENET_CLASSES.read_text().splitlines())


def default_names(count: int) -> tuple[str, ...]:
    """For weights that come without names. A thousand classes are taken to be ImageNet's."""
    return tuple(imagenet_names().values()) if count == 1000 else tuple(map(str, range(count)))


def name_logits(count: int, names: Sequence[str] | None = None) -> tuple[str, ...]:
    """The classes of a head with `count` logits. One logit stands for two.

    >>> name_logits(1), name_logits(1, ["spam"]), name_logits(1, ["cat", "dog"]), name_logits(0)
    (('0', '1'), ('not spam', 'spam'), ('cat', 'dog'), ())
    """
    classes = 2 if count == 1 else count
    if names is None:
        return default_names(classes)
    names = tuple(map(str, names))
    names = (f"not {names[0]}", *names) if len(names) == count == 1 else names
    if len(names) != classes:
        raise RcjaxError(f"The model has {count} logits, but {len(names)} classes are named.")
    return names


def are_probabilities(rows: np.ndarray) -> bool:
    """Whether a model's scores have been through a softmax."""
    return rows.shape[1] > 1 and rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=5e-3)


def match_classes(
    names: Sequence[str], classes: Sequence[str], *, by_index: bool = True
) -> list[int | None]:
    """Where each name is among a model's classes, or None if it is missing or ambiguous.

    A name may be a class's whole name, one of its synonyms, or its WordNet id. With `by_index`,
    names that are all numbers are the indices of an ImageNet model's classes.

    >>> match_classes(["Great_White_Shark", "n01440764", "crane", "yeti"], default_names(1000))
    [2, 0, None, None]
    """
    is_imagenet = tuple(classes) == default_names(1000)
    if by_index and is_imagenet and names and all(re.fullmatch("[0-9]{1,9}", n) for n in names):
        return _imagenet_indices(names)
    wordnet = {wnid: i for i, wnid in enumerate(imagenet_names())} if is_imagenet else {}
    exact: dict[str, set[int]] = {}
    spellings: dict[str, set[int]] = {}
    for i, name in enumerate(classes):
        exact.setdefault(name, set()).add(i)
        for spelling in (name, *name.split(",")):
            spellings.setdefault(_loosely(spelling), set()).add(i)

    def match(name: str) -> int | None:
        found = exact.get(name) or spellings.get(_loosely(name), set())
        return min(found) if len(found) == 1 else wordnet.get(name)

    return [match(name) for name in names]


def _imagenet_indices(names: Sequence[str]) -> list[int | None]:
    """Any data set may number its classes, so only the full 0 to 999 is matched without a word."""
    numbers = [int(name) for name in names]
    if max(numbers) > 999:
        # ImageNet's development kit counts from 1, and in another order than models do.
        logger.warning(
            "The classes run to %d, but ImageNet's run from 0 to 999, and lists that count from 1 "
            "differ in their order. Name the classes by WordNet id, such as n01440764.",
            max(numbers),
        )
        return [None] * len(names)
    if set(names) == set("0123456789"):
        logger.warning(
            "The classes 0 to 9 are taken for digits or the like. If they are ImageNet's first "
            "ten, name them 000 to 009."
        )
        return [None] * len(names)
    if len(set(numbers)) < 1000:
        logger.warning(
            "Taking the %d numbered classes for ImageNet's, counted from 0, so that %s is %r. If "
            "the numbers mean something else, the accuracy is meaningless.",
            *(len(names), names[0], default_names(1000)[numbers[0]].split(",")[0]),
        )
    return list(numbers)


def nearest_names(name: str, classes: Sequence[str]) -> list[str]:
    """What a name that matches no class may have meant. A WordNet id settles an ambiguous one.

    >>> nearest_names("gold_fsh", default_names(1000))[0]
    'goldfish'
    >>> nearest_names("crane", default_names(1000))
    ['n02012849', 'n03126707']
    """
    wordnet = imagenet_names() if tuple(classes) == default_names(1000) else {}
    meanings = [i for i, words in wordnet.items() if _loosely(name) in _loosely(words).split(", ")]
    known = {_loosely(word): word.strip() for c in (*classes, *wordnet) for word in c.split(",")}
    return meanings or [
        known[n] for n in difflib.get_close_matches(_loosely(name), known, cutoff=0)
    ]


def _loosely(name: str) -> str:
    return name.replace("_", " ").strip().casefold()
