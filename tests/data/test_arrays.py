import numpy as np
import pytest

from rcjax import RcjaxError
from rcjax.data.arrays import open_npz
from rcjax.data.sources import SAMPLE, open_source

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 4, 3), np.uint8)
LABELS = np.array([0, 1, 2, 2, 1, 0])


def opened(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return open_source(str(tmp_path / "data.npz"))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "store",
    [lambda x: x, lambda x: np.moveaxis(x, -1, 1), np.squeeze, lambda x: x / 255, np.float32],
)
def test_layouts_and_types(tmp_path, store, channels):
    source = opened(tmp_path, images=store(IMAGES[..., :channels]), labels=LABELS)
    assert source.channels == channels
    np.testing.assert_array_equal(source.train.read(4)[0], IMAGES[4, ..., :channels])


@pytest.mark.parametrize(
    ("arrays", "classes"),
    [
        ({"y": LABELS[:, None]}, "012"),
        ({"y": LABELS * 1.0}, "012"),
        ({"y": np.eye(3)[LABELS]}, "012"),
        ({"y": LABELS + 1}, "123"),
        ({"y": np.array(list("abc"))[LABELS]}, "abc"),
        ({"y": LABELS, "classes": list("zyxw")}, "zyxw"),
        ({"y": LABELS, "classes": [["z"], ["y"], ["x"]]}, "zyx"),
        ({"y": LABELS, "classes": [name.encode() for name in "é猫x"]}, "é猫x"),
    ],
)
def test_labels(tmp_path, arrays, classes):
    source = opened(tmp_path, X=IMAGES, **arrays)
    assert (source.classes, source.train.labels.tolist()) == (tuple(classes), LABELS.tolist())


def test_splits_share_one_class_list(tmp_path):
    source = opened(tmp_path, x_train=IMAGES, y_train=LABELS, test_images=IMAGES[:1], y_test=[2])
    assert source.test.labels.tolist() == [2]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": IMAGES}, "has the arrays arr_0"),
        ({"x": IMAGES, "y": LABELS[:5]}, "6 images, but y has 5"),
        ({"x": IMAGES.reshape(6, -1), "y": LABELS}, r"shape \(6, 60\)"),
        ({"x": IMAGES[:, :3], "y": LABELS}, "could be first or last"),
        ({"x": IMAGES.reshape(6, 3, -1), "y": LABELS}, "flattened"),
        ({"x": IMAGES[0]}, "one colour picture"),
        ({"x": IMAGES - 128.0, "y": LABELS}, "without normalising"),
        ({"x": IMAGES * np.nan, "y": LABELS}, "nan"),
        ({"x": IMAGES, "y": LABELS / 2}, "whole number"),
        ({"x": IMAGES, "y": LABELS, "classes": ["a"]}, "label 1"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "pickle"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES, "y_test": LABELS + 1}, "label 3"),
        ({"x": IMAGES, "y": LABELS, "classes": list("aba")}, "'a' 2 times"),
        ({"x": IMAGES, "y": LABELS, "classes": [["a", "b"], ["c", "d"]]}, "one name per class"),
        ({"x": IMAGES, "y": LABELS, "classes": []}, "one name per class"),
        ({"x": IMAGES, "y": LABELS, "classes": 3}, "label 1"),
        ({"x": IMAGES, "y": LABELS + np.inf}, "whole number"),
        ({"x": IMAGES * 1.0, "x_test": IMAGES / 255}, r"x_test.0. seems to run from 0 to 1, but x"),
        ({"x": np.concatenate([IMAGES, IMAGES / 255])}, r"x.6. seems to run from 0 to 1"),
        ({"x": np.where(IMAGES.max() == IMAGES, 255, IMAGES / 255)}, "seems to run from 0 to 1"),
        ({"x": IMAGES, "x_test": IMAGES // 128}, "one scale"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, arrays, message):
    with pytest.raises(RcjaxError, match=rf"data\.npz.*{message}"):
        opened(tmp_path, **arrays)


def test_the_sample_is_small_balanced_and_split_cleanly():
    source = open_source("sample")
    assert SAMPLE.stat().st_size <= 1_500_000
    assert np.bincount(source.train.labels).tolist() == [400] * 10
    assert np.bincount(source.test.labels).tolist() == [100] * 10
    digits = {d.read(i)[0].tobytes() for d in (source.train, source.test) for i in range(d.size)}
    assert len(digits) == 5000


def test_binary_images_are_black_and_white_and_unknown_arrays_are_named(tmp_path, caplog):
    source = opened(tmp_path, x=IMAGES // 128, targets=LABELS, class_names=list("abc"), ids=LABELS)
    np.testing.assert_array_equal(source.train.read(0)[0], IMAGES[0] // 128 * 255)
    assert source.classes == ("a", "b", "c")
    assert "arrays ids," in caplog.text


@pytest.mark.parametrize("store", [np.uint8, np.int64, lambda x: x / 255])
def test_a_dark_picture_stays_dark_among_others(tmp_path, store):
    source = opened(tmp_path, x=store(np.concatenate([IMAGES // 128, IMAGES])))
    np.testing.assert_array_equal(source.train.read(0)[0], IMAGES[0] // 128)


def test_splits_whose_types_tell_their_scales_may_differ(tmp_path):
    source = opened(tmp_path, x_train=IMAGES, x_test=IMAGES / 255)
    np.testing.assert_array_equal(source.test.read(0)[0], source.train.read(0)[0])


def test_labels_that_are_not_wanted_may_be_anything(tmp_path, caplog):
    np.savez(tmp_path / "a.npz", x=IMAGES, y=np.ones((6, 4)), x_test=IMAGES[:2], classes=[None])
    source = open_npz(tmp_path / "a.npz", labels=False)
    assert (source.classes, source.train.size, source.test.size, caplog.text) == ((), 6, 2, "")
