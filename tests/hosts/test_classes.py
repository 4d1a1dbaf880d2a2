import pytest

from rcjax.hosts.classes import default_names, match_classes


def test_imagenet_classes_match_by_wordnet_id_name_or_synonym():
    names = ["n15075141", "tench, Tinca tinca", "tinca_tinca", "n02012849", "n03126707"]
    assert match_classes(names, default_names(1000)) == [999, 0, 0, 134, 517]


def test_an_exact_name_beats_a_loose_one():
    assert match_classes(["a", "A", "b", "n01440764"], ["A", "a", "B"]) == [1, 0, 2, None]


@pytest.mark.parametrize("width", [1, 4])
def test_numbered_folders_match_imagenet_by_index(width, caplog):
    names = sorted(f"{i:0{width}}" for i in range(1000))
    assert match_classes(names, default_names(1000)) == [int(name) for name in names]
    assert not caplog.text
    assert match_classes(["1", "10", "2"], default_names(1000)) == [1, 10, 2]
    assert "1 is 'goldfish'" in caplog.text


@pytest.mark.parametrize(("numbers", "advice"), [(range(10), "digits"), (range(1, 1001), "from 1")])
def test_numbers_that_are_not_imagenets_indices_match_nothing(numbers, advice, caplog):
    assert set(match_classes(list(map(str, numbers)), default_names(1000))) == {None}
    assert advice in caplog.text


def test_only_imagenet_models_are_matched_by_index():
    assert match_classes(["0", "1"], ["cat", "dog"]) == [None, None]
    assert match_classes(["0", "1"], default_names(1000), by_index=False) == [None, None]
