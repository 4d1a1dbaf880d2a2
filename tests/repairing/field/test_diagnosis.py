"""The field's faults are made with Pillow, SciPy and NumPy, and not with rcjax's changes."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from rcjax.changes.camera import FAULTS
from rcjax.changes.names import parse_changes
from rcjax.data.inputs import dataset_of, list_images
from rcjax.hosts.tasks import CLASSES, Answers
from rcjax.repairing.field.diagnosis import _finding
from rcjax.repairing.field.groups import group_photos
from rcjax.repairing.field.looks import looks_of
from rcjax.repairing.field.recipes import Recipe, find_recipe
from rcjax.repairing.field.sureness import sureness_of
from rcjax.repairing.field.turned import turns_back
from rcjax.repairing.scores import Score
from scripts.make_field_photos import spoiled
from tests.helpers import leaves, scenes

CLEAN, OTHERS = leaves(150), leaves(80, seed=1)
LOOKS = looks_of(CLEAN)


def as_bytes(pixels):
    return np.uint8(np.clip(np.rint(pixels), 0, 255))


def noisy(pictures, sigma):
    return as_bytes(pictures + sigma * np.random.default_rng(0).normal(size=pictures.shape))


def blurred(pictures, sigma):
    return as_bytes(ndimage.gaussian_filter(np.float32(pictures), (0, sigma, sigma, 0)))


def compressed(picture):
    Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", quality=20)
    return np.asarray(Image.open(file))


def pixelated(picture):
    small = Image.fromarray(picture).resize((20, 20), Image.BOX)
    return np.asarray(small.resize((48, 48), Image.NEAREST))


def recipe_for(field):
    return find_recipe(CLEAN, LOOKS, looks_of(field), seed=0)


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (noisy(OTHERS, 25), {"noise": 25}),
        (np.stack([compressed(x) for x in OTHERS]), {"jpeg": 20}),
        (np.stack([pixelated(x) for x in OTHERS]), {"pixelate": 2.4}),
        (noisy(OTHERS * 0.4 * [1.25, 1, 0.8], 8), {"dark": 0.4, "tint": 1.56, "noise": 8}),
    ],
    ids=["noise", "jpeg", "pixelate", "dusk"],
)
def test_a_recipe_names_the_faults_with_their_strengths(field, expected):
    recipe = recipe_for(field)
    found = {fault.word: fault.at(np.mean(ends)) for fault, ends in recipe.faults.items()}
    assert found == pytest.approx(expected, rel=0.2) and recipe.explained > 0.8
    assert list(parse_changes(recipe.change.name).values()) == [recipe.change]


@pytest.mark.parametrize("seed", [1, 2])
def test_faint_noise_does_not_hide_the_faults_beneath_it(seed):
    recipe = recipe_for(np.stack([spoiled(x, i) for i, x in enumerate(leaves(80, seed=seed))]))
    assert {fault.word for fault in recipe.faults} == {"motion", "dark", "tint", "noise"}
    assert recipe.explained > 0.8


def test_a_strength_that_varies_becomes_a_range():
    recipe = recipe_for(noisy(OTHERS, np.geomspace(10, 40, 80)[:, None, None, None]))
    span = recipe.change.strength
    assert (span.low, span.high) == pytest.approx((10, 40), rel=0.35)


def test_more_clean_photos_need_no_recipe_and_a_strange_change_is_not_explained():
    assert recipe_for(OTHERS).change is None
    assert recipe_for(OTHERS // 64 * 85 ^ np.uint8([0, 255, 0])).explained < 0.6


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_turn_hardly_alters_a_photos_looks(quarters):
    turned = looks_of(np.rot90(CLEAN, quarters, axes=(1, 2)))
    assert (abs(turned.mean(axis=0) - LOOKS.mean(axis=0)) <= 0.25 * LOOKS.std(axis=0) + 0.01).all()


def test_a_mixed_field_falls_into_its_groups_and_a_plain_one_into_one():
    parts = OTHERS[:20], noisy(OTHERS[20:40], 30), blurred(OTHERS[40:60], 2), OTHERS[60:] // 4
    groups = group_photos(LOOKS, looks_of(np.concatenate(parts))).reshape(4, 20)
    assert (groups == groups[:, :1]).all()
    assert groups[0, 0] == 0 and sorted(groups[:, 0]) == [0, 1, 2, 3]
    assert (group_photos(LOOKS, looks_of(noisy(OTHERS, 30))) == 1).all()


def test_a_faint_fault_is_a_group_even_beside_a_strong_one():
    field = np.concatenate([as_bytes(0.85 * OTHERS[:64]), noisy(OTHERS[64:], 30)])
    groups = group_photos(LOOKS, looks_of(field))
    assert groups.all() and not set(groups[:64]) & set(groups[64:])


@pytest.mark.parametrize("side", [1, 2, 5])
def test_tiny_flat_grey_pictures_have_finite_looks(side):
    assert np.isfinite(looks_of(np.full((3, side, side, 1), 7, np.uint8))).all()


@pytest.mark.parametrize("turned", [0, 40])
def test_turned_photos_are_noticed_only_if_there_are_some(turned):
    def embed(photos, quarters):
        return np.stack([np.rot90(photos.read(i)[0], quarters).ravel() for i in range(photos.size)])

    def dataset(pictures):
        return dataset_of(list_images(list(pictures)), True)

    quarters = np.where(np.arange(120) % 3 < turned // 40, 1 + np.arange(120) // 3 % 3, 0)
    clean, field = (scenes(120, seed)[:, ::4, :16:4] for seed in (0, 1))
    field = map(np.rot90, field, quarters)
    found = turns_back(
        lambda *x: np.float32(embed(*x)), dataset(clean), dataset(field), np.ones(120)
    )
    assert np.mean(found == -quarters % 4) >= 0.9 and found.any() == bool(turned)


def test_answers_have_information_only_if_they_are_sure_and_varied():
    def of(logits):
        return sureness_of(CLASSES, Answers(logits, None), None)

    varied, collapsed, flat = of(50 * np.eye(4)), of(50 * np.eye(4)[[0] * 4]), of(np.zeros((4, 4)))
    found = [x.information for x in (varied, collapsed, flat)]
    assert found == pytest.approx([np.log(4), 0, 0], abs=1e-9)
    assert (flat.below(varied), varied.below(flat), flat.below(flat)) == (1, 0, 0.5)


@pytest.mark.parametrize(
    ("explained", "altered", "finding"),
    [(0.16, 0.04, "harmless"), (0.16, 0.3, "unexplained"), (0.45, 0.04, "unexplained")],
)
def test_a_poor_and_mild_recipe_means_other_subjects_however_unsure_the_host_is(
    explained, altered, finding
):
    recipe = Recipe({FAULTS[0]: (1, 1)}, distance=3, left=3 * (1 - explained))
    assert _finding(recipe, Score(1 - altered, 0), is_less_sure=True) == finding
