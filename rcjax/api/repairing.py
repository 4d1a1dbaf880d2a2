"""Repairs a model that is given by name, and opens the result again."""

import logging
import os

import numpy as np

from rcjax.core.errors import RcjaxError, choose
from rcjax.core.paths import PathLike, as_path
from rcjax.data.dataset import Dataset
from rcjax.data.inputs import Images, as_dataset
from rcjax.data.sources import has_namesake, is_packed, open_source
from rcjax.hosts.predictor import Model, Predictor
from rcjax.papers.opening import open_host
from rcjax.repairing import files
from rcjax.repairing.against import Against, as_changes, with_parts
from rcjax.repairing.fitting import fit_repair
from rcjax.repairing.pairs import match_pairs
from rcjax.repairing.photos import PAIRED, check_enough, shuffled_photos
from rcjax.repairing.turning.efforts import EFFORTS

logger = logging.getLogger(__name__)


def repair(
    model: Model,
    photos: Images | None = None,
    against: Against = (),
    *,
    pairs: tuple[PathLike, PathLike] | None = None,
    out: PathLike | None = None,
    seed: int = 0,
    effort: str = "normal",
) -> Predictor:
    """Makes a trained model answer on changed photos as it does on clean ones. Needs no labels.

    The result finds out by itself which change it faces, and its embeddings are interchangeable
    with `model`'s. Its `report` says how much it helps on held-out photos.

    Args:
      model: what `load` takes, or a predictor without lenses, such as `from_flax` or
        `from_function` gives.
      photos: at least 40 clean, upright pictures, given as to `Predictor.predict` or as a data
        source. Of more than 1,000, a random 1,000 are used.
      against: names such as "jpeg,blur:1-4" or "quarter-turns+noise"; functions from a uint8 RGB
        array to a picture; a list of both; or a dict of functions by name. A function in the list
        can be named in a sum: ["quarter-turns+fade", fade].
      pairs: two folders with the same pictures under the same names, before and after a change.
      out: a folder to store the repaired model in, for `load`.
      seed: chooses the photos that are held out, and the guide's start.
      effort: what is spent on turns. "fast" downloads nothing. "normal" may find the turn with
        DINOv2, and "best" takes more passes of it and of the model.

    Returns:
      The repaired model, which also has `detect`, `angles`, `changes` and a `report`.

    Raises:
      RcjaxError: there are too few photos, a change is unknown, or the pairs don't match.
    """
    changes = with_parts(as_changes(() if against is None else against), has_pairs=bool(pairs))
    if pairs and (isinstance(pairs, str | os.PathLike) or len(pairs) != 2):
        raise RcjaxError("Give the pairs as two folders: pairs=(before, after).")
    if not changes and not pairs:
        raise RcjaxError("Say what to repair against, such as quarter-turns, or give pairs.")
    if photos is None and not pairs:
        raise RcjaxError("Give a folder of photos to learn from, or pairs.")
    if pairs and PAIRED in changes:
        raise RcjaxError(f"The name {PAIRED!r} stands for the pairs. Give the change another.")
    if not isinstance(seed, int | np.integer) or not 0 <= (seed := int(seed)) < 2**32:
        raise RcjaxError(f"The seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    choose(EFFORTS, effort, "effort")
    folder = None if out is None else as_path(out)
    if folder:
        files.FOLDER.check_destination(folder)
    matched = match_pairs(*pairs) if pairs else []
    others = _open_photos(photos, exif=True)
    check_enough(*((len(matched), "pairs") if pairs else (others.size, "photos")))
    host = open_host(model)
    if not host.preprocessing.exif:
        others = _open_photos(photos, exif=False)

    chosen = shuffled_photos(matched, others, changes, host.preprocessing, seed)
    logger.info("Repairing against %s, from %d photos.", ", ".join(chosen.names), len(chosen))
    result = fit_repair(host, chosen, effort)
    if folder:
        files.save(folder, result)
    return result.predictor()


def _open_photos(photos: Images | None, *, exif: bool) -> Dataset:
    if isinstance(photos, str) and photos == "sample" and has_namesake():
        logger.warning("Using the folder ./sample, and not the packaged digits of that name.")
    elif isinstance(photos, str | os.PathLike) and is_packed(photos):
        return open_source(photos, exif=exif, labels=False).train
    return as_dataset([] if photos is None else photos, exif=exif)
