import dataclasses
import json

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import rcjax
from rcjax import measures
from rcjax.core.geometry import turn
from rcjax.evaluation.inputs import PAPER_CHANGES
from rcjax.hosts.host import Findings
from tests.helpers import read_metrics, scenes, tiny_config, write_shapes
from tests.known_models import brittle, invariant, write_lit


@pytest.fixture(scope="module")
def lit(tmp_path_factory):
    return write_lit(tmp_path_factory.mktemp("lit"))


def test_accuracy_and_flips(lit):
    steady, shaky = (measures.accuracy(model(), lit) for model in (invariant, brittle))
    assert steady["top1"] == dict.fromkeys(PAPER_CHANGES, 1) and set(steady["images"].values()) == {
        100
    }
    assert [shaky["top1"][name] for name in ("none", "rot180", "third")] == [1, 0, 1]
    assert shaky["top5"]["rot180"] == 1 and shaky["from_clean"]["rot180"]["difference"] == -1
    assert measures.flip_rate(brittle(), lit, ["rot180", "dark"]) == {
        "flip_rate": {"none": 0, "rot180": 1, "dark": 0}
    }


@pytest.mark.slow
def test_the_random_distortions_are_those_of_a_runs_results(tmp_path):
    data = write_shapes(tmp_path / "shapes.npz")
    config = tiny_config(data, "rccnn:plain", eval__repeats=1, data__size=17)
    results = rcjax.train_and_evaluate(config, tmp_path / "run")
    scores = measures.accuracy(rcjax.load(tmp_path / "run"), data, results["top1"])
    assert len(set(results["top1"].values())) >= 3
    for measure in ("top1", "top5"):
        assert scores[measure] == pytest.approx(results[measure])


def test_without_labels_a_model_is_held_to_its_own_answer(lit):
    always_wrong = brittle(classes=("down", "up"))
    assert measures.accuracy(always_wrong, lit, "rot180")["top1"] == {"none": 0, "rot180": 1}
    for scores in (
        measures.accuracy(always_wrong, lit, "rot180", labels=False),
        measures.accuracy(always_wrong, lit / "up", "rot180"),
    ):
        assert "top1" not in scores and scores["agreement"] == {"none": 1, "rot180": 0}


def test_classes_are_matched_by_name_and_may_be_a_subset(tmp_path):
    folder = write_lit(tmp_path, 2, classes=("UP", "Down"))
    (folder / "Down").rename(folder / ".hidden")
    assert measures.accuracy(brittle(), folder, ())["top1"] == {"none": 1}
    (folder / ".hidden").rename(folder / "dwn")
    with pytest.raises(rcjax.RcjaxError, match="'dwn': nearest are down"):
        measures.accuracy(brittle(), folder)


def test_differences_are_paired(lit):
    found = measures.difference(brittle(), invariant(), lit, ["rot180"], images=10)
    assert (found["none"]["difference"], found["none"]["p"]) == (0, 1)
    assert (found["rot180"]["difference"], found["rot180"]["p"]) == (1, 2 * 0.5**10)


def test_curves_and_invariance(lit):
    steady, shaky = (measures.curves(model(), lit, images=30) for model in (invariant, brittle))
    for transform, curve in steady["curves"].items():
        assert set(curve["top1"]) == {1}
        assert steady["invariance"][transform]["hue"] == pytest.approx(30)
    curve = shaky["curves"]["angle"]
    for angle, score in zip(curve["values"], curve["top1"], strict=True):
        assert abs(angle) == 90 or score == (abs(angle) < 90)
    assert list(shaky["invariance"]["shift"]) == ["slope", "logits"]
    assert measures.invariance(brittle(), lit)["invariance"]["shift"]["slope"] < 50


def test_the_worst_case_needs_every_draw(lit):
    assert measures.worst_case(invariant(), lit)["worst_case"]["top1"] == 1
    one, ten = (measures.worst_case(brittle(), lit, draws=n)["worst_case"]["top1"] for n in (1, 10))
    assert one == measures.accuracy(brittle(), lit, "RTS")["top1"]["RTS"]
    assert ten == pytest.approx(one**10, abs=0.05) and one < 0.95


