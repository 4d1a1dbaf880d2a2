"""The pictures on the page of a detector or a segmenter."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps

from rcjax.auditing.report import Reporter
from rcjax.data.images import Picture, in_colour
from rcjax.data.regions.drawing import drawn
from rcjax.evaluation.inputs import CLEAN, changed_photo, is_warp, render

PICTURE_SIDE = 480


def with_answer(
    reporter: Reporter, name: str, change_name: str, index: int, *, before: bool
) -> Picture:
    """An image under a change, or `before` it, with a model's answer and the truth drawn on it."""
    model, change = reporter.scorer.models[name], reporter.scorer.agenda.changes[change_name]
    data, fit = reporter.scorer.data.for_change(change), model.preprocessing
    picture = photo = in_colour(data.dataset(fit.exif).read(index)[0])
    if is_warp(change) and not before:
        picture = render(data, index, change, fit)
    elif change != CLEAN and not before:
        picture, _ = changed_photo(data, index, change, fit, lambda: photo)
    image = ImageOps.contain(Image.fromarray(picture), (PICTURE_SIDE, PICTURE_SIDE))
    outcome: Any = reporter.outcomes(name, {change_name: change})[change_name]
    row = outcome.example.tolist().index(index)
    found, truth = (outcome.clean, outcome.truth) if before else (outcome.answer, outcome.wanted)
    found, truth = found[row].confident(), truth[row].confident()
    return np.asarray(drawn(np.asarray(image), found, model.classes, truth))
