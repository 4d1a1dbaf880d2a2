"""Regenerates a table, from its name to its files."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from rcjax.data.files import find_images
from rcjax.errors import RcjaxError, choose
from rcjax.evaluation.retrieval import objects_of
from rcjax.experiment.reproducing import filling, markdown, papers
from rcjax.experiment.reproducing.planning import RECIPES, Planner, recipe_for
from rcjax.paths import as_path
from rcjax.storage import check_writable, replacing, write_json

logger = logging.getLogger(__name__)


def reproduce(
    name: str,
    data: str,
    out: Path,
    *,
    seeds: int,
    recipe: str | None,
    small: bool,
    rows: Sequence[str],
    columns: Sequence[str] | None,
    retrieval: str | None,
    distractors: str | None,
    overrides: Mapping[str, str],
    dry_run: bool,
) -> str:
    """Returns the table as Markdown or, for a dry run, its plan."""
    choose(papers.tables("imagenet"), name, "table")
    if seeds < 1:
        raise RcjaxError(f"--seeds must be 1 or more, not {seeds}.")
    recipe = recipe or recipe_for(data)
    choose(RECIPES, recipe, "recipe")
    table = papers.tables(recipe)[name]
    if table.measures == ("ns",):
        columns = columns or (["alone", "distractors"] if distractors else ["alone"])
        retrieval = _check_retrieval(retrieval, distractors, columns, dry_run)
    elif retrieval or distractors:
        raise RcjaxError("--retrieval and --distractors are for the table rccnn-3 alone.")
    table = filling.select(table, rows, columns or list(table.columns))
    variants = (recipe, "small") if small else (recipe,)
    planner = Planner(table.experiment, data, out, variants, overrides, retrieval, distractors)
    jobs = filling.jobs_of(table, planner, seeds)
    if dry_run:
        return f"## {table.title}\n\n{markdown.format_plan(jobs)}"

    check_writable(out)
    filling.run_missing(jobs)
    content = {
        "table": name,
        "title": table.title,
        "data": data,
        "recipe": ",".join(variants),
        "overrides": dict(overrides),
        "paper_setting": table.setting,
        "columns": {key: column.label for key, column in table.columns.items()},
        "lines": filling.gather(table, planner),
    }
    text = markdown.format_table(content)
    write_json(out / f"{name}.json", content)
    with replacing(out / f"{name}.md") as scratch:
        scratch.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
    logger.info("Wrote %s.md and %s.json in %s.", name, name, out)
    return text


def _check_retrieval(
    objects: str | None, distractors: str | None, columns: Sequence[str], dry_run: bool
) -> str:
    """Before the training, which may take days."""
    if dry_run:
        return objects or "?"
    if not objects:
        raise RcjaxError("rccnn-3 needs --retrieval: a folder of UKBench's images, or of objects.")
    if "distractors" in columns and not distractors:
        raise RcjaxError("The column distractors needs --distractors: a folder of other pictures.")
    objects_of(find_images([as_path(objects)]))
    if distractors:
        find_images([as_path(distractors)])
    return objects