def test_consistency_is_zero_only_for_an_invariant_layer(lit):
    found = measures.consistency(invariant(), lit)
    assert found["consistency"]["hue"] < 1e-5 < 1 < found["consistency"]["pixels"]
    assert found["relative_consistency"]["hue"] < 1e-3
    alike = np.repeat(scenes(1), 200, axis=0)  # Then another image is just another view.
    relative = measures.consistency(invariant(), alike, images=None)["relative_consistency"]
    assert relative["pixels"] == pytest.approx(1, abs=0.15)


def test_spin(lit):
    steady, shaky = (measures.spin(model(), lit)["spin"] for model in (invariant, brittle))
    assert steady["right"] == [True] * 360 and np.abs(steady["components"]).max() < 0.01
    assert sum(shaky["right"]) == pytest.approx(180, abs=1)
    assert shaky["confidence"][180] > 0.99 > 0.01 > shaky["confidence"][0]


def test_correlations_are_taken_after_the_dual_transform():
    pictures = np.random.default_rng(0).integers(0, 256, (3, 24, 24, 3), np.uint8)
    found = measures.correlation(invariant(), pictures)
    assert [found["correlation"][f"rot{d}"] for d in (90, 180, 270)] == pytest.approx([1, 1, 1])
    assert found["correlation"]["third"] < found["correlation"]["half"] < 0.9

    def slope(x):
        return np.diff(x.astype(float), axis=0, prepend=0)

    expected = [
        stats.pearsonr(np.rot90(slope(np.rot90(x)), -1), slope(x), axis=None) for x in pictures
    ]
    found = measures.correlation(brittle(), pictures)["correlation"]["rot90"]
    assert found == pytest.approx(np.mean([r.statistic for r in expected]), abs=1e-4)


def test_a_map_that_a_lens_has_turned_back_is_not_turned_again():
    def apply(_, pixels):
        """Undoes a quarter turn where the bright side is the left one."""
        turned = pixels[:, :, 0].mean(axis=(1, 2)) > pixels[:, 0].mean(axis=(1, 2))
        upright = jnp.where(turned[:, None, None, None], turn(pixels, -1), pixels)
        findings = Findings(turn=turned.astype(int))
        return invariant().apply(_, pixels)._replace(features={"map": upright}, findings=findings)

    model = dataclasses.replace(invariant(), apply=apply)
    picture = np.random.default_rng(0).integers(0, 100, (24, 24, 3), np.uint8)
    picture[0] = 255
    assert measures.correlation(model, picture)["correlation"]["rot90"] == pytest.approx(1)


def test_a_name_may_list_several_changes_but_none_that_only_training_can_make(lit):
    scores = measures.accuracy(invariant(), lit, ["dark:0.5, half", "blur:3"], images=2)
    assert list(scores["top1"]) == ["none", "dark:0.5", "half", "blur:3"]
    with pytest.raises(rcjax.RcjaxError, match="only for training"):
        measures.accuracy(invariant(), lit, "RTS+blur")


def test_failures_are_distinct_and_real(lit):
    assert measures.failures(invariant(), lit, images=20) == []
    assert measures.failures(brittle(), lit, fixed_by=brittle(), images=20) == []
    cases = measures.failures(brittle(), lit, fixed_by=invariant(), count=5, images=20)
    assert len({case["image"] for case in cases}) == 5 and cases[0]["distortion"] == "rot180"
    assert all(f"/{c['expected']}/" in c["image"] and c["answer"] != c["expected"] for c in cases)


def test_history_reads_whole_lines(trained, tmp_path):
    lines = read_metrics(trained)
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines) + '{"st')
    history = measures.history(tmp_path)["history"]
    assert history["train"][0] == [5, lines[0]["classification"]]
    assert [step for step, _ in history["test"]] == [10, 20, 30]
