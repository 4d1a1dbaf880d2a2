"""Lets an audit score a model that gives only embeddings."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Array

from rcjax.evaluation.eval_set import EvalSet
from rcjax.hosts.host import Output
from rcjax.hosts.likeness import likeness
from rcjax.hosts.predictor import Predictor, stream
from rcjax.hosts.tasks import CLASSES

_GALLERY = 1000


def as_search(model: Predictor, data: EvalSet) -> Predictor:
    """Makes a classifier whose classes are the first images. It answers with the most alike."""
    chosen = data.sample(_GALLERY).indices
    rows = stream(model, data.dataset(model.preprocessing.exif).take(chosen), data.skipped)
    gallery = {chosen[place]: row["embedding"].copy() for place, row in rows}

    def apply(variables: Any, *inputs: Array) -> Output:
        output = model.apply(variables["model"], *inputs)
        return output._replace(logits=likeness(output.embedding, variables["gallery"]))

    variables = {"model": model.variables, "gallery": np.array(list(gallery.values()))}
    classes = tuple(map(data.name, gallery))
    return dataclasses.replace(
        model, classes=classes, task=CLASSES, apply=apply, variables=variables
    )
