import errno
import os
from pathlib import Path

import numpy as np
import pytest

from rcjax import RcjaxError, train_and_evaluate
from rcjax.core.errors import UnreachableError
from rcjax.data.files import find_images
from rcjax.data.sources import is_packed, open_source, train_and_held_out
from tests.helpers import COLOURS, tiny_config, write_classes


def splits(folder, validation=False, seed=0):
    source = open_source(str(folder))
    return source, *train_and_held_out(source, validation=validation, fraction=0.2, seed=seed)


def contents(dataset):
    return {dataset.read(i)[0].tobytes() for i in range(dataset.size)}


def test_an_unsplit_folder_is_split_by_class_from_the_seed(tmp_path):
    write_classes(tmp_path, {"blue": 20, "green": 2, "red": 1})
    _, train, test = splits(tmp_path)
    assert np.bincount(train.labels).tolist() == [16, 1, 1]
    assert np.bincount(test.labels).tolist() == [4, 1]
    assert len(contents(train) | contents(test)) == 23
    assert contents(test) == contents(splits(tmp_path)[2]) != contents(splits(tmp_path, seed=1)[2])


def test_validation_examples_are_neither_trained_nor_tested_on(photos):
    _, train, validation = splits(photos, validation=True)
    parts = [contents(train), contents(validation), contents(splits(photos)[2])]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 36


def test_a_class_missing_from_test_shifts_no_label(tmp_path):
    write_classes(tmp_path / "Train", {"blue": 2, "green": 2, "red": 2})
    write_classes(tmp_path / "val", {"red": 3})
    source, _, test = splits(tmp_path)
    picture, label = test.read(0)
    assert source.classes[label] == "red"
    np.testing.assert_allclose(picture.mean((0, 1)), COLOURS["red"], atol=10)


def test_test_and_validation_folders_each_have_their_use(tmp_path):
    for split, count in {"train": 4, "valid": 2, "test": 1}.items():
        write_classes(tmp_path / "unpacked" / split, {"blue": count, "red": count})
    assert [part.size for part in splits(tmp_path)[1:]] == [8, 2]
    assert [part.size for part in splits(tmp_path, validation=True)[1:]] == [8, 4]


def test_a_class_can_be_called_train(tmp_path):
    write_classes(tmp_path, {"bus": 2, "train": 2})
    assert splits(tmp_path)[0].classes == ("bus", "train")


def test_junk_and_link_loops_are_neither_classes_nor_images(tmp_path):
    write_classes(tmp_path, {"blue": 2, "red": 2, ".ipynb_checkpoints": 1, "__MACOSX": 1, "nil": 0})
    for name in (".DS_Store", "Thumbs.db", "._00.png", "notes.txt"):
        (tmp_path / "red" / name).write_text("junk")
    (tmp_path / "red/up").symlink_to(tmp_path)
    (tmp_path / "red/itself").symlink_to(tmp_path / "red/itself")
    source = open_source(str(tmp_path))
    assert (source.classes, source.train.size) == (("blue", "red"), 4)
    assert len(find_images([tmp_path])) == 4


def test_class_names_match_however_their_accents_are_stored(tmp_path):
    write_classes(tmp_path / "train", {"caf\u00e9": 1, "tea": 1})
    write_classes(tmp_path / "test", {"cafe\u0301": 1})
    assert splits(tmp_path)[2].labels.tolist() == [0]


def test_imagenet_as_it_is_downloaded(tmp_path):
    root = tmp_path / "ILSVRC/Data/CLS-LOC"
    write_classes(root / "train", {"n01751748": 2, "n09193705": 2})
    write_classes(root, {"val": 2, "test": 3})
    (root / "val/00.png").rename(root / "val/ILSVRC2012_val_00000002.JPEG")  # An alp.
    (root / "val/01.png").rename(root / "val/ILSVRC2012_val_00000001.JPEG")  # A sea snake.
    alp = (root / "val/ILSVRC2012_val_00000002.JPEG").read_bytes()
    source, _, test = splits(tmp_path)
    assert [source.classes[label] for label in test.labels] == ["n01751748", "n09193705"]
    (root / "val/ILSVRC2012_val_00000002.JPEG").write_bytes(alp[:20])
    with pytest.raises(RcjaxError, match="00000002"):
        test.read(1)


def test_one_image_per_class_still_runs_and_warns(tmp_path, caplog):
    write_classes(tmp_path, dict.fromkeys("abcde", 1))
    assert [part.size for part in splits(tmp_path)[1:]] == [4, 1]
    assert "one image" in caplog.text


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({}, "no images"),
        ({"cat": 0}, "no images"),
        ({"train/cat": 1, "test/cats": 1}, "'cats'.*Did you mean cat"),
        ({"val/cat": 1, "test/cat": 1}, "needs one named train"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, layout, message):
    with pytest.raises(RcjaxError, match=message):
        open_source(str(write_classes(tmp_path, layout)))


