"""Says how field photos differ from clean ones, and whether that is something to repair."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rcjax.changes.change import Change
from rcjax.changes.turns import QUARTER_TURNS
from rcjax.core.progress import part
from rcjax.core.trees import rows, take_rows
from rcjax.data.batching import over_rows
from rcjax.data.dataset import Dataset
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Output
from rcjax.hosts.predictor import Predictor, outputs_for
from rcjax.hosts.tasks import Answers
from rcjax.models.finite import check_outputs
from rcjax.repairing.field.groups import group_photos
from rcjax.repairing.field.looks import central_squares, looks_of
from rcjax.repairing.field.photos import model_inputs
from rcjax.repairing.field.recipes import Recipe, find_recipe
from rcjax.repairing.field.sureness import sureness_of
from rcjax.repairing.field.turned import turns_back
from rcjax.repairing.padding import mirrored, photo_mask
from rcjax.repairing.scores import Score, score

CLEAN_PHOTOS, _SCORED_PHOTOS, _SHOWN_PHOTOS = 300, 96, 6
_EXPLAINS, _PARTLY_EXPLAINS = 0.6, 0.35
# The share of the answers that must be at stake. Without a good recipe, a repair is rougher.
_AT_STAKE, MUCH_AT_STAKE = 0.04, 0.1
_LEAST_DISTANCE = 1.2  # Photos of one kind of subject, such as animals, lie nearer than this.
_LESS_SURE = 0.62

# A recipe explains the difference and hurts; something else seems to hurt; or nothing does.
Finding = Literal["explained", "unexplained", "harmless"]


@dataclasses.dataclass(frozen=True)
class Group:
    """Field photos that differ from the clean ones in one way.

    Attributes:
      places: of its photos, among the field's.
      cost: the host's score on clean photos that have the recipe's faults.
      simulated: a few of those photos.
    """

    places: np.ndarray
    recipe: Recipe
    cost: Score
    finding: Finding
    simulated: np.ndarray

    @property
    def change(self) -> Change | None:
        """The recipe, if a repair can learn from it."""
        return self.recipe.change if self.finding == "explained" else None

    def record(self) -> dict[str, Any]:
        change = self.recipe.change
        return {
            "photos": len(self.places),
            "finding": self.finding,
            "differences": self.recipe.phrases,
            "recipe": change and change.name,
            "explained": self.recipe.explained,
            "altered": 1 - self.cost.agreement,
        }


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """`pixels` are the model's input for each field photo. Those in no group look clean.

    The `turned` ones among them have been set upright.
    """

    pixels: np.ndarray
    groups: list[Group]
    turned: int

    @property
    def grouped(self) -> list[int]:
        return [place for group in self.groups for place in group.places]

    @property
    def changes(self) -> dict[str, Change]:
        """What a repair can simulate."""
        recipes = {x.change.name: x.change for x in self.groups if x.change}
        return {**recipes, **(QUARTER_TURNS if self.turned else {})}

    def record(self) -> dict[str, Any]:
        groups = [group.record() for group in self.groups]
        return {"photos": len(self.pixels), "turned": self.turned, "groups": groups}


def diagnose(host: Predictor, clean: Dataset, field: Dataset, seed: int = 0) -> Diagnosis:
    """Both sets must be readable, and in a random order."""
    fit, clean = host.preprocessing, clean.take(np.arange(clean.size)[:CLEAN_PHOTOS])
    with part(0.05, "Diagnosing"):
        clean_pixels, pixels = model_inputs(clean, fit), model_inputs(field, fit)
        squares = _squares(fit, clean_pixels)
        clean_looks, looks = looks_of(squares), looks_of(_squares(fit, pixels))
        numbers = group_photos(clean_looks, looks)

    def embed(photos: Dataset, quarters: int) -> np.ndarray:
        with part(0.02):
            return np.asarray(answers_of(host, model_inputs(photos, fit, quarters)).embedding)

    if (turns := turns_back(embed, clean, field, numbers)).any():
        pixels = model_inputs(field, fit, turns)

    groups, scored = list[Group](), clean_pixels[:_SCORED_PHOTOS]
    clean_answers, answers = answers_of(host, scored), answers_of(host, pixels)
    for number in (found := np.unique(numbers[numbers > 0])):
        places = np.flatnonzero(numbers == number)
        with part(0.95 / (len(found) - len(groups))):
            recipe = find_recipe(squares, clean_looks, looks[places], seed)
        simulated = recipe.applied(scored, seed)
        if (mask := photo_mask(fit.letterbox, scored)) is not None:
            simulated = np.where(mask, simulated, scored)
        cost = score(host.task, clean_answers, answers_of(host, simulated))
        is_less_sure = _is_less_sure(host, rows(answers, places), clean_answers)
        finding = _finding(recipe, cost, is_less_sure=is_less_sure)
        groups.append(Group(places, recipe, cost, finding, simulated[:_SHOWN_PHOTOS].copy()))
    groups.sort(key=lambda group: -len(group.places))
    return Diagnosis(pixels, groups, int(np.count_nonzero(turns)))


def _squares(fit: Preprocessing, pixels: np.ndarray) -> np.ndarray:
    if fit.letterbox is None:
        return central_squares(pixels)
    return over_rows(jax.jit(lambda x, _: central_squares(mirrored(fit, x))), [], pixels)


def _finding(recipe: Recipe, cost: Score, *, is_less_sure: bool) -> Finding:
    """Other subjects look a little different too, but no costly recipe imitates them."""
    if recipe.distance < _LEAST_DISTANCE:
        return "harmless"
    altered = 1 - cost.agreement
    if recipe.explained >= _EXPLAINS:
        return "explained" if altered >= _AT_STAKE else "harmless"
    if recipe.faults and recipe.explained < _PARTLY_EXPLAINS and altered < MUCH_AT_STAKE:
        return "harmless"  # Other subjects get a poor and mild recipe, however unsure the host is.
    is_costly = altered >= MUCH_AT_STAKE and recipe.explained >= _PARTLY_EXPLAINS
    return "unexplained" if is_less_sure or is_costly else "harmless"


def _is_less_sure(host: Predictor, answers: Answers, clean: Answers) -> bool:
    """Only a classifier can tell. To any other model, a new subject is as strange as a fault."""
    field, usual = (sureness_of(host.task, x, clean) for x in (answers, clean))
    return host.task.takes_labels and field.below(usual) >= _LESS_SURE


def answers_of(model: Predictor, pixels: np.ndarray) -> Answers:
    outputs = outputs_for(model, enumerate(pixels), _as_floats, _keep)
    answers = take_rows((row for _, row in outputs), len(pixels))
    check_outputs(answers.embedding, model.variables)
    return answers


def _as_floats(_: Preprocessing, pixels: Array) -> Array:
    return jnp.float32(pixels)


def _keep(output: Output) -> Answers:
    return Answers(output.logits, output.embedding)
