"""The clock is a fake one, which moves only as the models are run."""

import dataclasses
import itertools
import math

import jax
import numpy as np
import pytest

from rcjax.data.batching import batch_size
from rcjax.data.dataset import Dataset
from rcjax.evaluation import timing
from tests.known_models import brittle

HOST, REPAIR = brittle(), dataclasses.replace(brittle(), changes=("none", "dark"))
PICTURE = np.zeros((24, 24, 3), np.uint8)


@pytest.fixture
def ratio(monkeypatch):
    def measure(load=lambda: 1, *, photos=10, reading=0, starting=0):
        """The host takes 1 ms for each row of a padded batch, and the repair 1.5 for each photo."""
        spent, compiled = [], set()

        def run(model, examples):
            count = len(list(examples))
            work = 16 * math.ceil(count / 16) if model is HOST else 1.5 * count
            spent.append(load() * (work + starting * (model is REPAIR)) / 1000)
            spent.append(0 if model in compiled else 30)
            compiled.add(model)
            return []

        def read(_):
            if reading:
                spent.append(reading / 1000)
            return PICTURE, 0

        monkeypatch.setattr(timing, "answers_for", run)
        monkeypatch.setattr(timing, "readable", lambda indices, read, _: map(read, indices))
        monkeypatch.setattr(timing, "perf_counter", lambda: sum(spent))
        times = timing.compare_times(HOST, REPAIR, [PICTURE] * photos, Dataset(photos, read))
        return times and times.repair / times.host

    return measure


@pytest.mark.parametrize("photos", [1, 10, 33])
def test_neither_padding_nor_compiling_counts(ratio, photos):
    assert ratio(photos=photos) == pytest.approx(1.5)


def test_a_repair_is_timed_with_every_core_busy(monkeypatch):
    spent = []

    def run(model, examples):
        """Two batches run side by side, in the time that one takes alone."""
        size = batch_size(HOST.preprocessing.fitted_size)
        pairs = math.ceil(len(list(examples)) / (2 * size))
        spent.append(pairs * size * (1.5 if model is REPAIR else 1))
        return []

    monkeypatch.setattr(timing, "answers_for", run)
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(spent))
    times = timing.compare_times(HOST, REPAIR, [PICTURE], Dataset(1, lambda _: (PICTURE, 0)))
    assert times.repair / times.host == pytest.approx(1.5)


def test_reading_the_photos_counts_for_both(ratio):
    assert ratio(reading=4) == pytest.approx(5.5 / 5)


def test_rounds_are_long_enough_to_hide_the_cost_of_starting(ratio, monkeypatch):
    monkeypatch.setattr(timing, "_LEAST_SECONDS", 0.1)
    assert ratio(starting=15) == pytest.approx(1.5, rel=0.1)


@pytest.mark.parametrize("run", range(2, 10))
def test_a_stall_in_any_run_is_outvoted(ratio, run):
    runs = itertools.count()
    assert ratio(lambda: 5 if next(runs) == run else 1) == pytest.approx(1.5)


def test_on_a_busy_machine_a_ratio_is_mostly_left_out_and_seldom_wrong(ratio):
    rng = np.random.default_rng(0)
    found = [ratio(lambda: rng.uniform(1, 3)) for _ in range(100)]
    assert found.count(None) >= 95 and sum(abs(x / 1.5 - 1) > 0.2 for x in found if x) <= 1


def test_a_repair_whose_cost_depends_on_the_photo_is_timed_and_its_answers_are_kept(monkeypatch):
    spent, kept = [], {}
    size = 2 * jax.local_device_count() * batch_size(HOST.preprocessing.fitted_size)

    def run(model, examples):
        places = [place for place, _ in examples]
        spent.extend(1 + (model is REPAIR) * (place // size) for place in places)
        return [(place, place) for place in places]

    monkeypatch.setattr(timing, "answers_for", run)
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(spent))
    pictures, photos = [PICTURE] * 4 * size, Dataset(4 * size, lambda _: (PICTURE, 0))
    times = timing.compare_times(
        HOST, REPAIR, pictures, photos, lambda m, n, x: kept.update({n: x})
    )
    assert times.repair / times.host == 2.5
    assert kept == {place: place for place in range(4 * size)}
