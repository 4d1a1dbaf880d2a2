"""Which of the tables in a folder hold its labels."""

import functools
import logging
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from rcjax.core.errors import RcjaxError, UnreachableError
from rcjax.core.paths import kind_of
from rcjax.data.files import Folder
from rcjax.data.layout import split_in, subject_of, words_of
from rcjax.data.tables.labels import Labels, has_label_heading, labels_of
from rcjax.data.tables.listing import FilesByClass, Listing
from rcjax.data.tables.matching import ImageIndex
from rcjax.data.tables.rows import read_rows
from rcjax.data.tables.table import Table, file_column, match_table

logger = logging.getLogger(__name__)

_LABEL_WORDS = {"label", "labels", "classes", "truth", "groundtruth", "gt"}
_TABLE_WORDS = {"annotations", "csv", "info", "list", "lists", "meta", "metadata", "splits"}
_ANSWER_WORDS = {"submission", "pred", "preds", "predicted", "prediction", "predictions", "results"}
_PREDICT_HEADER = {"path", "class_index", "class_name", "score"}
_INSIST = "If it holds the labels, give the table itself as the data source."
_GLANCE = 1000  # Lines, so that a huge table about something else costs nothing.


def given_labels(path: Path, *, labels: bool) -> dict[str, FilesByClass]:
    """Each split's files, from a table that is the source. Without `labels`, all are under ""."""
    folder = Folder(path.parent)
    if _is_for_tables(folder) and not folder.has_images:
        folder = Folder(path.parent.parent)
    index = ImageIndex(folder)
    if not (table := match_table(path, read_rows(path), index)):
        raise RcjaxError(
            f"No column of {path} names an image in {folder} or below it. Put the table beside "
            "the images or their folder."
        )
    found = labels_of(table) if labels else None
    if labels and not (found and any(found.names)):
        raise RcjaxError(f'{path} names images, but no labels. Add a column headed "label".')
    listing = Listing()
    listing.add(table, found.names if found else [""] * len(table.files))
    _report(table, found)
    listed = listing.by_split(index.splits(), listing.classes if labels else set(table.files))
    if len(listed) == 1:
        return {"train": listed.popitem()[1]}
    if "train" not in listed:
        raise RcjaxError(f"{path} has validation and test images, but none to train on. Add some.")
    return listed


def shipped_labels(
    places: list[Folder], images: int, only: str = "", inside: Collection[Folder] = ()
) -> dict[str, FilesByClass]:
    """Each split's files, from the tables in some folders; nothing if none of them holds labels.

    Args:
      places: the folders to look in. The first holds the rest.
      images: how many images the training set has, or the split `only`.
      only: the one split that wants labels. Its tables are named for it, or `inside` its folders.
    """
    index_of = functools.cache(ImageIndex)
    tables = [
        (path, place)
        for place in dict.fromkeys(places)
        for folder in (place, *(f for f in place.subfolders if _is_for_tables(f)))
        for path in folder.tables
        if _may_hold_labels(path)
        and (not only or (_says_labels(path) and (place in inside or split_in(path.stem) == only)))
    ]
    listing, expected = Listing(), set[str]()
    for path, place in sorted(tables, key=lambda pair: _rank(pair[0])):
        is_held_out = (split_in(path.stem) or split_in(place.name) or "train") != "train"
        try:
            if not (table := _read(path, index_of(place))):
                continue
            found = labels_of(table, expected if is_held_out else ())
            if found or split_in(path.stem):
                listing.add(table, found.names if found else [""] * len(table.files))
        except RcjaxError as error:
            if isinstance(error, UnreachableError):
                raise
            if _is_relied_on(path, listing):
                raise RcjaxError(
                    f"{error} To do without its labels, move the table away."
                ) from None
            logger.warning("Ignoring a table. %s", error)
            continue
        _report(table, found)
        expected.update(filter(None, found.headings) if found and not is_held_out else ())
    if not listing.classes:
        for table in listing.tables if not only else ():
            logger.warning("Found no labels in %s, which only lists images.", table.path)
        return {}

    folder_splits = index_of(places[0]).splits()
    listed = listing.by_split(folder_splits, listing.classes)
    names = ", ".join(str(table.path) for table in listing.tables)
    if not only and len(listed) == 1 and "train" not in folder_splits.values():
        listed = {"train": listed.popitem()[1]}  # A lone split is the data set.
    main = listed.get(only or "train", {})
    # A list of the classes matches numbered files by chance.
    is_key = all(len(files) == 1 for files in main.values())
    is_doubtful = is_key or not any(_says_labels(table.path) for table in listing.tables)
    if not main or (is_doubtful and 2 * len(listing.classes) < images):
        logger.warning("Ignoring %s, which labels few of the images. %s", names, _INSIST)
        return {}
    held_out = folder_splits if not only and "train" in folder_splits.values() else {}
    labelled = sum(held_out.get(file, "train") == "train" for file in listing.classes)
    if labelled < images:
        logger.warning("Leaving out %d images that have no label in %s.", images - labelled, names)
    return listed