def test_a_folder_without_classes_is_unlabelled_and_cannot_train_a_classifier(photos, tmp_path):
    source, train, test = splits(photos / "red")
    assert (source.classes, train.size, test.size) == ((), 10, 2)
    with pytest.raises(RcjaxError, match="has no labels"):
        train_and_evaluate(tiny_config(photos / "red"), tmp_path)


def test_split_folders_with_longer_names_are_not_classes(tmp_path):
    write_classes(tmp_path / "a/seg_train/seg_train", {"blue": 3, "red": 3})
    write_classes(tmp_path / "a/seg_test", {"red": 1})
    source, train, test = splits(tmp_path / "a")
    assert (source.classes, train.size, test.size) == (("blue", "red"), 6, 1)
    write_classes(tmp_path / "b", {"bullet_train": 2, "test_tube": 2})
    assert splits(tmp_path / "b")[0].classes == ("bullet_train", "test_tube")


def test_a_stray_subfolder_does_not_hide_the_photos_beside_it(tmp_path):
    source = open_source(str(write_classes(tmp_path, {".": 9, "thumbs": 2})))
    assert (source.classes, source.train.size) == ((), 11)


@pytest.mark.parametrize(
    "names",
    [
        ("train_images", "test_images"),
        ("Train", "Test"),
        ("training_set", "test_set"),
        ("train2017", "val2017"),
        ("trainset", "testset"),
        ("train", "test1"),
        ("cars_train", "cars_test"),
        ("images/train", "images/val"),
        ("train/images", "test/images"),
        ("train", "test", "unlabeled"),
        ("train-jpg", "test-jpg", "train_masks"),
    ],
)
def test_split_folders_are_never_classes(tmp_path, names):
    source, train, test = splits(write_classes(tmp_path / "flat", dict.fromkeys(names, 2)))
    assert (source.classes, train.size, test.size) == ((), 2, 2)
    write_classes(tmp_path / "sorted" / names[0], {"blue": 2, "red": 3})
    write_classes(tmp_path / "sorted", dict.fromkeys(names[1:], 1))
    source = open_source(tmp_path / "sorted")
    assert (source.classes, source.train.size) == (("blue", "red"), 5)


@pytest.mark.parametrize(
    "names",
    [
        ("bus", "car", "train"),
        ("beaker", "test_tube"),
        ("control", "test"),
        ("bus_images", "train_images"),
        ("test1", "test2"),
        ("docs", "images"),
    ],
)
def test_classes_that_sound_like_splits_stay_classes(tmp_path, names):
    assert open_source(write_classes(tmp_path, dict.fromkeys(names, 1))).classes == names


@pytest.mark.parametrize("names", [("val2017", "test2017"), ("train", "train_2"), ("images",)])
def test_unlabelled_folders_that_make_one_set_lose_no_image(tmp_path, names):
    source = open_source(write_classes(tmp_path, dict.fromkeys(names, 2)))
    assert (source.classes, source.train.size) == ((), 2 * len(names))


def test_a_folder_named_sample_needs_its_dot(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(write_classes(tmp_path, {"sample/blue": 1, "sample/red": 1}))
    for name in ("./sample", "sample/", Path("sample")):
        assert not is_packed(name)
        assert open_source(name).classes == ("blue", "red")
    assert not caplog.text
    assert is_packed("sample")
    with pytest.raises(RcjaxError, match=r"write \./sample"):
        open_source("sample")


def test_train_and_test_among_other_folders_of_images_are_refused(tmp_path):
    with pytest.raises(RcjaxError, match="could be splits, or classes"):
        open_source(write_classes(tmp_path, dict.fromkeys(["exam", "quiz", "test", "train"], 1)))


def test_an_empty_path_is_not_the_current_folder(photos, monkeypatch):
    monkeypatch.chdir(photos)
    for opener in (open_source, lambda name: find_images([name])):
        with pytest.raises(RcjaxError, match="empty"):
            opener("")


@pytest.mark.parametrize(("call", "name"), [("scandir", "red"), ("stat", "")])
def test_a_folder_out_of_reach_is_never_dropped(photos, monkeypatch, call, name):
    real = getattr(os, call)

    def failing(path, **options):
        if path == photos / name:
            raise OSError(errno.EMFILE, "Too many open files")
        return real(path, **options)

    monkeypatch.setattr(os, call, failing)
    for opener in (open_source, lambda folder: find_images([folder])):
        with pytest.raises(UnreachableError, match="Too many open files"):
            opener(photos)
