"""What an audit asks of a measure, and how much work it allows."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rcjax.evaluation import sweeps
from rcjax.evaluation.examples import Examples
from rcjax.hosts.predictor import Predictor


class Plan(NamedTuple):
    """The most images for the clean score, the distorted ones, and the costly measures."""

    clean: int | None
    distorted: int | None
    sample: int
    steps: sweeps.Steps
    spin_step: int


class Measure(NamedTuple):
    """One of the costly measures, which see a sample of the images.

    Attributes:
      run: (model, sample, plan) -> keys for the model's entry in the report.
      passes: (the sample's size, plan) -> the pictures that it runs, for the progress bar.
    """

    run: Callable[[Predictor, Examples, Plan], dict[str, Any]]
    passes: Callable[[int, Plan], int]
