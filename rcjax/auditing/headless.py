"""Lets an audit score a model that gives only embeddings."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Array

from rcjax.evaluation.examples import Examples
from rcjax.hosts.host import Output
from rcjax.hosts.likeness import likeness
from rcjax.hosts.predictor import Predictor, stream
from rcjax.hosts.tasks import CLASSES

_GALLERY = 1000


def as_search(model: Predictor, examples: Examples) -> Predictor:
    """The model with a class for each of the first examples. It answers with the most alike."""
    chosen = examples.at_most(_GALLERY).indices
    dataset = examples.dataset(model.preprocessing.exif).take(chosen)
    found = {
        chosen[i]: row["embedding"].copy() for i, row in stream(model, dataset, examples.skipped)
    }

    def apply(variables: Any, *inputs: Array) -> Output:
        output = model.apply(variables["model"], *inputs)
        return output._replace(logits=likeness(output.embedding, variables["gallery"]))

    variables = {"model": model.variables, "gallery": np.array(list(found.values()))}
    classes = tuple(map(examples.name, found))
    return dataclasses.replace(
        model, classes=classes, task=CLASSES, apply=apply, variables=variables, host=None
    )
