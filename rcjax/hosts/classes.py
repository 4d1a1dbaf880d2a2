"""Class names: ImageNet's, and how a data set's are matched to a model's."""

import difflib
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from rcjax.core.errors import RcjaxError
from rcjax.hosts.tasks import CLASSES, Task

IMAGENET_CLASSES = Path(__file__).with_name("imagenet_classes.txt")


@functools.cache
def imagenet_names() -> dict[str, str]:
    """The words for each WordNet id, in the order of an ImageNet model's logits."""
    return dict(line.split(" ", 1) for line in IMAGENET_CLASSES.read_text().splitlines())


class Numbers(tuple[str, ...]):
    """Stands in for the names of outputs that nothing has named: their places, from 0."""


def numbered(count: int) -> Numbers:
    return Numbers(map(str, range(count)))


def imagenet_classes(*, background: bool = False) -> tuple[str, ...]:
    """Returns ImageNet's names. TensorFlow's models have a `background` class before them."""
    return *["background"] * background, *imagenet_names().values()


def name_outputs(task: Task, count: int, names: Sequence[str] | None = None) -> tuple[str, ...]:
    """Names the classes of a head with `count` outputs. One logit stands for two classes.

    >>> name_outputs(CLASSES, 1), name_outputs(CLASSES, 1, ["spam"]), name_outputs(CLASSES, 0)
    (('0', '1'), ('not spam', 'spam'), ())
    """
    is_binary = task is CLASSES and count == 1
    if names is None or isinstance(names, Numbers):
        return numbered(count + is_binary)
    names = tuple(map(str, names))
    names = (f"not {names[0]}", *names) if is_binary and len(names) == 1 else names
    if len(names) != count + is_binary:
        hint = " If the first is a background class, give --classes background+imagenet."
        raise RcjaxError(
            f"The model has {count} outputs, but {len(names)} classes are named."
            + hint * (count == 1001 and names == imagenet_classes())
        )
    return names


def match_classes(
    names: Sequence[str], classes: Sequence[str], *, by_index: bool = True
) -> list[int | None]:
    """Finds each of a data set's classes among a model's. An uncertain match is None.

    A name may be a class's whole name, one of its synonyms, or its WordNet id.

    Args:
      names, classes: the data's and the model's.
      by_index: the names were written as text, such as those of folders.

    >>> match_classes(["Great_White_Shark", "n01440764", "crane", "yeti"], imagenet_classes())
    [2, 0, None, None]
    """
    is_numbered = all(re.fullmatch("[0-9]{1,9}", name) for name in names)
    numbers = [int(name) for name in names] if is_numbered else []
    if isinstance(classes, Numbers):
        # A missing number may be a background class, and training may have sorted 10 before 2.
        order = [int(name) for name in sorted(names)] if by_index and numbers else sorted(numbers)
        return [*numbers] if order == list(range(len(classes))) else [None] * len(names)
    wordnet = _wordnet_places(classes)
    if by_index and wordnet and sorted(numbers) == list(range(1000)):
        return [len(classes) - 1000 + number for number in numbers]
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


def label_indices(
    names: Sequence[str], classes: Sequence[str], model: str, *, by_index: bool
) -> list[int]:
    """As `match_classes`, but any class without a match is an error that says how to get one."""
    matches = match_classes(names, classes, by_index=by_index)
    unknown = [name for name, found in zip(names, matches, strict=True) if found is None]
    if not unknown:
        return [found for found in matches if found is not None]
    if isinstance(classes, Numbers):
        raise RcjaxError(
            f"The {len(classes):,} outputs of {model} have no names, so nothing says which stands "
            f"for the data's class {unknown[0]!r}. Import it with --classes and its training "
            "folder, a file of names, imagenet or background+imagenet."
        )
    lines = [f"  {x!r}: nearest are {', '.join(nearest_names(x, classes))}" for x in unknown[:10]]
    cause = f"No single class of {model} matches {len(unknown)} of the data's:"
    fix = "If the model and the data are the right ones, rename or remove those folders."
    if _wordnet_places(classes) and unknown[0].isdecimal():
        fix = "Any data set may number its classes. Name ImageNet's by WordNet id, as n01440764."
    raise RcjaxError("\n".join([cause, *lines, fix]))


def nearest_names(name: str, classes: Sequence[str]) -> list[str]:
    """Suggests classes for a name that matches none, or WordNet ids for an ambiguous one.

    >>> nearest_names("gold_fsh", imagenet_classes())[0]
    'goldfish'
    >>> nearest_names("crane", imagenet_classes())
    ['n02012849', 'n03126707']
    """
    wordnet = imagenet_names() if _wordnet_places(classes) else {}
    meanings = [i for i, words in wordnet.items() if _loosely(name) in _loosely(words).split(", ")]
    known = {_loosely(word): word.strip() for c in (*classes, *wordnet) for word in c.split(",")}
    return meanings or [
        known[n] for n in difflib.get_close_matches(_loosely(name), known, cutoff=0)
    ]


def _wordnet_places(classes: Sequence[str]) -> dict[str, int]:
    """Maps each WordNet id to its index, if the classes are ImageNet's."""
    if tuple(classes[-1000:]) != imagenet_classes():
        return {}
    return {wnid: i for i, wnid in enumerate(imagenet_names(), len(classes) - 1000)}


def _loosely(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()
