"""An audit's scores are those of `predict`, on photos that Pillow changed and saved beforehand."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

import rcjax
from rcjax.auditing import scoring
from rcjax.changes.names import parse_changes
from tests.helpers import scenes, sketch_model, write_pictures
from tests.known_models import brittle, invariant, repaired, write_lit


def blurred(sigma):
    return lambda image: image.filter(ImageFilter.GaussianBlur(sigma))


def compressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=10)
    return Image.open(file)


def negative(picture):
    return 255 - picture


BY_HAND = {
    "rot270": lambda image: image.transpose(Image.Transpose.ROTATE_270),
    "jpeg": compressed,
    "half": lambda image: image.resize((10, 8), Image.BICUBIC),
    "rot90+blur:2": lambda image: blurred(2)(image.transpose(Image.Transpose.ROTATE_90)),
    "negative": lambda image: image.point(lambda level: 255 - level),
}


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(scoring, "_ROUNDS", (20, 40))


def test_every_named_change_and_each_step_of_a_range_is_scored_as_predict_would(tmp_path):
    model, photos = sketch_model(), write_pictures(tmp_path / "photos", scenes(70))
    clean = model.predict(photos).argmax(axis=1)

    def counted(name, change):
        changed = [np.asarray(change(Image.open(x))) for x in sorted(photos.iterdir())]
        answers = model.predict(write_pictures(tmp_path / name, changed)).argmax(axis=1)
        return np.mean(answers == clean)

    against = ["quarter-turns:270, jpeg,half", "blur:2+rot90,blur:1-4", negative]
    (entry,) = rcjax.audit(model, photos, against=against)["models"]
    expected = {name: counted(name, change) for name, change in BY_HAND.items()}
    assert len(set(expected.values())) >= 4
    assert entry["agreement"] == {"none": 1, "blur:1-4": entry["agreement"]["blur:1-4"], **expected}
    curve = entry["curves"]["blur:1-4"]
    assert curve["values"] == [1, 2, 3, 4]
    assert curve["agreement"] == [counted(f"blur{x}", blurred(x)) for x in curve["values"]]
    assert curve["agreement"][0] > entry["agreement"]["blur:1-4"] > curve["agreement"][-1]
    assert {*entry["images"].values(), curve["images"]} == {70}


def test_a_large_jpeg_is_decoded_for_the_clean_score_as_predict_decodes_it(tmp_path):
    Image.fromarray(scenes(1)[0]).resize((1400, 1000)).save(photo := tmp_path / "large.jpg")
    seen = []

    def watch(pixels):
        seen.append(np.array(pixels[0]))
        return pixels.mean(axis=(1, 2))

    model = rcjax.from_function(watch, size=16, std=1 / 255, classes=list("rgb"))
    model.predict(Image.open(photo).convert("RGB"))
    model.predict(photo)
    whole, reduced = seen[-2:]
    seen.clear()
    (entry,) = rcjax.audit(model, photo, against="blur")["models"]
    assert np.array_equal(seen[0], reduced) and not np.array_equal(whole, reduced)
    assert "write blur@input" in entry["advice"]["steps"][-1]["text"]


def test_camera_photos_get_the_usual_degradations_at_the_models_size(tmp_path):
    Image.fromarray(scenes(1)[0]).resize((1400, 1000)).save(photo := tmp_path / "large.jpg")
    (entry,) = rcjax.audit(brittle(), photo, quick=True)["models"]
    assert list(entry["verdicts"])[-4:] == ["blur@input", "noise@input", "jpeg@input", "dark"]


def test_only_the_added_degradations_stop_early_and_only_once_they_are_sure(tmp_path):
    def by_brightness(pixels):
        """Darkening spoils half of its answers, and a blur none."""
        is_bright = pixels.max(axis=(1, 2, 3)) > 100
        return pixels[..., :2].mean(axis=(1, 2)) * is_bright[:, None]

    model = rcjax.from_function(by_brightness, size=24, std=1 / 255, classes=["up", "down"])
    data = write_lit(tmp_path, 30)
    (entry,) = rcjax.audit(model, data, quick=True)["models"]
    (gated,) = rcjax.audit(model, data, quick=True, fail_under=0)["models"]
    assert (entry["verdicts"]["dark"], entry["images"]["dark"]) == ("hurts", 20)
    assert (entry["verdicts"]["blur"], entry["images"]["blur"]) == ("harmless", 40)
    whole = rcjax.measures.accuracy(model, data)
    for key in ("top1", "images", "from_clean"):
        assert {name: entry[key][name] for name in whole[key]} == whole[key]
    assert set(gated["images"].values()) == {60}


def test_a_repairs_range_joins_the_default_changes_without_a_curve():
    (entry,) = rcjax.audit(repaired(brittle(), "blur:1-4"), scenes(2))["models"]
    assert "blur:1-4" in entry["verdicts"] and entry["curves"] == {}


def test_a_stretch_of_broken_files_is_skipped(tmp_path):
    data = write_lit(tmp_path, 21)
    files = sorted(data.glob("*/*.png"), key=lambda file: (file.parent.name, file.name))
    for index in np.random.RandomState(0).permutation(42)[20:]:
        files[index].write_text("broken")
    report = rcjax.audit(invariant(), data, against="RTS")
    assert report["models"][0]["images"] == {"none": 20, "RTS": 20}
    assert len(report["skipped_images"]) == 22


@pytest.mark.parametrize(
    ("against", "cause"),
    [("blurr", "Did you mean blur"), (" ,", "No change"), ("dark+paired", "only to a turn")],
)
def test_a_wrong_change_is_refused_before_anything_is_opened(against, cause):
    with pytest.raises(rcjax.RcjaxError, match=cause):
        rcjax.audit("no such model", "no such data", against=against)


@pytest.mark.parametrize("seed", range(8))
def test_the_steps_of_a_range_reach_its_ends_and_lie_within_it(seed):
    low, high = np.sort(np.random.default_rng(seed).uniform(0.1, 99, 2)).round(seed % 4 + 1)
    (change,) = parse_changes(f"dark+jpeg:{low}-{high}").values()
    steps = change.steps()
    assert 4 <= len(steps) <= 6 and (min(steps), max(steps)) == (low, high)
    assert all(change.covers(x) and not x.covers(change) for x in steps.values())
    assert not change.covers(*parse_changes(f"dark+noise:{low}").values())


def test_an_input_that_is_not_square_is_scored_as_predict_would():
    def stripes(pixels):
        return pixels.reshape(len(pixels), 4, -1, 3)[..., 0].std(axis=2)

    model, photos = rcjax.from_function(stripes, size=(8, 12), classes=list("abcd")), scenes(30)
    (entry,) = rcjax.audit(model, photos, quick=True, figures=True)["models"]
    clean, turned = (model.predict(x).argmax(1) for x in (photos, np.rot90(photos, axes=(1, 2))))
    assert entry["agreement"]["rot90"] == np.mean(clean == turned) < 1
    assert entry["agreement"]["RTS"] < 1 == entry["curves"]["angle"]["agreement"][5]
