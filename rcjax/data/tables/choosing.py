"""Decides which of the tables in a folder hold its labels, and reads those."""

import functools
import logging
from pathlib import Path

from rcjax.core.errors import RcjaxError, UnreachableError
from rcjax.core.paths import kind_of
from rcjax.data.files import Folder
from rcjax.data.layout import split_in, subject_of, words_of
from rcjax.data.tables.labels import label_columns, labels_in
from rcjax.data.tables.listing import FilesByClass, Listing
from rcjax.data.tables.matching import ImageIndex
from rcjax.data.tables.table import Table, is_label_heading, read_table

logger = logging.getLogger(__name__)

_LABEL_WORDS = {"label", "labels", "classes", "truth", "groundtruth", "gt"}
_TABLE_WORDS = {"annotations", "csv", "info", "list", "lists", "meta", "metadata", "splits"}
_ANSWER_WORDS = {"submission", "pred", "preds", "predicted", "prediction", "predictions", "results"}
_KINDS = {"breed", "diagnosis", "species"}
_PREDICT_HEADINGS = {"class_index", "class_name", "score"}
HINT = "If it holds the labels, give the table itself as the data source."
_PREVIEW_LINES = 1000  # So that a huge table about something else costs nothing.


def read_given_table(path: Path, *, labels: bool) -> dict[str, FilesByClass]:
    """Each split's files, from a table that is the source. Without `labels`, all have one class."""
    folder = Folder(path.parent)
    if _is_for_tables(folder) and not folder.has_images:
        folder = Folder(path.parent.parent)
    if not (table := read_table(path, index := ImageIndex(folder))):
        raise RcjaxError(
            f"No column of {path} names an image in {folder} or below it. Put the table beside "
            "the images or their folder."
        )
    names = labels_in(table, label_columns(table)) if labels else ["any"] * len(table.files)
    if not any(names):
        raise RcjaxError(f'{path} names images, but no labels. Add a column headed "label".')
    (listing := Listing()).add(table, names, index.splits)
    if labels:
        _report(table, names)
    if len(listed := listing.by_split(index.splits)) == 1:
        return {"train": listed.popitem()[1]}
    if "train" not in listed:
        raise RcjaxError(f"{path} has validation and test images, but none to train on. Add some.")
    return listed


def find_tables(places: list[Folder]) -> dict[Path, Folder]:
    """The tables in some folders that may hold labels, each with the folder that it is about."""
    return {
        path: place
        for place in places
        for folder in (place, *filter(_is_for_tables, place.subfolders))
        for path in folder.tables
        if _may_hold_labels(path)
    }


def read_found_tables(tables: dict[Path, Folder]) -> Listing:
    """What the tables say together. A fault is fatal only in one that is named for labels."""
    listing, expected, index_of = Listing(), set[str](), functools.cache(ImageIndex)
    for path in sorted(tables, key=_reading_order):
        index = index_of(tables[path])
        is_held_out = (split_in(path.stem) or split_in(tables[path].name) or "train") != "train"
        try:
            if not (table := _read_unless_stray(path, index)):
                continue
            columns = label_columns(table, expected if is_held_out else ())
            names = labels_in(table, columns)
            if _is_list_of_classes(table, names):
                logger.warning("Ignoring %s, which seems to list the classes. %s", path, HINT)
                continue
            listing.add(table, names, index.splits)
        except RcjaxError as error:
            if isinstance(error, UnreachableError):
                raise
            if is_named_for_labels(path):
                raise RcjaxError(f"{error} To do without its labels, move it away.") from None
            logger.warning("Ignoring a table. %s", error)
            continue
        if any(names) or not listing.classes:
            _report(table, names)
        if not is_held_out:
            expected.update(column.heading.lower() for column in columns if column.heading)
    return listing


def is_named_for_labels(path: Path) -> bool:
    """Whether the name is like labels.csv or train.csv. Any other table may be a stray."""
    is_split = bool(split_in(path.stem)) and subject_of(path.stem) <= _TABLE_WORDS
    return is_split or not _LABEL_WORDS.isdisjoint(words_of(path.stem))


def _read_unless_stray(path: Path, index: ImageIndex) -> Table | None:
    is_named = is_named_for_labels(path)
    if not (table := read_table(path, index, None if is_named else _PREVIEW_LINES)):
        if is_named:
            logger.warning("Ignoring %s, which names none of the images.", path)
        return None
    headings = table.headings.values()
    if _PREDICT_HEADINGS.issubset(headings):
        return None
    if not is_named and not any(is_label_heading(x) or x.lower() in _KINDS for x in headings):
        logger.warning("Ignoring %s, which has no column headed 'label'. %s", path, HINT)
        return None
    return table if is_named else read_table(path, index)


def _is_list_of_classes(table: Table, names: list[str]) -> bool:
    """Such a list, with one row for each class, matches numbered images by chance."""
    is_numbered = all(Path(file).stem.isdecimal() for file in table.files)
    return is_numbered and not split_in(table.path.stem) and len(set(names)) == len(names)


def _report(table: Table, names: list[str]) -> None:
    if not any(names):
        logger.warning("Found no labels in %s, which only lists images.", table.path)
        return
    level = logging.INFO if is_named_for_labels(table.path) else logging.WARNING
    logger.log(level, "Taking labels from %s.", table.path)
    if table.unmatched:
        logger.warning(
            "Ignoring %d rows of %s that name no image, such as line %d (%r).",
            *(len(table.unmatched), table.path, *table.unmatched[0]),
        )
    if blank := names.count(""):
        line = table.rows[names.index("")].line
        logger.warning("%d rows of %s have no label, such as line %d.", blank, table.path, line)


def _may_hold_labels(path: Path) -> bool:
    if path.name.startswith("~$") or _ANSWER_WORDS.intersection(words_of(path.stem)):
        return False
    is_notes = path.suffix.lower() == ".txt" and not is_named_for_labels(path)
    return not is_notes and kind_of(path) != "other"  # A pipe would block.


def _reading_order(path: Path) -> tuple[bool, bool, bool]:
    split = split_in(path.stem)
    return not is_named_for_labels(path), not split, split != "train"


def _is_for_tables(folder: Folder) -> bool:
    return folder.name.lower() in _TABLE_WORDS | _LABEL_WORDS