def _read(path: Path, index: ImageIndex) -> Table | None:
    """The table, if it is about these images and its name or a heading says that it has labels."""
    if kind_of(path) == "other":
        return None
    if not _says_labels(path) and file_column(path, read_rows(path, _GLANCE), index) is None:
        return None
    table = match_table(path, read_rows(path), index)
    if not table:
        if _says_labels(path):
            logger.warning("Ignoring %s, which names none of the images.", path)
        return None
    if _PREDICT_HEADER.issubset(table.header):
        return None
    if not _says_labels(path) and not has_label_heading(table):
        logger.warning("Ignoring %s, which has no column headed 'label'. %s", path, _INSIST)
        return None
    return table


def _report(table: Table, found: Labels | None) -> None:
    if not found:
        return
    level = logging.INFO if _says_labels(table.path) else logging.WARNING
    logger.log(level, "Taking labels from %s.", table.path)
    if table.unmatched:
        logger.warning(
            "Ignoring %d rows of %s that name no image, such as line %d (%r).",
            *(len(table.unmatched), table.path, *table.unmatched[0]),
        )
    if (blank := found.names.count("")) and blank < len(found.names):
        line = table.lines[found.names.index("")]
        logger.warning("%d rows of %s have no label, such as line %d.", blank, table.path, line)
    spellings: dict[str, str] = {}
    for name in sorted(set(found.names)):
        # A sign at either end tells classes apart, as in AB+ and AB-.
        plain = re.sub(r"(?<=[^\W\d])[ _-]+(?=\w)", "", unicodedata.normalize("NFKC", name))
        other = spellings.setdefault(plain.casefold().rstrip("."), name)
        if other != name and len(plain) > 1:
            raise RcjaxError(
                f"{table.path} has both {other!r} and {name!r}. If they are one class, spell them "
                "alike. If not, rename one."
            )


def _may_hold_labels(path: Path) -> bool:
    if path.name.startswith("~$") or _ANSWER_WORDS.intersection(words_of(path.stem)):
        return False
    return path.suffix.lower() != ".txt" or _says_labels(path)


def _says_labels(path: Path) -> bool:
    """Whether the name is like labels.csv or train.csv. Any other table may be a stray."""
    is_split = bool(split_in(path.stem)) and subject_of(path.stem) <= _TABLE_WORDS
    return is_split or bool(_LABEL_WORDS.intersection(words_of(path.stem)))


def _rank(path: Path) -> tuple[bool, bool, bool]:
    split = split_in(path.stem)
    return not _says_labels(path), not split, split != "train"


def _is_relied_on(path: Path, listing: Listing) -> bool:
    """Beside a train.csv that has labels, a labels.csv may well be a list of the classes."""
    is_spare = not split_in(path.stem) and any(
        split_in(claim.path.stem) == "train" for claim in listing.classes.values()
    )
    return _says_labels(path) and not is_spare


def _is_for_tables(folder: Folder) -> bool:
    return folder.name.lower() in _TABLE_WORDS | _LABEL_WORDS
