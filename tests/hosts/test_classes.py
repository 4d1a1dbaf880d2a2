import pytest

from rcjax import RcjaxError
from rcjax.hosts.classes import imagenet_classes, label_indices, match_classes, numbered

IMAGENET = imagenet_classes()


def numbers(*bounds, width=1):
    return sorted(f"{i:0{width}}" for i in range(*bounds))


@pytest.mark.parametrize("background", [False, True])
def test_imagenet_classes_match_by_wordnet_id_name_or_synonym(background):
    names = ["n15075141", "tench, Tinca tinca", "tinca_tinca", "n02012849", "n03126707"]
    found = match_classes(names, imagenet_classes(background=background))
    assert found == [index + background for index in (999, 0, 0, 134, 517)]


def test_an_exact_name_beats_a_loose_one():
    assert match_classes(["a", "A", "b", "n01440764"], ["A", "a", "B"]) == [1, 0, 2, None]


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("width", [1, 4])
def test_all_thousand_numbers_match_imagenet_by_index(width, background):
    names = numbers(1000, width=width)
    found = match_classes(names, imagenet_classes(background=background))
    assert found == [int(name) + background for name in names]


@pytest.mark.parametrize("names", [numbers(10), numbers(1, 1001), ["1", "10", "2"]])
def test_other_numbers_are_not_taken_for_imagenets(names):
    with pytest.raises(RcjaxError, match="by WordNet id"):
        label_indices(names, IMAGENET, "it", by_index=True)


def test_only_imagenet_models_are_matched_by_index():
    assert match_classes(["0", "1"], ["cat", "dog"]) == [None, None]
    assert set(match_classes(numbers(1000), IMAGENET, by_index=False)) == {None}


@pytest.mark.parametrize(
    ("names", "by_index"), [(numbers(10), True), (numbers(12, width=2), True), (numbers(12), False)]
)
def test_numbers_match_unnamed_outputs_where_there_is_only_one_order(names, by_index):
    found = match_classes(names, numbered(len(names)), by_index=by_index)
    assert found == list(map(int, names))


@pytest.mark.parametrize(
    ("names", "outputs"), [(numbers(1000, width=3), 1001), (numbers(12), 12), (["a", "b"], 2)]
)
def test_unnamed_outputs_are_never_matched_by_a_guess(names, outputs):
    with pytest.raises(RcjaxError, match=r"have no names.*--classes"):
        label_indices(names, numbered(outputs), "it", by_index=True)


def test_names_match_however_they_are_spaced():
    classes = ["sea\N{NO-BREAK SPACE}lion", "tabby  cat"]
    assert match_classes(["Tabby_cat", "sea lion"], classes) == [1, 0]
