"""Class names: ImageNet's, and how a data set's are matched to a model's."""

import difflib
import functools
from collections.abc import Sequence
from pathlib import Path

IMAGENET_CLASSES = Path(__file__).with_name("imagenet_classes.txt")


@functools.cache
def imagenet_names() -> dict[str, str]:
    """The words for each WordNet id, in the order of an ImageNet model's logits."""
    return dict(line.split(" ", 1) for line in IMAGENET_CLASSES.read_text().splitlines())


def default_names(count: int) -> tuple[str, ...]:
    """For weights that come without names. A thousand classes are taken to be ImageNet's."""
    return tuple(imagenet_names().values()) if count == 1000 else tuple(map(str, range(count)))


def match_classes(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """Where each name is among a model's classes, or None if it is missing or ambiguous.

    A name may be a class's whole name, one of its synonyms, or its WordNet id.

    >>> match_classes(["Great_White_Shark", "n01440764", "crane", "yeti"], default_names(1000))
    [2, 0, None, None]
    """
    is_imagenet = tuple(classes) == default_names(1000)
    wordnet = {wnid: i for i, wnid in enumerate(imagenet_names())} if is_imagenet else {}
    spellings: dict[str, set[int]] = {}
    for i, name in enumerate(classes):
        for spelling in (name, *name.split(",")):
            spellings.setdefault(_loosely(spelling), set()).add(i)

    def match(name: str) -> int | None:
        exact = {i for i, known in enumerate(classes) if known == name}
        found = exact or spellings.get(_loosely(name), set())
        return min(found) if len(found) == 1 else wordnet.get(name)

    return [match(name) for name in names]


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
