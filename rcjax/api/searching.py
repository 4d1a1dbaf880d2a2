"""Searches a gallery, and scores retrieval, with models that are given by name."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

from rcjax.api.models import as_predictor, load_all
from rcjax.core.paths import PathLike, as_path
from rcjax.data.inputs import Images, list_images
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.predictor import Model
from rcjax.searching.matching import matches
from rcjax.searching.retrieval import retrieval_files, score_retrieval


def search(
    model: Model, gallery: PathLike, queries: Images, *, top: int = 4
) -> list[dict[str, Any]]:
    """Finds each query's nearest pictures, exactly. Broken images are logged and left out.

    Args:
      model: what `load` takes, or a predictor.
      gallery: a folder, or a file from `rcjax embed` by this model, its host or a repair of it.
      queries: as `Predictor.predict` takes them. One without a path is named "image 0" and so on.
      top: the number of pictures for each query.

    Returns:
      A row for each match, with its "query", "rank" from 1, "path" and "distance". That is the
      Euclidean distance between RC-CNN's descriptors, from 0 to 2.
    """
    predictor = as_predictor(model)
    asked = list_images(queries, predictor.preprocessing)
    return list(matches(predictor, as_path(gallery), asked, top, SkippedImages()))


def retrieval(
    models: Model | Iterable[Model] | Mapping[str, Model],
    data: PathLike,
    *,
    distractors: PathLike | None = None,
    sift: int | None = None,
    host: Model | None = None,
) -> dict[str, dict[str, Any]]:
    """Scores how well models find other views of an object: RC-CNN's retrieval experiment.

    The N-S score is how many of a picture's four nearest show the same object, so 4 is perfect.

    Args:
      models: one model, a list, or a dict of them by name. Each is a predictor, or what `load`
        takes. With `sift`, the list may be empty.
      data: a folder with a subfolder of four pictures for each object, or with UKBench's names.
      distractors: a folder of unrelated pictures, to add to the gallery.
      sift: adds the SIFT bag-of-words baseline, with this many words. Needs the `sift` extra.
      host: as for `load`, for those of the models that have lenses.

    Returns:
      By model, the "score" and "standard_error" for "upright" and "turned" queries, and for
      "upright_with_distractors" and "turned_with_distractors".
    """
    paths, others = retrieval_files(data, distractors)
    has_models = not isinstance(models, Sized) or len(models) > 0
    loaded = {} if sift is not None and not has_models else load_all(models, host)
    return score_retrieval({name: x.predictor for name, x in loaded.items()}, paths, others, sift)
