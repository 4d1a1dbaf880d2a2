import functools
import re
import sys

import numpy as np
import pytest

import rcjax
from rcjax.core import progress
from tests.helpers import BUDGET, scenes, sketch_model, tiny_config
from tests.known_models import brittle


@pytest.fixture
def bars(monkeypatch):
    """Each bar that is made, with the (place, total) that it has after every move."""
    made = []

    class Recorded(progress._Bar):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            made.append(self)
            self.moves = []

        def update(self, count=1):
            super().update(count)
            self.moves.append((self.n, self.total))

    monkeypatch.setattr(progress, "_Bar", Recorded)
    return made


def places_of(bars):
    (bar,) = bars
    places, totals = np.array(bar.moves).T
    assert set(totals) == {1} and (np.diff(places) >= 0).all() and places[-1] == pytest.approx(1)
    return places


def test_parts_and_loops_take_their_share_of_what_is_left(bars):
    with progress.job("Whole"):
        with progress.part(0.5):
            assert list(progress.progress_bar("ab", "First", 2, share=0.4)) == ["a", "b"]
            assert bars[0].postfix == "First 2/2"
            with progress.job("Inner"), progress.progress_bar(None, "Second", 3, initial=1) as bar:
                bar.update(5)
        with pytest.raises(KeyError), progress.part(0.5):
            raise KeyError
        list(progress.progress_bar("ab", "Third", 2))
    assert np.unique(places_of(bars).round(6)).tolist() == [0, 0.1, 0.2, 0.3, 0.5, 0.75, 1]
    assert bars[0].initial == pytest.approx(0.1)


def test_a_loop_by_itself_counts_its_items(bars):
    with progress.part(0.5):
        assert len(list(progress.progress_bar(range(7), "Alone", 7))) == 7
    assert [(bar.n, bar.total) for bar in bars] == [(7, 7)]


def test_a_bar_that_a_message_has_drawn_ends_its_line(capsys):
    with progress.job("Brief"):
        progress.tqdm.write("A message", file=sys.stderr)
    assert re.search(r"Brief: 100%.*\n$", capsys.readouterr().err)


def test_a_job_runs_with_tqdm_turned_off(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_Bar", functools.partial(progress._Bar, disable=True))
    with progress.job("Quiet"), progress.part(0.5, "Half"):
        assert list(progress.progress_bar("ab", "Letters", 2)) == ["a", "b"]
    assert not capsys.readouterr().err


JOBS = {
    "repair": lambda *_: rcjax.repair(
        sketch_model(), scenes(60), "quarter-turns,dark", effort="fast", budget=BUDGET
    ),
    "audit": lambda *_: rcjax.audit([brittle(), brittle()], scenes(140), figures=True, quick=True),
    "train": lambda photos, folder: rcjax.train_and_evaluate(tiny_config(photos), folder),
}


@pytest.mark.parametrize("name", [pytest.param("repair", marks=pytest.mark.slow), "audit", "train"])
def test_a_long_job_has_one_bar_that_moves_forward_in_small_steps(name, bars, photos, tmp_path):
    JOBS[name](photos, tmp_path / "run")
    assert np.diff(places_of(bars), prepend=0).max() < 0.15
